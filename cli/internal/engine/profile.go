package engine

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// Profile describes some entities of a source, within the config's limits. sample is the most records to read of each, or 0.
func (e *Engine) Profile(ctx context.Context, source *connect.Connection, names []string, sample int64) (*profile.Profile, error) {
	requests := make([]core.EntityRequest, len(names))
	for i, name := range names {
		requests[i] = core.EntityRequest{Name: name, All: true, Glance: true}
	}
	entities, err := source.Source.Discover(ctx, requests)
	if refusal, ok := errors.AsType[core.Refusal](err); ok {
		var problems diag.List
		for _, problem := range refusal {
			problem.Help = cmp.Or(problem.Help, "--exclude leaves a table out")
			problems.Add(plan.Diagnose(diag.SourceRefused, source.At, problem))
		}
		return nil, problems
	} else if err != nil {
		return nil, diag.List{source.Explain(diag.PlanFailed, err)}
	}
	var records int64
	for _, entity := range entities {
		records += min(entity.Rows, cmp.Or(sample, entity.Rows))
	}
	phase := e.Progress.Start("profiling", "records", records)
	defer phase.End()
	pool := limits.NewPool(e.Config, e.Connections, e.Log, e.Progress, e.WorkDir.temporary("profile"))
	defer func() { _ = os.RemoveAll(pool.Scratch) }()
	taken, err := profile.Take(ctx, profile.Request{
		Source: source.Source, Names: names, Entities: entities, Sample: sample,
		Workers: min(e.Connections.Workers, source.Max), Limits: pool.Limits(source.Name), Memory: pool.SortMemory(4), Scratch: pool.Scratch,
		Pace: func(ctx context.Context, rows int) error {
			phase.Add(int64(rows))
			return pool.ThrottleSource(ctx, source.Name, rows)
		},
	})
	if err != nil {
		return nil, diag.Explain(err, diag.StepFailed, diag.Position{}, "could not profile `%s`", source.Name)
	}
	return taken, nil
}
