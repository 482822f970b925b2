package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

type carryCall = func(context.Context, core.CarryJob) error

// eachFollowedCarry makes one call about each schema that has work of its own at cutover.
func (r *runner) eachFollowedCarry(ctx context.Context, doing string, call func(core.FollowedCarry) carryCall) error {
	for _, c := range r.carries {
		move, ok := c.move.(core.FollowedCarry)
		if !ok || len(c.Detail) == 0 {
			continue
		}
		err := r.journal.Step(ctx, doing, c.To, func() error { return c.call(ctx, doing, false, call(move)) })
		if err != nil {
			return c.explain(err, diag.StepFailed, "finish "+doing)
		}
	}
	return nil
}

// carryProblems is eachFollowedCarry for a call that finds problems, which it gives a code.
func (r *runner) carryProblems(ctx context.Context, doing string, code diag.Code, find func(context.Context, core.FollowedCarry, core.CarryJob) ([]core.Problem, error)) (found diag.List, _ error) {
	err := r.eachFollowedCarry(ctx, doing, func(move core.FollowedCarry) carryCall {
		return func(ctx context.Context, job core.CarryJob) error {
			problems, err := find(ctx, move, job)
			for i := 0; i < len(problems) && err == nil; i++ {
				found.Add(diag.New(code, diag.Position{}, "%s", problems[i].Message).WithHelp("%s", problems[i].Help))
			}
			return err
		}
	})
	return found, err
}

// syncCarried copies again the data that no flow does. It refuses a cutover if that still differs.
func (r *runner) syncCarried(ctx context.Context) error {
	found, err := r.carryProblems(ctx, "syncing the data that no flow copies", diag.CutoverBlocked,
		func(ctx context.Context, move core.FollowedCarry, job core.CarryJob) ([]core.Problem, error) {
			return move.SyncData(ctx, job)
		})
	if err == nil && found != nil {
		return notCutOver{found}
	}
	return err
}

func (r *runner) schemaChanges(ctx context.Context) (diag.List, error) {
	return r.carryProblems(ctx, "comparing the source's schema", diag.FollowingStopped,
		func(ctx context.Context, move core.FollowedCarry, _ core.CarryJob) ([]core.Problem, error) {
			return move.SchemaChanges(ctx)
		})
}

// sameSchema refuses a cutover if a carried schema has changed in the source.
func (r *runner) sameSchema(ctx context.Context) error {
	found, err := r.schemaChanges(ctx)
	if err != nil || found == nil {
		return err
	}
	last := &found[len(found)-1]
	last.Help = strings.TrimPrefix(last.Help+"\nthen stop the process that follows, if there is one, and `resume --accept-changes` goes on", "\n")
	return diag.Then(notCutOver{found}, "resume", "--accept-changes", r.journal.Run)
}

// withSchemaChanges adds to the error that has stopped following all else that has changed in a carried schema, with its statements.
func (r *runner) withSchemaChanges(ctx context.Context, stopped error) error {
	problems, ok := errors.AsType[diag.List](stopped)
	if !ok || !problems.Has(diag.FollowingStopped) || refusedCutover(stopped) {
		return stopped
	}
	found, err := r.schemaChanges(ctx)
	found = slices.DeleteFunc(found, func(change diag.Diagnostic) bool {
		return slices.ContainsFunc(problems, func(told diag.Diagnostic) bool { return told.Message == change.Message })
	})
	if err != nil || len(found) == 0 {
		return stopped
	}
	return diag.Then(append(problems, found...), "resume", "--accept-changes", r.journal.Run)
}

// finishCarries takes the steps that wait until the application may move, and adds what they and the schemas' checks find.
func (r *runner) finishCarries(ctx context.Context, checks []journal.Check) ([]journal.Check, error) {
	if err := r.carry(ctx, inPhase(core.PhaseVerified)); err != nil {
		return nil, err
	}
	found := &journal.Verification{}
	for _, c := range r.carries {
		c.job.Moved = true
		found.Checks = append(found.Checks, r.journal.KeyChecks(c.To, c.problems)...)
	}
	var err error
	if found.Passed() { // otherwise a step is still owed, which is all that the schema's check would say
		err = checkSchemas(ctx, r.carries, found)
	}
	return append(checks, found.Checks...), err
}
