package command

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
)

type copyCommand struct {
	draftFlags
	runCommand
}

func (c *copyCommand) Run(ctx context.Context, s *session) error {
	help := s.app.Name + " copy --help"
	if err := s.serveMetrics(c.metricsFlag); err != nil {
		return err
	}
	s.next = help
	// The commands that are printed from here on work from any directory.
	if s.flags.WorkDir != "" {
		s.flags.WorkDir = absolute(s.flags.WorkDir)
	}
	s.flags.Config = filepath.Join(s.workDir(), copiesDir, strings.ToLower(rand.Text()[:8]))
	s.useDirs()
	generated := s.flags.Config
	c.live = c.Follow || c.Once
	if err := s.survey(ctx, c.draftFlags, c.LeaveBehind, s.flags.Config); err != nil {
		return err
	}
	s.draft.Mode, c.Mode = c.mode(), nil // the config has it
	_, err := os.Stat(s.workDir())
	workDirIsNew := errors.Is(err, fs.ErrNotExist)
	if _, err = s.WorkDir.Make(copiesDir); err == nil {
		err = s.writeDraft(s.flags.Config)
	}
	if err == nil {
		s.next = ""
		err = c.runCommand.Run(ctx, s)
	}
	if s.flags.Config != generated { // the run has its config from an earlier command
		_ = os.RemoveAll(generated)
		_ = placeless(err) // it changes the diagnostics in place
	}
	if s.run != "" {
		return err
	}
	// No run began, so there is nothing to come back to.
	s.next = help
	s.discardCopy(workDirIsNew)
	return placeless(s.inFlagTerms(err))
}

// runFile, in a copy's config directory, holds the id of the run that the config was written for.
const runFile = ".run"

// keepOneConfig gives each copy's run one config directory. A repeated `copy --id` generates a config
// again, to see whether the run's still fits, but the commands that it prints name the first one.
func (s *session) keepOneConfig() {
	copies := filepath.Dir(s.flags.Config)
	entries, _ := os.ReadDir(copies) // at worst, the run gets a second directory
	for _, entry := range entries {
		dir := filepath.Join(copies, entry.Name())
		if run, _ := os.ReadFile(filepath.Join(dir, runFile)); string(run) == s.run {
			s.flags.Config = dir
			return
		}
	}
	_ = createFile(filepath.Join(s.flags.Config, runFile), []byte(s.run))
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

var modeKey, optionKey = regexp.MustCompile("`mode: (\\w+)`"), regexp.MustCompile("`\\w+: \\w+`")

var leaveKey, sideOption = regexp.MustCompile("add `([^`]+)` to `leave_behind`"), regexp.MustCompile("`(\\w+): (\\w+)` on the (source|target)")

// inFlagTerms rewords diagnostics about a config that the user has not seen, and can't edit.
func (s *session) inFlagTerms(err error) error {
	problems, _ := errors.AsType[diag.List](err)
	for i, problem := range problems {
		if flow := s.flowAt(problem.Position); flow != nil && !strings.Contains(problem.Message, "`"+flow.Name.Value+"`") {
			problems[i].Message = "`" + flow.From[0].Entity + "`: " + problem.Message
			problems[i].Help = strings.TrimPrefix(problem.Help+"\n--exclude leaves a table out, and `init` writes a config to edit", "\n")
		}
		if problem.Code == diag.CarryRefused {
			problems[i].Help = leaveKey.ReplaceAllString(strings.ReplaceAll(problems[i].Help, "remove `carry`", "pass --tables-only"), "pass `--leave-behind $1`")
			problems[i].Help = sideOption.ReplaceAllString(problems[i].Help, "`--set $3.$1=$2`")
		}
		if problem.Code == diag.TargetRefused {
			problems[i].Help = modeKey.ReplaceAllString(problems[i].Help, "`--mode $1`")
			if optionKey.MatchString(problems[i].Help) {
				problems[i].Help += "\ngive a connection's option as --set target.OPTION=VALUE"
			}
		}
	}
	return err
}

func (s *session) flowAt(at diag.Position) (found *config.Flow) {
	if s.Config == nil {
		return nil
	}
	for _, flow := range s.Config.Flows {
		if begins := flow.Name.At; begins.File == at.File && begins.Line <= at.Line {
			found = flow
		}
	}
	return found
}

// offerResume prints the command that resumes a copy. It does so at the start, since a killed process prints
// nothing.
func (s *session) offerResume() {
	offer := struct {
		Command   string              `json:"command"`
		Config    string              `json:"config"`
		Variables []scaffold.Variable `json:"variables"`
	}{s.Spell("resume", s.run), s.flags.Config, s.draft.Variables()}
	// The command holds no secret. It must stay whole even if the password is a word in it, such as "ferry".
	s.redactor.Protect(offer.Command, offer.Config)
	s.notice("resume", offer, "to resume this copy if it stops:\n  first: %s\n  then:  %s", s.draft.exports(), diag.Printable(offer.Command))
}
