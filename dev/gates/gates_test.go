// Package gates holds the rules on what may import what, and the list of each guarantee's tests.
package gates

import (
	"encoding/json"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/release"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// pkg is one of our packages, as `go list` describes it.
type pkg struct {
	ImportPath                         string
	Module                             struct{ Path string }
	Imports, TestImports, XTestImports []string
}

func (p pkg) allImports() []string { return slices.Concat(p.Imports, p.TestImports, p.XTestImports) }

// graph is our packages by import path. No outside package imports ours, so it has every route between them.
type graph map[string]pkg

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadWorkspace(t *testing.T) *workspace.Workspace {
	t.Helper()
	root, err := workspace.Root()
	check(t, err)
	w, err := workspace.Load(root)
	check(t, err)
	return w
}

func loadGraph(t *testing.T) graph {
	t.Helper()
	text, err := tool.Shell{}.Output(t.Context(), "go", "list", "-json=ImportPath,Module,Imports,TestImports,XTestImports", "work")
	check(t, err)
	g := graph{}
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var p pkg
		check(t, decoder.Decode(&p))
		g[p.ImportPath] = p
	}
	return g
}

// reach returns some packages and all that they import, each with the package that led to it.
func (g graph) reach(roots []string) map[string]string {
	through := map[string]string{}
	var visit func(path, importer string)
	visit = func(path, importer string) {
		if _, seen := through[path]; !seen {
			through[path] = importer
			for _, imported := range g[path].Imports {
				visit(imported, path)
			}
		}
	}
	for _, root := range roots {
		visit(root, root)
	}
	return through
}

// where returns the packages that match, and fails if a gate would have nothing to check.
func (g graph) where(t *testing.T, match func(pkg) bool) (matches []pkg) {
	t.Helper()
	for _, p := range g {
		if match(p) {
			matches = append(matches, p)
		}
	}
	if len(matches) == 0 {
		t.Fatal("no package is subject to this gate")
	}
	return matches
}

func within(importPath, folder string) bool {
	return strings.HasPrefix(importPath+"/", workspace.Path+"/"+folder+"/")
}

func isConnector(module string) bool {
	return workspace.Ours(module) && strings.HasPrefix(path.Base(module), "connector-")
}

func isEngine(module string) bool {
	return slices.Contains([]string{"core", "registry", "state", "cli"}, strings.TrimPrefix(module, workspace.Path+"/"))
}

func TestEngineReachesNoConnector(t *testing.T) {
	g := loadGraph(t)
	for _, p := range g.where(t, func(p pkg) bool { return isEngine(p.Module.Path) }) {
		for reached := range g.reach(p.allImports()) {
			if isConnector(g[reached].Module.Path) {
				t.Errorf("%s reaches %s", p.ImportPath, reached)
			}
		}
	}
	for _, m := range loadWorkspace(t).Modules {
		for _, require := range m.File.Require {
			if isEngine(m.Path()) && isConnector(require.Mod.Path) {
				t.Errorf("%s/go.mod requires %s", m.Folder, require.Mod.Path)
			}
		}
	}
}

// The product is every public package and what it imports. That leaves out internal helpers of tests.
func TestProductImportsNoTestCode(t *testing.T) {
	g := loadGraph(t)
	var public []string
	for _, p := range g.where(t, func(p pkg) bool {
		return !within(p.ImportPath, "dev") && !within(p.ImportPath, "registry/connectortest") && !strings.Contains(p.ImportPath+"/", "/internal/")
	}) {
		public = append(public, p.ImportPath)
	}
	for reached, importer := range g.reach(public) {
		if strings.HasPrefix(reached+"/", "testing/") || within(reached, "registry/connectortest") {
			t.Errorf("%s imports %s", importer, reached)
		}
	}
}

func TestSlimBinaryHasNoMongoOrTemporal(t *testing.T) {
	found, err := release.SlimExcess(t.Context(), tool.Shell{Dir: loadWorkspace(t).Root}, filepath.Join(t.TempDir(), "slim"))
	check(t, err)
	for _, excess := range found {
		t.Error(excess)
	}
}

func TestConnectorsImportOnlyRegistry(t *testing.T) {
	g := loadGraph(t)
	for _, p := range g.where(t, func(p pkg) bool { return isConnector(p.Module.Path) }) {
		for _, imported := range p.allImports() {
			if workspace.Ours(imported) && !within(imported, "registry") && g[imported].Module != p.Module {
				t.Errorf("%s imports %s", p.ImportPath, imported)
			}
		}
	}
}

func TestNothingUsesCgoUnsafeOrPlugins(t *testing.T) {
	for _, p := range loadGraph(t) {
		for _, imported := range p.Imports {
			if imported == "C" || imported == "unsafe" || imported == "plugin" {
				t.Errorf("%s imports %s", p.ImportPath, imported)
			}
		}
	}
}

// `go install` refuses a module with a replacement, and go.work hides a requirement that is missing.
func TestModulesStandWithoutTheWorkspace(t *testing.T) {
	g, w := loadGraph(t), loadWorkspace(t)
	for _, m := range w.Modules {
		if len(m.File.Replace) > 0 {
			t.Errorf("%s/go.mod has a replacement; those belong in go.work", m.Folder)
		}
		providers := []string{m.Path()}
		for _, require := range m.File.Require {
			providers = append(providers, require.Mod.Path)
		}
		for _, p := range g {
			for _, imported := range p.allImports() {
				standard := !strings.Contains(strings.Split(imported, "/")[0], ".")
				provides := func(module string) bool { return strings.HasPrefix(imported+"/", module+"/") }
				if p.Module.Path == m.Path() && !standard && !slices.ContainsFunc(providers, provides) {
					t.Errorf("%s/go.mod lacks %s; run `make tidy`", m.Folder, imported)
				}
			}
		}
	}
}
