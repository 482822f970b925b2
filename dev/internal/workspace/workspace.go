// Package workspace reads the checkout's go.work and the go.mod files that it lists.
package workspace

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// Path starts the path of each of our modules.
const Path = "github.com/ferry-migrate/ferry"

// Ours reports whether a module or package path is one of this project's.
func Ours(importPath string) bool { return strings.HasPrefix(importPath, Path+"/") }

// Root returns the nearest directory, from the working one upwards, that has a go.work.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.work")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("there is no `go.work` here or above; run this inside a checkout of ferry")
		}
		dir = filepath.Dir(dir)
	}
}

// Workspace is a checkout.
type Workspace struct {
	Root string
	Work *modfile.WorkFile
	// Modules come after all that they require.
	Modules []*Module
}

// Module is one module of the workspace.
type Module struct {
	// Folder is relative to the root, with slashes. It is also the prefix of the module's tags.
	Folder string
	Dir    string
	File   *modfile.File
	// Version is the one that go.work replaces. It is empty for a module that is never released.
	Version string
}

// Path returns the module's path.
func (m *Module) Path() string { return m.File.Module.Mod.Path }

// Load reads the workspace at root.
func Load(root string) (*Workspace, error) {
	name := filepath.Join(root, "go.work")
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	work, err := modfile.ParseWork(name, text, nil)
	if err != nil {
		return nil, err
	}
	w := &Workspace{Root: root, Work: work}
	for _, use := range work.Use {
		m := &Module{Folder: path.Clean(use.Path), Dir: filepath.Join(root, use.Path)}
		if m.File, err = ReadModFile(m.Dir); err != nil {
			return nil, err
		}
		for _, replace := range work.Replace {
			if replace.Old.Path == m.Path() {
				m.Version = replace.Old.Version
			}
		}
		w.Modules = append(w.Modules, m)
	}
	return w, w.sort()
}

// ReadModFile parses the go.mod in dir.
func ReadModFile(dir string) (*modfile.File, error) {
	name := filepath.Join(dir, "go.mod")
	text, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return modfile.Parse(name, text, nil)
}

// Siblings returns the modules of the workspace that m's go.mod requires.
func (w *Workspace) Siblings(m *Module) []*Module {
	return slices.DeleteFunc(slices.Clone(w.Modules), func(other *Module) bool {
		return !slices.ContainsFunc(m.File.Require, func(r *modfile.Require) bool { return r.Mod.Path == other.Path() })
	})
}

func (w *Workspace) sort() error {
	var sorted []*Module
	waiting := slices.Clone(w.Modules)
	isWaiting := func(m *Module) bool { return slices.Contains(waiting, m) }
	for len(waiting) > 0 {
		next := slices.IndexFunc(waiting, func(m *Module) bool { return !slices.ContainsFunc(w.Siblings(m), isWaiting) })
		if next < 0 {
			return fmt.Errorf("`%s` depends on modules that require each other, so they can't be tagged in order; move the tests that span them to `dev`", waiting[0].Folder)
		}
		sorted = append(sorted, waiting[next])
		waiting = slices.Delete(waiting, next, next+1)
	}
	w.Modules = sorted
	return nil
}
