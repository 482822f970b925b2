package config

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Options is what [Load] needs besides the files.
type Options struct {
	Registry *registry.Registry
	// LookupEnv gives the value of a ${NAME}; nil stands for [os.LookupEnv].
	LookupEnv func(string) (string, bool)
	// Params override the defaults in `params:`.
	Params map[string]string
	// Mode, if set, overrides that of every flow.
	Mode core.Mode
	// Redactor learns the secrets, and which lines must not be quoted. Print the diagnostics with it.
	Redactor *diag.Redactor
}

type loader struct {
	Options
	config   *Config
	problems diag.List
	reported map[diag.Diagnostic]bool
	errors   int
	fields   map[reflect.Type][]field
	schemas  map[string]schema
	aliased  int
	read     map[string]bool // the real paths of the files

	// These also hold entries that have errors, so that a reference to one of those gets no second error.
	connections map[string]declaredConnection
	flows       map[string]*flowSpec
	// These are set when a file or an entry could not be read. It may have declared any name, so unknown names are
	// then not reported.
	someConnectionsLost, someFlowsLost bool
}

// Load reads a config directory and makes every check that needs no connection and no expression
// parser. The diagnostics are in the order of the files' names and lines.
//
// The config is never nil. With errors it is still good for finding more: each connection in it
// has a registered type and can be built, and each flow has its expressions, but broken entries
// are left out, and a name may refer to something that is not there.
func Load(dir string, options Options) (*Config, diag.List) {
	if options.LookupEnv == nil {
		options.LookupEnv = os.LookupEnv
	}
	options.Registry = cmp.Or(options.Registry, &registry.Registry{})
	l := &loader{
		Options: options, config: &Config{Dir: filepath.Clean(dir)},
		reported: map[diag.Diagnostic]bool{}, fields: map[reflect.Type][]field{}, schemas: map[string]schema{}, read: map[string]bool{},
		connections: map[string]declaredConnection{}, flows: map[string]*flowSpec{},
	}
	if l.checkDirectory() {
		l.load()
	} else {
		l.addRuntime(decodeAs[runtimeSpec](l, nil))
	}
	slices.SortStableFunc(l.problems, byPlace)
	if l.errors > maxErrors {
		l.problems.Add(diag.New(diag.Omitted, diag.Position{}, "the config has more errors than these %d", maxErrors))
	}
	return l.config, l.problems
}

func byPlace(a, b diag.Diagnostic) int {
	return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
}

func (l *loader) load() {
	projectPath, connectionsPath, runtimePath := l.standardFile("ferry"), l.standardFile("connections"), l.standardFile("runtime")
	project, projectWhole := readAs[projectFile](l, configFile{path: projectPath})
	l.config.Name = project.Name.text
	l.addParams(project.Params, projectWhole)
	l.config.LeaveBehind = each(l.distinct("the entry", project.LeaveBehind), word.name)

	connections, whole := readAs[connectionsFile](l, configFile{path: connectionsPath})
	l.someConnectionsLost, l.someFlowsLost = !whole || !projectWhole, !projectWhole
	all := includedFile{connectionsFile: connections}
	for _, path := range l.flowFiles() {
		file, whole := readAs[flowsFile](l, configFile{path: path, onlyFlows: true})
		all.Flows = append(all.Flows, file.Flows...)
		l.someFlowsLost = l.someFlowsLost || !whole
	}
	paths, allFound := l.includedFiles(project.Include)
	for _, path := range paths {
		file, whole := readAs[includedFile](l, configFile{path: path})
		all.Connections, all.Flows = append(all.Connections, file.Connections...), append(all.Flows, file.Flows...)
		allFound = allFound && whole
	}
	if !allFound {
		l.someConnectionsLost, l.someFlowsLost = true, true
	}
	if connectionsPath == "" && len(all.Connections) == 0 && !l.someConnectionsLost {
		l.someConnectionsLost = true
		l.add(diag.New(diag.ConfigUnreadable, diag.Position{File: filepath.Join(l.config.Dir, "connections.yaml")},
			"`%s` has no connections.yaml", l.config.Dir).WithHelp("declare the connections there"))
	}
	for _, entry := range all.Connections {
		l.addConnection(entry.node)
	}
	l.addCarries(project.Carry)
	runtime, _ := readAs[runtimeFile](l, configFile{path: runtimePath})
	l.addRuntime(runtime.Runtime)
	l.addFlows(all.Flows, runtime.Runtime)
	if projectWhole {
		l.warnOfStrayFiles()
	}
}

// readAs decodes a file, or gives the defaults if there is no path. whole is false if the file
// may hold top-level keys that were not read.
func readAs[T any](l *loader, file configFile) (spec T, whole bool) {
	if file.path == "" {
		return decodeAs[T](l, nil), true
	}
	root := l.parse(file)
	spec = decodeAs[T](l, root)
	if root == nil || root.kind != mapNode {
		return spec, false
	}
	keys := keysFor[T](l)
	return spec, len(root.children)*2 >= len(root.raw.Content) && !slices.ContainsFunc(root.children, func(child *node) bool {
		key := child.key.text()
		if slices.Contains([]string{"connections", "flows", "include"}, key) {
			return !slices.Contains(keys, key) || child.kind != listNode && !child.null()
		}
		return !slices.Contains(keys, key) && (child.kind != scalarNode || diag.Nearest(key, keys) == "include")
	})
}

// maxErrors is how many errors are kept.
const maxErrors = 100

// add reports a diagnostic once.
func (l *loader) add(d diag.Diagnostic) {
	if l.reported[d] {
		return
	}
	if d.Severity == diag.Error {
		if l.errors++; l.errors > maxErrors {
			return
		}
	}
	l.reported[d] = true
	l.problems.Add(d)
}

// suggest adds "did you mean" to a diagnostic. It stops once errors are no longer kept, since a config that is
// wrong throughout would otherwise compare each name with all the others.
func (l *loader) suggest(d diag.Diagnostic, name string, candidates []string) diag.Diagnostic {
	if l.errors >= maxErrors || len(name) > maxNameBytes {
		return d
	}
	return d.Suggesting(name, candidates)
}

// suggestKey is suggest for the names that a map holds.
func suggestKey[T any](l *loader, d diag.Diagnostic, name string, declared map[string]T) diag.Diagnostic {
	if l.errors >= maxErrors {
		return d
	}
	return l.suggest(d, name, slices.Sorted(maps.Keys(declared)))
}

func duplicate(what string, again, first word) diag.Diagnostic {
	return again.node.errorf(diag.DuplicateName, "%s `%s` is given twice", what, again.text).
		WithHelp("it is first given at %s", place(first.node.at()))
}

// distinct reports and drops the repeats in a list of names, and drops the broken ones.
func (l *loader) distinct(what string, words []word) []word {
	var kept []word
	seen := map[string]word{}
	for _, w := range words {
		if first, ok := seen[w.text]; ok {
			l.add(duplicate(what, w, first))
		} else if w.text != "" {
			seen[w.text], kept = w, append(kept, w)
		}
	}
	return kept
}
