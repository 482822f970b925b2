// Releasecheck rehearses a release of HEAD in a temporary clone, and uses the result as others will.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/ferry-migrate/ferry/dev/internal/demo"
	"github.com/ferry-migrate/ferry/dev/internal/release"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

func main() { tool.Main(run) }

type rehearsal struct {
	*release.Clone
	version string
}

func run(ctx context.Context, root string) (err error) {
	clone, err := release.NewClone(ctx, root)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, clone.Close()) }()
	r := &rehearsal{Clone: clone}
	for _, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Tagging a temporary clone of HEAD", r.tag},
		{"Building each module with GOWORK=off", r.buildModules},
		{"Installing cli/ferry@latest outside the checkout", r.install},
		{"Migrating the demo with that binary", r.migrate},
		{"Building outside connectors against registry alone", r.buildConnectors},
		{"Building the slim binary without MongoDB", r.buildSlim},
	} {
		fmt.Println(step.title)
		if err := step.run(ctx); err != nil {
			return err
		}
	}
	fmt.Println("HEAD can be released.")
	return nil
}

func (r *rehearsal) tag(ctx context.Context) error {
	w, err := workspace.Load(r.Root)
	if err != nil {
		return err
	}
	// The highest patch of the current version comes after every real tag, so it is @latest.
	for _, m := range w.Modules {
		if m.Version != "" {
			r.version = semver.MajorMinor(m.Version) + ".9999"
		}
	}
	if err := r.SetAuthor(ctx, "release-check", "release-check@example.invalid"); err != nil {
		return err
	}
	_, err = r.Tag(ctx, r.version)
	return err
}

func (r *rehearsal) buildModules(ctx context.Context) error {
	w, err := workspace.Load(r.Root)
	if err != nil {
		return err
	}
	for _, m := range w.Modules {
		fmt.Println("  " + m.Folder)
		shell := r.Outside.In(m.Dir)
		if err := shell.Run(ctx, "go", "build", "-o", os.DevNull, "./..."); err != nil {
			return err
		}
		// This fails if go.mod or go.sum lacks anything, also for tests or other platforms.
		if err := shell.Run(ctx, "go", "mod", "tidy", "-diff"); err != nil {
			return err
		}
	}
	return nil
}

func (r *rehearsal) binary(name string) string { return filepath.Join(r.Outside.Dir, "bin", name) }

func (r *rehearsal) install(ctx context.Context) error {
	if err := r.Outside.Run(ctx, "go", "install", workspace.Path+"/cli/ferry@latest"); err != nil {
		return err
	}
	said, err := r.Outside.Output(ctx, r.binary("ferry"), "--version")
	if err == nil && !strings.Contains(said, strings.TrimPrefix(r.version, "v")) {
		return fmt.Errorf("`ferry --version` says `%s`, not %s", said, r.version)
	}
	return err
}

func (r *rehearsal) migrate(ctx context.Context) error {
	return demo.Check(ctx, r.Root, r.binary("ferry"))
}

func (r *rehearsal) buildConnectors(ctx context.Context) error {
	return errors.Join(r.buildConnector(ctx, "examples/connector-sqlite"), r.buildConnector(ctx, "examples/connector-rest"))
}

// buildConnector makes an example a third party's: another module path, in another place.
func (r *rehearsal) buildConnector(ctx context.Context, example string) error {
	source, files := os.DirFS(filepath.Join(r.Root, example)), map[string]string{}
	err := fs.WalkDir(source, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(source, path)
		files[path] = strings.ReplaceAll(string(text), workspace.Path+"/"+example, "example.com/outside/connector")
		return err
	})
	shell := r.Outside.In(filepath.Join(r.Outside.Dir, filepath.Base(example)))
	if err := errors.Join(err, tool.WriteFiles(shell.Dir, files)); err != nil {
		return err
	}
	if err := errors.Join(shell.Run(ctx, "go", "mod", "tidy"), shell.Run(ctx, "go", "build", "./...")); err != nil {
		return err
	}
	file, err := workspace.ReadModFile(shell.Dir)
	if err != nil {
		return err
	}
	var direct []string
	for _, require := range file.Require {
		if workspace.Ours(require.Mod.Path) && !require.Indirect {
			direct = append(direct, require.Mod.Path)
		}
	}
	if !slices.Equal(direct, []string{workspace.Path + "/registry"}) {
		return fmt.Errorf("an outside connector should require only `registry` of ours directly, but requires %v", direct)
	}
	return nil
}

func (r *rehearsal) buildSlim(ctx context.Context) error {
	found, err := release.SlimExcess(ctx, r.Outside.In(r.Root), r.binary("slim-ferry"))
	if err == nil && len(found) > 0 {
		return fmt.Errorf("the slim binary is not slim:\n%s", strings.Join(found, "\n"))
	}
	return err
}
