package release

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// Clone is a temporary clone of a checkout's HEAD that stands in for the published repository.
type Clone struct {
	// Root is the clone's work tree.
	Root string
	// Outside runs the go command as a user would after a release: outside any checkout, and with
	// our modules fetched from the clone's tags. It has a module cache of its own, because the real
	// one would keep these throwaway versions and later refuse the published ones.
	Outside tool.Shell
}

// NewClone clones the checkout at root.
func NewClone(ctx context.Context, root string) (*Clone, error) {
	dir, err := os.MkdirTemp("", "ferry-release-")
	if err != nil {
		return nil, err
	}
	c := &Clone{Root: filepath.Join(dir, "clone"), Outside: tool.Shell{Dir: dir}}
	checkout := tool.Shell{Dir: root}
	goEnv := map[string]string{}
	for _, name := range []string{"GOMODCACHE", "GOPROXY", "GOFLAGS"} {
		if goEnv[name], err = checkout.Output(ctx, "go", "env", name); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	c.Outside.Env = []string{
		"GOWORK=off", "GOPRIVATE=" + workspace.Path, "GONOPROXY=" + workspace.Path, "GONOSUMDB=" + workspace.Path,
		"GOMODCACHE=" + filepath.Join(dir, "modules"), "GOBIN=" + filepath.Join(dir, "bin"),
		// The real cache serves as a proxy for other people's modules, which only reads it.
		"GOPROXY=" + fileURL(filepath.Join(goEnv["GOMODCACHE"], "cache", "download")) + "," + goEnv["GOPROXY"],
		// With -trimpath, what is compiled from one temporary cache is reused for the next.
		"GOFLAGS=" + goEnv["GOFLAGS"] + " -modcacherw -trimpath", "CGO_ENABLED=0",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url." + fileURL(c.Root) + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + workspace.Path,
	}
	if err := checkout.Run(ctx, "git", "clone", "--quiet", ".", c.Root); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()
}

// Close removes the clone and its module cache.
func (c *Clone) Close() error { return os.RemoveAll(c.Outside.Dir) }

// Git runs git in the clone.
func (c *Clone) Git(ctx context.Context, args ...string) error {
	return tool.Shell{Dir: c.Root}.Run(ctx, "git", args...)
}

// SetAuthor says who the release's commits and tags are by.
func (c *Clone) SetAuthor(ctx context.Context, name, email string) error {
	return errors.Join(c.Git(ctx, "config", "user.name", name), c.Git(ctx, "config", "user.email", email))
}

// commit commits all changes, if there are any.
func (c *Clone) commit(ctx context.Context, subject string) error {
	if err := c.Git(ctx, "add", "--all"); err != nil {
		return err
	}
	if c.Git(ctx, "diff", "--cached", "--quiet") == nil {
		return nil
	}
	return c.Git(ctx, "commit", "--quiet", "--message", subject)
}
