package tool

import (
	"errors"
	"os"
	"slices"
)

// Cleanup is a stack of things to undo, for set-up that spans several functions.
type Cleanup []func() error

// Add pushes a step.
func (c *Cleanup) Add(undo func() error) { *c = append(*c, undo) }

// TempDir makes a directory that Run removes.
func (c *Cleanup) TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "ferry-")
	c.Add(func() error { return os.RemoveAll(dir) })
	return dir, err
}

// Run takes every step, the last first.
func (c *Cleanup) Run() (err error) {
	for _, undo := range slices.Backward(*c) {
		err = errors.Join(err, undo())
	}
	return err
}
