package command

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
)

type copyCommand struct {
	draftFlags
	runCommand
}

func (c *copyCommand) Run(ctx context.Context, s *session) error {
	help := s.app.Name + " copy --help"
	s.next = help
	// The commands that are printed from here on work from any directory.
	if s.flags.WorkDir != "" {
		s.flags.WorkDir = absolute(s.flags.WorkDir)
	}
	s.flags.Config = filepath.Join(s.workDir(), copiesDir, strings.ToLower(rand.Text()[:8]))
	if err := s.survey(ctx, c.draftFlags, s.flags.Config); err != nil {
		return err
	}
	_, err := os.Stat(s.workDir())
	workDirIsNew := errors.Is(err, fs.ErrNotExist)
	if _, err = s.makeWorkDir(copiesDir); err == nil {
		err = s.writeDraft(s.flags.Config)
	}
	if err == nil {
		s.next = ""
		err = c.runCommand.Run(ctx, s)
	}
	if s.run != "" {
		return err
	}
	// No run began, so there is nothing to come back to.
	s.next = help
	s.discardCopy(workDirIsNew)
	return inFlagTerms(placeless(err))
}

func (s *session) discardCopy(workDirToo bool) {
	dir := s.workDir()
	_ = os.RemoveAll(s.flags.Config)
	// Remove spares a directory that another copy is using.
	if os.Remove(filepath.Join(dir, copiesDir)) != nil || !workDirToo {
		return
	}
	_ = os.Remove(filepath.Join(dir, "locks"))
	if left, _ := os.ReadDir(dir); len(left) == 1 && os.Remove(filepath.Join(dir, ".gitignore")) == nil {
		_ = os.Remove(dir)
	}
}

// inFlagTerms tells how to follow advice about the config when there is none to edit.
func inFlagTerms(err error) error {
	problems, _ := errors.AsType[diag.List](err)
	if !slices.ContainsFunc(problems, func(d diag.Diagnostic) bool { return d.Code == diag.TargetRefused || d.Code == diag.RecordRejected }) {
		return err
	}
	last := &problems[len(problems)-1]
	last.Help = strings.TrimPrefix(last.Help+"\ncopy takes such settings as --mode, --set target.OPTION=VALUE and --set runtime.KEY=VALUE", "\n")
	return problems
}

// offerResume says how to go on with a copy, before there is any need.
func (s *session) offerResume() {
	offer := struct {
		Command   string              `json:"command"`
		Config    string              `json:"config"`
		Variables []scaffold.Variable `json:"variables"`
	}{s.command("resume", s.run), s.flags.Config, s.draft.Variables()}
	// It holds no secret, and has to work even if the password is a word such as "ferry".
	s.redactor.Protect(offer.Command, offer.Config)
	s.notice("resume", offer, "to resume this copy, %s, and run:\n  %s", s.draft.exports(), diag.Printable(offer.Command))
}
