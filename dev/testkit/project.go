package testkit

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

var buildFerry = sync.OnceValues(func() (string, error) {
	if binary := os.Getenv("FERRY_TEST_BINARY"); binary != "" {
		return filepath.Abs(binary)
	}
	root, err := workspace.Root()
	if err != nil {
		return "", err
	}
	return tool.BuildFerry(context.Background(), root)
})

// Ferry returns the path of the stock binary, which it builds once for each test process,
// or else the one that FERRY_TEST_BINARY names.
// Go's test cache doesn't see the binary's sources, so run such tests with -count=1.
func Ferry(t testing.TB) string {
	t.Helper()
	binary, err := buildFerry()
	check(t, err)
	return binary
}

// Project is a directory in which to run ferry, with the config in its subdirectory `ferry`.
type Project struct {
	Dir string
	// Binary is the program to run. If it is empty, that is [Ferry].
	Binary string

	t   testing.TB
	env []string
}

// NewProject writes a config from files keyed by their paths, such as "flows/orders.yaml".
func NewProject(t testing.TB, files map[string]string) *Project {
	t.Helper()
	// The developer's own settings must not reach the binary.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "FERRY_") })
	p := &Project{Dir: t.TempDir(), t: t, env: env}
	p.Write(files)
	return p
}

// Write adds files to the config, or overwrites them.
func (p *Project) Write(files map[string]string) {
	p.t.Helper()
	check(p.t, tool.WriteFiles(filepath.Join(p.Dir, "ferry"), files))
}

// Setenv sets a variable for later runs, and returns the project.
func (p *Project) Setenv(name, value string) *Project {
	p.env = append(p.env, name+"="+value)
	return p
}

// Run runs the binary to its end.
func (p *Project) Run(args ...string) Result {
	p.t.Helper()
	return p.Start(args...).Wait()
}
