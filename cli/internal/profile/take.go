package profile

import (
	"context"
	"errors"

	"github.com/ferry-migrate/ferry/core"
)

// Request says what to profile.
type Request struct {
	Source core.Source
	// Names are the entities' names as Discover took them, and Entities what it gave for each, with All set.
	Names    []string
	Entities []core.Entity
	// Sample is the most records to read of each entity, or 0 for all.
	Sample int64
}

// Take reads the entities and describes them.
func Take(context.Context, Request) (*Profile, error) {
	return nil, errors.New("profiling is not built yet")
}
