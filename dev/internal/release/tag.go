package release

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// Release commits and tags a version of every released module, and returns the tags. It works in a
// clone and brings the result back at the end, so a failure leaves the checkout as it was.
func Release(ctx context.Context, root, version string) (tags []string, err error) {
	checkout := tool.Shell{Dir: root}
	if status, err := checkout.Output(ctx, "git", "status", "--porcelain"); err != nil || status != "" {
		return nil, errors.Join(err, fmt.Errorf("a release is made from what is committed; commit or remove these first:\n%s", status))
	}
	clone, err := NewClone(ctx, root)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, clone.Close()) }()
	// An error here means that the setting is absent, which git explains when it commits.
	name, _ := checkout.Output(ctx, "git", "config", "user.name")
	email, _ := checkout.Output(ctx, "git", "config", "user.email")
	if err := clone.SetAuthor(ctx, name, email); err != nil {
		return nil, err
	}
	if tags, err = clone.Tag(ctx, version); err != nil {
		return nil, err
	}
	return tags, checkout.Run(ctx, "git", "pull", "--quiet", "--no-rebase", "--ff-only", "--tags", clone.Root, "HEAD")
}

// Tag releases a version in the clone. A module's go.sum must hold the hashes of the siblings that
// it requires, and a hash covers the sibling's own go.sum. So each module is committed and tagged
// after those that it requires, with their hashes as the go command computes them from the tags.
func (c *Clone) Tag(ctx context.Context, version string) (tags []string, err error) {
	if err := c.prepare(ctx, version); err != nil {
		return nil, err
	}
	w, err := workspace.Load(c.Root)
	if err != nil {
		return nil, err
	}
	// needed has, for each module tagged so far, the sums that a module needs in order to require it.
	needed := map[*workspace.Module][]sum{}
	for _, m := range w.Modules {
		var siblings []sum
		for _, sibling := range w.Siblings(m) {
			siblings = append(siblings, needed[sibling]...)
		}
		if err := setSiblingSums(m.Dir, siblings); err != nil {
			return nil, err
		}
		if m.Version == "" {
			continue
		}
		own, err := c.tagModule(ctx, m)
		if err != nil {
			return nil, err
		}
		needed[m], tags = append(siblings, own...), append(tags, tagOf(m, version))
	}
	return tags, c.commit(ctx, "Record the sums of "+version+" in the unreleased modules")
}

func tagOf(m *workspace.Module, version string) string { return m.Folder + "/" + version }

func (c *Clone) tagModule(ctx context.Context, m *workspace.Module) ([]sum, error) {
	tag := tagOf(m, m.Version)
	if err := c.commit(ctx, "Release "+tag); err != nil {
		return nil, err
	}
	if err := c.Git(ctx, "tag", "--annotate", "--message", tag, tag); err != nil {
		return nil, err
	}
	text, err := c.Outside.Output(ctx, "go", "mod", "download", "-json", m.Path()+"@"+m.Version)
	if err != nil {
		return nil, err
	}
	var download struct{ Sum, GoModSum string }
	err = json.Unmarshal([]byte(text), &download)
	return []sum{
		{module.Version{Path: m.Path(), Version: m.Version}, download.Sum},
		{module.Version{Path: m.Path(), Version: m.Version + "/go.mod"}, download.GoModSum},
	}, err
}

func setSiblingSums(dir string, siblings []sum) error {
	sums, err := readSums(dir)
	if err != nil {
		return err
	}
	return writeSums(dir, append(slices.DeleteFunc(sums, func(s sum) bool { return workspace.Ours(s.Path) }), siblings...))
}

// prepare puts the version into go.work, the manifests, the changelog and, by tidying, every go.mod.
func (c *Clone) prepare(ctx context.Context, version string) error {
	w, err := workspace.Load(c.Root)
	if err != nil {
		return err
	}
	if err := c.checkVersion(ctx, w, version); err != nil {
		return err
	}
	for _, m := range w.Modules {
		if err := bumpManifests(m, version); err != nil {
			return err
		}
	}
	for _, replace := range w.Work.Replace {
		if workspace.Ours(replace.Old.Path) {
			// Editing the token keeps the line in its place; AddReplace would move it.
			tokens := replace.Syntax.Token
			tokens[slices.Index(tokens, replace.Old.Version)] = version
		}
	}
	if err := replaceFile(filepath.Join(c.Root, "go.work"), modfile.Format(w.Work.Syntax)); err != nil {
		return err
	}
	if err := errors.Join(dateChangelog(c.Root, version), Tidy(ctx, c.Root)); err != nil {
		return err
	}
	return c.commit(ctx, "Prepare "+version)
}

func (c *Clone) checkVersion(ctx context.Context, w *workspace.Workspace, version string) error {
	if version == "" || semver.Canonical(version) != version {
		return fmt.Errorf("`%s` is not a version such as v0.2.0", version)
	}
	for _, m := range w.Modules {
		if m.Version == "" {
			continue
		}
		if err := module.Check(m.Path(), version); err != nil {
			return err
		}
		tags, err := tool.Shell{Dir: c.Root}.Output(ctx, "git", "tag", "--list", tagOf(m, "v*"))
		if err != nil {
			return err
		}
		for tag := range strings.FieldsSeq(tags) {
			if semver.Compare(strings.TrimPrefix(tag, tagOf(m, "")), version) >= 0 {
				return fmt.Errorf("`%s` is already released; choose a higher version than that", tag)
			}
		}
	}
	return nil
}

// bumpManifests rewrites a literal such as `Version: "0.1.0"` in a released module's top package.
func bumpManifests(m *workspace.Module, version string) error {
	if m.Version == "" {
		return nil
	}
	literal := regexp.MustCompile(`(\bVersion:\s+")` + regexp.QuoteMeta(m.Version[1:]) + `"`)
	paths, err := filepath.Glob(filepath.Join(m.Dir, "*.go"))
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err == nil && literal.Match(text) && !strings.HasSuffix(path, "_test.go") {
			err = replaceFile(path, literal.ReplaceAll(text, []byte("${1}"+version[1:]+`"`)))
		}
		if err != nil {
			return err
		}
	}
	return err
}

func dateChangelog(root, version string) error {
	const unreleased = "## Unreleased\n"
	path := filepath.Join(root, "CHANGELOG.md")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, after, found := strings.Cut(string(text), unreleased)
	if !found {
		return errors.New("`CHANGELOG.md` has no section `## Unreleased` to describe this release")
	}
	return replaceFile(path, fmt.Appendf(nil, "%s%s\n## %s (%s)\n%s", before, unreleased, version, time.Now().Format(time.DateOnly), after))
}
