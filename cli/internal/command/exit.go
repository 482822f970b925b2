package command

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// The exit codes.
const (
	exitOK            = 0
	exitBug           = 1
	exitUsage         = 2
	exitInvalidConfig = 3
	exitPlanRefused   = 4
	exitCannotConnect = 5
	exitRunFailed     = 6
	exitMismatch      = 7
	exitResumeRefused = 8
	exitInterrupted   = 130
)

// conclude prints a command's error, and what to type next, and returns the exit code.
func (s *session) conclude(ctx context.Context, err error) int {
	if err == nil {
		return exitOK
	}
	problems, ok := errors.AsType[diag.List](err)
	switch {
	case ctx.Err() != nil:
		problems = diag.List{diag.New(diag.Interrupted, diag.Position{}, "interrupted")}
	case !ok:
		problems = diag.List{diag.New(diag.Bug, diag.Position{}, "%v", err)}
	}
	code := s.exitCode(problems)
	if problems.Has(diag.SendsOnFleet) {
		s.fleetArgs = nil
	}
	if advised, ok := errors.AsType[diag.Advised](err); ok && s.next == "" {
		s.next = s.Spell(advised.Next...)
	} else if s.next == "" {
		s.next = s.nextAfter(code, problems)
	}
	first := ""
	if s.draft != nil && s.run != "" {
		first = s.draft.exports()
	}
	s.fail(problems, first, s.next)
	return code
}

// exitCode follows from the codes of the errors. Of several, the lowest exit code wins.
func (s *session) exitCode(problems diag.List) int {
	lowest := exitInterrupted
	for _, problem := range problems {
		if problem.Severity == diag.Error {
			lowest = min(lowest, s.exitFor(problem.Code))
		}
	}
	return lowest
}

// exitFor maps a diagnostic's code to an exit code. From F05xx to F08xx, that is the code's second digit.
func (s *session) exitFor(code diag.Code) int {
	switch code {
	case diag.Bug:
		return exitBug
	case diag.Interrupted:
		return exitInterrupted
	}
	switch family := code[:3]; {
	case family == "F00":
		return exitUsage
	case !s.valid:
		return exitInvalidConfig
	case family <= "F04":
		return exitPlanRefused
	default:
		return int(family[2] - '0')
	}
}

func (s *session) nextAfter(code int, problems diag.List) string {
	if s.run == "" {
		switch advised := slices.IndexFunc(problems, func(d diag.Diagnostic) bool { return d.Next != "" }); {
		case advised >= 0:
			return s.Spell(strings.Fields(problems[advised].Next)...)
		case problems[0].Code == diag.NoSuchRun:
			return s.Spell("status")
		case code == exitInvalidConfig:
			return s.Spell("validate")
		case code == exitUsage:
			return s.app.Name + " --help"
		default:
			return s.Spell("plan")
		}
	}
	if problems.Has(diag.SendsUnknown) {
		return s.Spell("sends", "--unknown", s.run)
	}
	// A target or a source that was swapped under the run fails every retry and resume too.
	if code != exitResumeRefused && slices.ContainsFunc(problems, diag.Diagnostic.NeedsNewRun) {
		return s.Spell("plan")
	}
	switch code {
	case exitRunFailed:
		if problems.Has(diag.CutoverBlocked) {
			return s.Spell("status", s.run)
		}
		return s.Spell("retry", "--failed", s.run)
	case exitMismatch:
		if problems.Has(diag.SourceChanged) {
			return s.Spell("run", "--mode", "sync")
		}
		if problems.Has(diag.KeyBroken) { // only a resume validates a foreign key
			return s.Spell("resume", s.run)
		}
		return s.Spell("verify", s.run)
	case exitResumeRefused, exitUsage:
		return s.Spell("status", s.run)
	default:
		return s.Spell("resume", s.run)
	}
}
