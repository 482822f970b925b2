package release

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// repository is a small workspace in git, in which app imports lib, which imports base. It lists
// them in the wrong order, and no go.mod requires anything yet.
type repository struct {
	tool.Shell
	t *testing.T
}

func newRepository(t *testing.T) repository {
	r := repository{tool.Shell{Dir: t.TempDir()}, t}
	r.run("git", "init", "--quiet")
	r.run("git", "config", "user.name", "test")
	r.run("git", "config", "user.email", "test@example.invalid")
	r.commit(map[string]string{
		"go.work": "go 1.26.0\nuse (\n./tools\n./app\n./lib\n./base\n)\n" +
			"replace (\n@/app v0.1.0 => ./app\n@/lib v0.1.0 => ./lib\n@/base v0.1.0 => ./base\n)\n",
		"CHANGELOG.md":  "# Changelog\n\n## Unreleased\n\nAll of it.\n",
		"LICENSE":       "Go adds this file to each module, and so to its hash.\n",
		"base/go.mod":   "module @/base\ngo 1.26.0\n",
		"base/base.go":  "package base\nconst Word = `first`\n",
		"lib/go.mod":    "module @/lib\ngo 1.26.0\n",
		"lib/lib.go":    "package lib\nimport `@/base`\nvar Word = base.Word + struct{ Version string }{Version: \"0.1.0\"}.Version\n",
		"app/go.mod":    "module @/app\ngo 1.26.0\n",
		"app/main.go":   "package main\nimport `@/lib`\nfunc main() { panic(lib.Word) }\n",
		"tools/go.mod":  "module @/tools\ngo 1.26.0\n",
		"tools/tool.go": "package tools\nimport _ `@/lib`\n",
	})
	return r
}

func (r repository) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r repository) run(name string, args ...string) string {
	r.t.Helper()
	output, err := r.Output(r.t.Context(), name, args...)
	r.check(err)
	return output
}

func (r repository) commit(files map[string]string) {
	r.t.Helper()
	for name, text := range files {
		files[name] = strings.ReplaceAll(text, "@", workspace.Path)
	}
	r.check(tool.WriteFiles(r.Dir, files))
	r.run("git", "add", "--all")
	r.run("git", "commit", "--quiet", "--message", "Change")
}

func TestReleasesBuildOutsideTheWorkspace(t *testing.T) {
	t.Parallel()
	r := newRepository(t)
	tags, err := Release(t.Context(), r.Dir, "v0.1.0")
	r.check(err)
	if want := []string{"base/v0.1.0", "lib/v0.1.0", "app/v0.1.0"}; !slices.Equal(tags, want) {
		t.Errorf("tagged %v, want %v", tags, want)
	}
	r.commit(map[string]string{"base/base.go": "package base\nconst Word = `second`\n"})
	_, err = Release(t.Context(), r.Dir, "v0.2.0")
	r.check(err)

	r.check(Tidy(t.Context(), r.Dir))
	if changes := r.run("git", "status", "--porcelain"); changes != "" {
		t.Errorf("tidying after a release changed:\n%s", changes)
	}
	r.run("go", "list", "-deps", "work")
	if log := r.run("git", "show", "app/v0.2.0:CHANGELOG.md"); !strings.Contains(log, "## Unreleased\n\n## v0.2.0 (") {
		t.Errorf("the changelog is:\n%s", log)
	}

	clone, err := NewClone(t.Context(), r.Dir)
	r.check(err)
	defer clone.Close()
	for _, folder := range []string{"app", "tools"} {
		r.check(clone.Outside.In(filepath.Join(clone.Root, folder)).Run(t.Context(), "go", "mod", "tidy", "-diff"))
	}
	// Without -trimpath and the rest, this reuses the runtime that the tests were compiled with.
	user := tool.Shell{Dir: clone.Outside.Dir, Env: append(clone.Outside.Env, "GOFLAGS=-modcacherw", "CGO_ENABLED="+r.run("go", "env", "CGO_ENABLED"))}
	if err := user.Run(t.Context(), "go", "run", workspace.Path+"/app@latest"); err == nil || !strings.Contains(err.Error(), "panic: second0.2.0") {
		t.Errorf("app@latest gave %v", err)
	}
	cached := filepath.Join(r.run("go", "env", "GOMODCACHE"), "cache", "download", workspace.Path, "base")
	if _, err := os.Stat(cached); err == nil {
		t.Errorf("a throwaway version is in %s", cached)
	}

	if _, err := Release(t.Context(), r.Dir, "v0.1.5"); err == nil || !strings.Contains(err.Error(), "already released") {
		t.Errorf("releasing an older version gave %v", err)
	}
}

func TestRefusedReleaseChangesNothing(t *testing.T) {
	t.Parallel()
	r := newRepository(t)
	r.commit(map[string]string{"base/base_test.go": "package base_test\nimport _ `@/lib`\n"})
	head := r.run("git", "rev-parse", "HEAD")
	refuse := func(version, reason string) {
		t.Helper()
		if _, err := Release(t.Context(), r.Dir, version); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", version, err, reason)
		}
	}
	refuse("0.1", "not a version")
	refuse("v2.0.0", "should be v0 or v1")
	refuse("v0.1.0", "require each other")
	r.check(tool.WriteFiles(r.Dir, map[string]string{"stray": ""}))
	refuse("v0.1.0", "stray")
	if r.run("git", "rev-parse", "HEAD") != head || r.run("git", "tag") != "" {
		t.Error("a refused release left commits or tags")
	}
}
