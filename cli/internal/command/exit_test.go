package command

import (
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func TestTheExitCodeFollowsFromTheErrors(t *testing.T) {
	for _, c := range []struct {
		valid bool
		codes []diag.Code
		want  int
	}{
		{false, []diag.Code{diag.NoSuchField}, exitInvalidConfig},
		{true, []diag.Code{diag.NoSuchField}, exitPlanRefused},
		{false, []diag.Code{diag.InvalidYAML, diag.Usage}, exitUsage},
		{true, []diag.Code{diag.Denied}, exitCannotConnect},
		{true, []diag.Code{diag.RowsDiffer, diag.PartitionFailed}, exitRunFailed},
		{true, []diag.Code{diag.DeadLettersKept, diag.RowsDiffer}, exitMismatch},
		{true, []diag.Code{diag.RunLive}, exitResumeRefused},
		{true, []diag.Code{diag.RunLive, diag.Bug}, exitBug},
		{true, []diag.Code{diag.Interrupted}, exitInterrupted},
	} {
		var problems diag.List
		for _, code := range c.codes {
			problems.Add(diag.New(code, diag.Position{}, "a problem"))
		}
		if got := (&session{valid: c.valid}).exitCode(problems); got != c.want {
			t.Errorf("%+v: exit %d", c, got)
		}
	}
}
