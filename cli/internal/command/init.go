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

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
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
	if err := s.survey(ctx, c.draftFlags, c.LeaveBehind, dir); err != nil {
		return err
	}
	s.draft.Editable, s.draft.Mode = true, c.mode()
	if err := s.writeDraft(dir); err != nil {
		return err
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

func usage(err error) diag.List {
	return diag.List{diag.New(diag.Usage, diag.Position{}, "%v", err)}
}
