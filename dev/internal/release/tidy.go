// Package release keeps the modules' requirements complete, and tags the modules in order.
package release

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// Tidy runs `go mod tidy` on every module. That command ignores go.work, so it is given a copy of
// the go.mod in which each sibling is replaced by its directory, and the replacements are dropped
// afterwards. Every module gets the highest version that any requires, which is the one that the
// workspace builds and tests.
func Tidy(ctx context.Context, root string) error {
	w, err := workspace.Load(root)
	if err != nil {
		return err
	}
	t := tidier{workspace: w}
	// A module's needs include its siblings', so one more round may follow each new requirement.
	for range len(w.Modules) + 1 {
		if changed, err := t.round(ctx); err != nil || !changed {
			return err
		}
	}
	return errors.New("the requirements keep changing; see whether two modules require each other")
}

type tidier struct {
	workspace *workspace.Workspace
	versions  map[string]string
	sums      []sum
}

func (t *tidier) round(ctx context.Context) (changed bool, err error) {
	if err := t.gather(); err != nil {
		return false, err
	}
	for _, m := range t.workspace.Modules {
		before := modfile.Format(m.File.Syntax)
		if err := t.tidy(ctx, m); err != nil {
			return false, fmt.Errorf("tidying `%s`: %w", m.Folder, err)
		}
		changed = changed || !bytes.Equal(before, modfile.Format(m.File.Syntax))
	}
	t.workspace, err = workspace.Load(t.workspace.Root)
	return changed, err
}

// gather pools what the modules know, so that tidying looks nothing up that one of them has.
func (t *tidier) gather() error {
	t.versions, t.sums = map[string]string{}, nil
	for _, m := range t.workspace.Modules {
		for _, r := range m.File.Require {
			if semver.Compare(r.Mod.Version, t.versions[r.Mod.Path]) > 0 {
				t.versions[r.Mod.Path] = r.Mod.Version
			}
		}
		sums, err := readSums(m.Dir)
		if err != nil {
			return err
		}
		t.sums = append(t.sums, sums...)
	}
	for _, m := range t.workspace.Modules {
		if m.Version != "" {
			t.versions[m.Path()] = m.Version
		}
	}
	return nil
}

func (t *tidier) tidy(ctx context.Context, m *workspace.Module) error {
	tmp, err := os.MkdirTemp("", "ferry-tidy-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tmp)
	if err := errors.Join(t.supplySiblings(m), writeModFile(tmp, m.File), writeSums(tmp, t.sums)); err != nil {
		return err
	}
	// With no proxy and no version control for our path, an import that no sibling has fails at once.
	shell := tool.Shell{Dir: m.Dir, Env: []string{"GOWORK=off", "GONOPROXY=" + workspace.Path, "GOVCS=" + workspace.Path + ":off"}}
	if err := shell.Run(ctx, "go", "mod", "tidy", "-modfile", filepath.Join(tmp, "go.mod")); err != nil {
		return err
	}
	if m.File, err = workspace.ReadModFile(tmp); err != nil {
		return err
	}
	for _, sibling := range t.workspace.Modules {
		if err := m.File.DropReplace(sibling.Path(), ""); err != nil {
			return err
		}
	}
	sums, err := readSums(tmp)
	if err != nil {
		return err
	}
	// A release wrote these. They are of tags, which never move, so they hold until the next release.
	released, err := readSums(m.Dir)
	if err != nil {
		return err
	}
	released = slices.DeleteFunc(released, func(s sum) bool {
		return !workspace.Ours(s.Path) || strings.TrimSuffix(s.Version.Version, "/go.mod") != t.versions[s.Path]
	})
	return errors.Join(writeSums(m.Dir, append(sums, released...)), writeModFile(m.Dir, m.File))
}

// supplySiblings makes m require all that the workspace has. Tidying then drops what m doesn't use.
func (t *tidier) supplySiblings(m *workspace.Module) error {
	var requires []*modfile.Require
	for path, version := range t.versions {
		if path != m.Path() {
			requires = append(requires, &modfile.Require{Mod: module.Version{Path: path, Version: version}, Indirect: true})
		}
	}
	// Starting from none gives every go.mod the same layout: one block direct, one indirect.
	m.File.SetRequire(nil)
	m.File.Cleanup()
	m.File.SetRequireSeparateIndirect(requires)
	for _, sibling := range t.workspace.Modules {
		if sibling != m && sibling.Version != "" {
			if err := m.File.AddReplace(sibling.Path(), "", sibling.Dir, ""); err != nil {
				return err
			}
		}
	}
	return nil
}
