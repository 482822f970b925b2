package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
	"github.com/ferry-migrate/ferry/core"
)

type initCommand struct {
	draftFlags
	designFlags
	leaveFlags
	modeFlag
}

func (c *initCommand) Run(ctx context.Context, s *session) error {
	s.next = s.app.Name + " init --help"
	dir := s.flags.Config
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return diag.NotWritten("the config", err)
	}
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !strings.HasPrefix(entry.Name(), ".") }) {
		return diag.List{diag.New(diag.FileNotWritten, diag.Position{}, "`%s` is not empty, and init overwrites nothing", dir).
			WithHelp("name another directory with --config")}
	}
	if err := c.designFlags.apply(&c.draftFlags); err != nil {
		return usage(err)
	}
	c.checkTarget = !c.Fit // which reads the target, and so fails without it
	if err := s.survey(ctx, c.draftFlags, c.LeaveBehind, dir); err != nil {
		return err
	}
	s.draft.Editable, s.draft.Mode = true, c.mode()
	if err := s.writeDraft(dir); err != nil {
		return err
	}
	if problem := s.draft.targetProblem; problem != nil {
		s.warn(*problem)
	}
	flows, decisions := s.draft.Designed()
	written := struct {
		Dir       string              `json:"dir"`
		Flows     int64               `json:"flows"`
		Decisions int64               `json:"decisions,omitempty"`
		Variables []scaffold.Variable `json:"variables"`
		Next      string              `json:"next"`
	}{dir, cmp.Or(flows, int64(len(s.draft.listings))), decisions, s.draft.Variables(), s.Spell("plan")}
	return s.result("config", written, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "wrote %s, with %s\n", diag.Printable(dir), report.Plural(written.Flows, "flow"))
		if decisions > 0 {
			_, _ = fmt.Fprintf(w, "to decide: %s, marked TODO in those files\n", report.Plural(decisions, "comment"))
		}
		if slices.ContainsFunc(written.Variables, func(v scaffold.Variable) bool { return os.Getenv(v.Name) != v.Value }) {
			_, _ = fmt.Fprintln(w, "first:", s.draft.exports())
		}
		_, _ = fmt.Fprintln(w, "next:", diag.Printable(written.Next))
	})
}

// targetPatience is how long init waits for a target. The config doesn't depend on it.
const targetPatience = 2 * time.Second

// tryTarget connects to a target, and returns a warning if that fails. It is no error, since a config may be written before its
// target exists, or on a machine that can't reach it.
func tryTarget(ctx context.Context, target *connect.Connection) *diag.Diagnostic {
	ctx, cancel := context.WithTimeout(ctx, targetPatience)
	defer cancel()
	_, err := target.Database(ctx)
	if _, refused := errors.AsType[core.Refusal](err); err == nil || refused { // a refusal is about the made-up name
		return nil
	}
	if ctx.Err() != nil {
		err = core.Classify(core.Unreachable, fmt.Errorf("it gave no answer in %s", targetPatience))
	}
	return new(diag.New(diag.TargetNotReady, diag.Position{}, "%s", target.Explain(diag.PlanFailed, err).Message).
		WithHelp("the config is written, but `plan` and `run` will fail until they can connect to the target"))
}

func usage(err error) diag.List {
	return diag.List{diag.New(diag.Usage, diag.Position{}, "%v", err)}
}
