package verify

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
)

// knownRejects names the records to leave out when the orphans and dedupe winners of tied flows are decided again.
func (v *verifier) knownRejects(ctx context.Context, flow *plan.Flow) (pipeline.KnownRejects, error) {
	account := v.accounts[flow.Name]
	// Until the repair, a load has ignored its dead letters in those decisions. A sync has not, and is known by letters that are not
	// stored yet.
	if account == nil || v.unrepaired && len(account.Rejections) == 0 {
		return pipeline.KnownRejects{}, nil
	}
	return pipeline.DeadLetters(ctx, v.journal, flow, account)
}

// IsAsWritten reports whether a target holds exactly the rows that the run wrote, in the flow's columns.
func IsAsWritten(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, flow *plan.Flow, t int, accounts map[string]*journal.Account) (bool, error) {
	v := newVerifier(pipe, j, accounts, Options{}, "checking "+flow.Targets[t].Spec.Name)
	defer v.progress.End()
	got, err := v.check(flow).sumTarget(ctx, t)
	return err == nil && got == j.Written(accounts, flow, t), err
}
