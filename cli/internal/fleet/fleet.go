// Package fleet is the contract between the engine and a scheduler that spreads a run over machines. Package cli
// exports its types under aliases.
//
// One worker leads a run. It does all that a local run does, but has the scheduler hand each partition to some
// worker. If the leader dies, another worker resumes the run. Results and errors are kept in the state store, so no
// row or password passes through the scheduler. A job does carry the key with which its run encrypts masked values.
package fleet

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"
)

// Settings are a scheduler's command-line flags: a pointer to a struct with kong's tags.
type Settings interface {
	// Args returns the flags that choose this scheduler again, less secrets, or nil if it wasn't chosen.
	Args() []string
	// Secrets are the values to redact from all output.
	Secrets() []string
	// Connect fails within seconds if the scheduler can't be reached.
	Connect(ctx context.Context, log *slog.Logger) (Client, error)
}

// Client is a connection to a scheduler. Its methods are safe for concurrent use. When ctx ends,
// those that wait cancel their job, give it a few seconds to stop, and return ctx's error.
type Client interface {
	// Lead has one worker at a time call [Worker.Lead] until that returns nil, and waits. The job
	// outlives the caller. If one of that name is under way, Lead only waits for it.
	Lead(ctx context.Context, job Job) error
	// Leading reports whether a job of that name is under way.
	Leading(ctx context.Context, name string) (bool, error)
	// Load has workers call [Worker.Load] for each partition, at most so many at once, and waits.
	// It repeats a call that fails, a bounded number of times.
	Load(ctx context.Context, job Job, partitions []int, atOnce int) error
	// Serve takes jobs until ctx ends, or until the worker returns a [*Refusal], which it returns.
	Serve(ctx context.Context, worker Worker) error
	Close()
}

// Job is work for a fleet.
type Job struct {
	Name string `json:"name"`
	// Patience is how long a worker may be silent before its work goes to another.
	Patience time.Duration `json:"patience"`
	// Data is the engine's own. It is small.
	Data json.RawMessage `json:"data"`
}

// Worker is what a process offers a fleet. Both calls are safe to repeat, also while an earlier
// one is still going. Their errors may be kept and shown by the scheduler.
type Worker struct {
	// Slots is how many calls of Load to make at once.
	Slots int
	Lead  func(ctx context.Context, job Job) error
	Load  func(ctx context.Context, job Job, partition int) error
}

// Refusal is the error of a worker that must not touch a run, and of a job that no other worker took.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }
