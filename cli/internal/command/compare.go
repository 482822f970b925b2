package command

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

type compareCommand struct {
	draftFlags
	leaveFlags
	paramFlags
	Flow []string `placeholder:"NAME" sep:"none" help:"Take only this flow. Repeatable."`

	// unloadable means that the comparison found records which no run could load.
	unloadable bool
}

func (c *compareCommand) Run(ctx context.Context, s *session, parsed *kong.Context) error {
	if !takesURL(s, parsed, c.From, "from", "to", "include", "exclude", "views", "normalize", "tables-only", "set") {
		s.planArgs = planFlags{paramFlags: c.paramFlags, Flow: c.Flow}.words()
		return c.compare(ctx, s)
	}
	s.next = s.app.Name + " compare --help"
	dir, err := os.MkdirTemp("", "ferry-compare-")
	if err != nil {
		return diag.NotWritten("a temporary directory", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	s.flags.Config = filepath.Join(dir, "config")
	s.useDirs()
	if err = s.survey(ctx, c.draftFlags, c.LeaveBehind, s.flags.Config); err == nil {
		err = s.writeDraft(s.flags.Config)
	}
	if err == nil {
		err = c.compare(ctx, s)
	}
	if problems, _ := errors.AsType[diag.List](err); problems.Has(diag.RowsDiffer) {
		s.next = s.app.Name + " copy " + strings.Join(c.remedy(), " ") + ", with the same flags"
		return placeless(err)
	}
	return placeless(s.inFlagTerms(err))
}

// takesURL reports whether a command should use --from and not a config. It should if any of the named flags is on
// the command line. SOURCE_URL alone is not enough while there is a config, since a config usually reads that
// variable too.
func takesURL(s *session, parsed *kong.Context, from string, flags ...string) bool {
	given := slices.ContainsFunc(parsed.Path, func(step *kong.Path) bool { return step.Flag != nil && slices.Contains(flags, step.Flag.Name) })
	_, err := os.Stat(s.flags.Config)
	return given || from != "" && s.flags.Config == defaultConfig && errors.Is(err, fs.ErrNotExist)
}

func (c *compareCommand) compare(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{Params: c.Param}); err != nil {
		return err
	}
	differs := false
	err := s.Compare(ctx, plan.Options{Flows: c.Flow, LeaveBehind: c.LeaveBehind, Known: s.draft.known()}, func(found engine.Comparison) error {
		differs = !found.Match
		c.unloadable = slices.ContainsFunc(found.Checks, func(check journal.Check) bool { return check.Name == journal.RecordsCheck })
		return s.result("comparison", found, func(w io.Writer) { report.WriteComparison(w, found.Verification) })
	})
	if problems, ok := errors.AsType[diag.List](err); ok && differs && s.draft == nil {
		if run := followedRun(ctx, s); run != "" {
			for i := range problems {
				problems[i].Help = "" // each says how to repair a finished copy
			}
			problems.Add(diag.New(diag.StillFollowing, diag.Position{}, "run %s is not cut over, so its target may lag, and gets its foreign keys and triggers only at cutover", run).
				WithHelp("leave the target as it is, and use `verify`, which allows for both"))
			return diag.Then(problems, "verify", run)
		}
	}
	if problems, _ := errors.AsType[diag.List](err); problems.Has(diag.RowsDiffer) {
		return diag.Then(err, append([]string{"run"}, c.remedy()...)...)
	}
	return err
}

// followedRun returns the config's run that is still following, if there is one. A comparison needs no state store, so
// one that can't be read counts as empty.
func followedRun(ctx context.Context, s *session) string {
	runs, _ := s.Runs(ctx)
	for _, listed := range runs {
		if listed.Name == s.Config.Name && listed.Phase != "" && !listed.Phase.Ended() {
			s.redactor.Protect(listed.Run)
			return listed.Run
		}
	}
	return ""
}

// remedy gives the flags of the command to try when rows differ. No sync mends a record that can't be loaded, but a dry run
// says why not. That needs a mode that takes a target with rows.
func (c *compareCommand) remedy() []string {
	if c.unloadable {
		return []string{"--dry-run", "--mode", "sync"}
	}
	return []string{"--mode", "sync"}
}
