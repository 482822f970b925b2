package dryrun

import (
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func TestPolicyBreach(t *testing.T) {
	failing, keeping := &config.Flow{}, &config.Flow{}
	failing.OnError, failing.MaxErrors = config.Fail, 2
	keeping.OnError, keeping.MaxErrors = config.DeadLetter, 2
	for _, c := range []struct {
		flow     *config.Flow
		rejected int64
		want     []diag.Code
	}{
		{failing, 0, nil},
		{failing, 1, []diag.Code{diag.RecordRejected}},
		{keeping, 2, nil},
		{keeping, 3, []diag.Code{diag.TooManyRejected}},
	} {
		got := PolicyBreach("a run would fail", c.flow, c.rejected)
		if !slices.EqualFunc(got, c.want, func(d diag.Diagnostic, code diag.Code) bool { return d.Code == code }) {
			t.Errorf("%d rejected under %v: %v", c.rejected, c.flow.OnError, got)
		}
	}
}
