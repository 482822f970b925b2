package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
)

// findNamed returns the id of the run with that name, and whether it is stored. With no such run it returns a new id.
func (e *Engine) findNamed(ctx context.Context, name string) (run string, stored bool, err error) {
	if name != "" {
		run, err = journal.Named(ctx, e.Connections.Store, name)
	}
	if run == "" {
		return journal.NewID(), false, err
	}
	header, err := journal.ReadHeader(ctx, e.Connections.Store, run)
	return run, header.Format > 0, err
}

// repeat handles a command whose --id names a stored run. It resumes that run or, if it has finished, gives its result again.
func (e *Engine) repeat(ctx context.Context, run string, options StartOptions) error {
	j, _, err := e.OpenRun(ctx, run)
	if err != nil {
		return err
	}
	finished := j.Header.Status.Finished()
	switch differences := e.differencesFrom(j, options); {
	case j.Header.Status.TakenBack():
		return e.withNewName(ctx, options.ID, diag.List{diag.New(diag.RunUndone, diag.Position{}, "the run `%s` was undone, and keeps its name", options.ID).
			WithHelp("give the new run another --id")}, "run")
	case j.Following.Phase == journal.PhaseReopened:
		return e.withNewName(ctx, options.ID, reopened(j), "run", "--follow", "--mode", "sync")
	case differences != nil:
		refusal := diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the run `%s` began %s", options.ID, strings.Join(differences, ", and ")).
			WithHelp("repeat its command as it was, or give this one another --id")}
		if finished {
			return refusal
		}
		return diag.Then(refusal, "resume", j.Run)
	case !finished:
		return e.Resume(ctx, run, ResumeOptions{Once: options.Once, RequireExactlyOnce: options.RequireExactlyOnce, NoVerify: options.NoVerify, FailOnDeadLetters: options.FailOnDeadLetters})
	}
	if err := e.check(j.Plan.MatchEndpoints(ctx, e.Config, e.Connections)); err != nil {
		return err
	}
	if err := e.Observer.Began(); err != nil {
		return err
	}
	e.Observer.Warn(diag.List{diag.New(diag.ResultRepeated, diag.Position{}, "the run `%s` has already finished, so nothing is read or written: this is its earlier result", options.ID).
		WithHelp("for a new run, give another --id; with `--mode sync`, that brings the target up to date")})
	return e.present(ctx, j, order{FailOnDeadLetters: options.FailOnDeadLetters}, nil)
}

// differencesFrom says how the command that began a run differs from this one, as in "with --follow".
func (e *Engine) differencesFrom(j *journal.Journal, options StartOptions) (differences []string) {
	note := func(same bool, difference string) {
		if !same {
			differences = append(differences, difference)
		}
	}
	with := map[bool]string{true: "with ", false: "without "}
	note(options.Follow == j.Plan.Follow, with[j.Plan.Follow]+"--follow")
	note(options.AsOfStart == j.Header.AsOfStart, with[j.Header.AsOfStart]+"--as-of-start")
	note(e.overrides.Mode == j.Header.Mode, strings.TrimSpace(with[j.Header.Mode != ""]+"--mode "+string(j.Header.Mode)))
	note(maps.Equal(e.overrides.Params, j.Header.Params), "with other --param values")
	sameFlows := slices.Equal(slices.Sorted(slices.Values(chosenFlows(j.Plan))), slices.Compact(slices.Sorted(slices.Values(options.Flows))))
	note(sameFlows || !j.Plan.Partial && len(options.Flows) >= len(j.Plan.Flows), "with another choice of --flow")
	// Resume judges the config of an unfinished run. A generated config follows its source, which may have moved on.
	note(!j.Header.Status.Finished() || options.Generated || e.Config.Hash() == j.Plan.ConfigHash, "with another config")
	return differences
}

// withNewName advises a command that starts a new run, under a name like the one that is taken: `move-2` for `move`.
func (e *Engine) withNewName(ctx context.Context, taken string, refusal error, command ...string) error {
	for n := 2; ; n++ {
		name := fmt.Sprintf("%s-%d", taken, n)
		if _, stored, err := e.findNamed(ctx, name); err != nil {
			return refusal
		} else if !stored {
			return diag.Then(refusal, append(command, "--id", name)...)
		}
	}
}

// runLike gives the words of a command that starts a new run of the same kind.
func runLike(j *journal.Journal) []string {
	if j.Plan.Follow {
		return []string{"run", "--follow"}
	}
	return []string{"run"}
}
