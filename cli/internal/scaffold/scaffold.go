// Package scaffold writes the config that `ferry init` makes for a live source. It knows no connector, and goes by URL schemes,
// option schemas and what the source discovers.
//
// [NewProject] finds the connectors, and [Filter.Pick] chooses the entities. [Project.Files] then writes the config. The flows
// are designed in one of three ways:
//
//   - By default, each entity is copied, or with Normalize split into tables by what discovery found (design.go).
//   - [Project.Remodel] designs new tables from a profile, with references, maps and trees (remodel.go).
//   - [Project.Fit] pairs the source's fields with the tables that the target already has (fit*.go and convert.go).
//
// Both of those use joins for references to a field that is not the key (joins.go). What the user must decide is written as a
// TODO comment (notes.go).
package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// flowsPerFile is for a config that is not meant to be edited. It keeps the files few, and each far below the limit on a file's
// size.
const flowsPerFile = 50

// Project is a config to be written.
type Project struct {
	Source, Target *Endpoint
	// Runtime holds the settings given for `runtime`, by their dotted paths.
	Runtime map[string]string
	Mode    core.Mode
	// Normalize turns subdocuments into columns, and arrays of documents into child tables.
	Normalize bool
	// Carry brings the whole schema.
	Carry bool
	// LeaveBehind has the entries of `leave_behind`.
	LeaveBehind []string
	// Editable asks for a file for each flow, and for editor schemas.
	Editable bool

	// designed has the flows that Fit or Remodel made, and notes their comments on the whole project.
	designed []flow
	notes    []string
}

// NewProject finds the connectors for two URLs, and applies settings of the form owner.option=value.
// Its errors quote no value.
func NewProject(connectors *registry.Registry, from, to string, settings []string) (*Project, error) {
	p, err := newProject(from, to, settings)
	if err != nil {
		return nil, err
	}
	return p, errors.Join(p.Source.resolve(connectors), p.Target.resolve(connectors))
}

func newProject(from, to string, settings []string) (*Project, error) {
	p := &Project{
		Source:  &Endpoint{Name: "source", Flag: "--from", role: registry.RoleSource, url: from, given: map[string]string{}},
		Target:  &Endpoint{Name: "target", Flag: "--to", role: registry.RoleSink, url: to, given: map[string]string{}},
		Runtime: map[string]string{},
	}
	owners := map[string]map[string]string{p.Source.Name: p.Source.given, p.Target.Name: p.Target.given, "runtime": p.Runtime}
	for i, setting := range settings {
		path, value, hasValue := strings.Cut(setting, "=")
		owner, option, _ := strings.Cut(path, ".")
		if !hasValue || owners[owner] == nil || !optionPath.MatchString(option) {
			return nil, fmt.Errorf("--set number %d is not source.OPTION=VALUE, target.OPTION=VALUE or runtime.KEY=VALUE", i+1)
		}
		if other, clashes := overlapping(owners[owner], option); clashes {
			return nil, fmt.Errorf("--set gives both `%s.%s` and `%s`", owner, other, path)
		}
		owners[owner][option] = value
	}
	return p, nil
}

// overlapping finds a path that is inside another, or the other way round.
func overlapping(given map[string]string, path string) (string, bool) {
	for other := range given {
		if strings.HasPrefix(path, other+".") || strings.HasPrefix(other, path+".") {
			return other, true
		}
	}
	return "", false
}

// Variables are the environment variables that the config reads.
func (p *Project) Variables() []Variable {
	return slices.Concat(p.Source.variables, p.Target.variables)
}

// Files returns the config's files, by their paths with slashes. entities describes each of listings.
func (p *Project) Files(connectors *registry.Registry, listings []core.Listing, entities []core.Entity) map[string][]byte {
	files := map[string][]byte{}
	add := func(path, schema, text string) {
		if p.Editable {
			text = fmt.Sprintf("# yaml-language-server: $schema=%sschemas/%s.schema.json\n%s", strings.Repeat("../", strings.Count(path, "/")), schema, text)
		}
		files[path] = []byte(text)
	}
	add("ferry.yaml", "ferry", "version: 1\nname: "+scalar(p.Source.Type()+"-to-"+p.Target.Type())+"\n"+p.carryYAML()+p.leaveBehindYAML()+comments("", p.notes))
	add("connections.yaml", "connections", "connections:\n"+p.Source.yaml()+p.Target.yaml())
	add("runtime.yaml", "runtime", p.runtimeYAML())

	flows := p.designed
	if flows == nil {
		flows = p.design(listings, entities)
	}
	if p.Editable && len(flows) > 0 {
		var taken names
		var path string
		for _, f := range flows {
			if !f.sharesFile {
				path = "flows/" + taken.generate(fileName(f.name)) + ".yaml"
				add(path, "flows", "flows:")
			}
			files[path] = append(files[path], "\n"+p.flowYAML(f)...)
		}
		for name, schema := range config.Schemas(connectors) {
			files["schemas/"+name] = schema
		}
		return files
	}
	for i, chunk := range slices.Collect(slices.Chunk(flows, flowsPerFile)) {
		var text strings.Builder
		for _, f := range chunk {
			text.WriteString(p.flowYAML(f))
		}
		add(fmt.Sprintf("flows/%04d.yaml", i+1), "flows", "flows:\n"+text.String())
	}
	return files
}

// Designed counts the flows that Fit or Remodel made, and the decisions that they leave to the user.
func (p *Project) Designed() (flows, decisions int64) {
	notes := slices.Clone(p.notes)
	for _, f := range p.designed {
		for _, t := range f.tables {
			notes = append(append(notes, t.notes...), t.closingNotes...)
			for _, c := range t.columns {
				notes = append(notes, c.notes...)
			}
		}
	}
	notes = slices.DeleteFunc(notes, func(note string) bool { return !strings.HasPrefix(note, todoMark) })
	return int64(len(p.designed)), int64(len(notes))
}

func (p *Project) leaveBehindYAML() (text string) {
	for _, entry := range slices.Compact(slices.Sorted(slices.Values(p.LeaveBehind))) {
		text = cmp.Or(text, "leave_behind:\n") + "  - " + scalar(entry) + "\n"
	}
	return text
}

func (p *Project) runtimeYAML() string {
	settings := maps.Clone(p.Runtime)
	placed := slices.ContainsFunc(slices.Collect(maps.Keys(settings)), func(path string) bool { return path == "state" || strings.HasPrefix(path, "state.") })
	switch {
	case placed:
	case registry.HoldsState(p.Target.connector):
		settings["state.backend"], settings["state.connection"] = p.Target.Type(), p.Target.Name
	default:
		settings["state.backend"] = config.FileBackend
	}
	text := "runtime:\n" + nestedYAML("  ", settings)
	for _, hint := range [][3]string{
		{"on_error", "dead_letter", "keep bad records as dead letters, and go on"},
		{"source_rows_per_sec", "50000", "go easy on a source that is in use"},
	} {
		if _, given := settings[hint[0]]; !given {
			text += fmt.Sprintf("  # %-28s # %s\n", hint[0]+": "+hint[1], hint[2])
		}
	}
	return text
}
