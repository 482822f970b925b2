package pipeline

import (
	"errors"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

func TestWhenARejectedRecordFailsItsPartition(t *testing.T) {
	for name, c := range map[string]struct {
		policy        config.OnError
		total         int64
		follow, retry bool
		want          diag.Code
	}{
		"fail":                {policy: config.Fail, total: 1, want: diag.RecordRejected},
		"at max_errors":       {policy: config.DeadLetter, total: 5},
		"past max_errors":     {policy: config.DeadLetter, total: 6, want: diag.TooManyRejected},
		"in a retry":          {policy: config.DeadLetter, total: 6, retry: true},
		"followed":            {policy: config.Fail, total: mostPassingRejections, follow: true},
		"followed, very many": {policy: config.Fail, total: mostPassingRejections + 1, follow: true, want: diag.RecordRejected},
	} {
		l := &Loader{
			journal: &journal.Journal{Plan: &plan.Plan{Follow: c.follow}},
			flow:    &plan.Flow{Config: &config.Flow{OnError: c.policy, MaxErrors: 5}},
		}
		var partition core.PartitionState
		if c.retry {
			partition.Plan.Retries = new(0)
		}
		err := l.checkLimit(partition, c.total, core.WriteSummary{Rejected: 1, Rejections: []core.Rejection{{Key: "1"}}})
		if problems, _ := errors.AsType[diag.List](err); c.want == "" && err != nil || c.want != "" && !problems.Has(c.want) {
			t.Errorf("%s: got %v, want the code %q", name, err, c.want)
		}
	}
}
