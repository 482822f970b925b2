// Package tool is what the programs under dev/cmd share: a main, and running other programs.
package tool

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// Main calls run with the checkout's root and a context that Ctrl-C cancels, and exits if it fails.
func Main(run func(ctx context.Context, root string) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root, err := workspace.Root()
	if err == nil {
		err = run(ctx, root)
	}
	if ctx.Err() != nil {
		os.Exit(130)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
		os.Exit(1)
	}
}

// Shell runs programs in a directory, with some variables added to the environment.
type Shell struct {
	Dir string
	Env []string
}

// In returns the same shell in another directory.
func (s Shell) In(dir string) Shell { return Shell{Dir: dir, Env: s.Env} }

// Command returns a command that has not been started.
func (s Shell) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = s.Dir
	cmd.Env = append(cmd.Environ(), s.Env...)
	return cmd
}

// Output runs a program and returns its trimmed standard output.
func (s Shell) Output(ctx context.Context, name string, args ...string) (string, error) {
	return Output(s.Command(ctx, name, args...))
}

// Run runs a program, and shows its output only in the error.
func (s Shell) Run(ctx context.Context, name string, args ...string) error {
	_, err := s.Output(ctx, name, args...)
	return err
}

// Output runs cmd and returns its trimmed standard output. An error has what it complained of.
func Output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("`%s` failed: %w\n%s", strings.Join(cmd.Args, " "), err, cmp.Or(stderr.String(), stdout.String()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// WriteFiles writes files, keyed by paths with slashes, under dir.
func WriteFiles(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}
