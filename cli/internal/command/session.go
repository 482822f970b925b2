package command

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

const (
	defaultConfig  = "./ferry"
	defaultWorkDir = ".ferry"
	// copiesDir, in the work directory, has a config for each copy.
	copiesDir = "copies"
	// runsDir, in the work directory, has a directory for each run.
	runsDir = "runs"
)

// session is what one command has opened so far.
type session struct {
	console
	app   App
	flags globals
	board *progress.Board
	// lookupEnv gives the variables of ${NAME}.
	lookupEnv func(string) (string, bool)

	cfg         *config.Config
	connections *connect.Set
	// fleet is the scheduler, if the command line names one, and fleetArgs are the flags that do.
	fleet     fleet.Client
	fleetArgs []string
	// planArgs and endArgs are the flags that a suggested plan, or resume, must repeat to mean the same.
	planArgs, endArgs []string
	// valid is set once the config has passed validation.
	valid bool
	// run is the id of the run at hand, once there is one, and next what to type if the command fails.
	run, next string
	// draft is the config that this command has generated, if it has.
	draft *draft
}

func newSession(app App, flags globals, stdout, stderr io.Writer) *session {
	s := &session{console: newConsole(flags, stdout, stderr), app: app, flags: flags, lookupEnv: os.LookupEnv}
	s.board = progress.New(s.log, progress.Options{Screen: s.screen, Fields: s.json, Redactor: s.redactor})
	s.hideURLs(flags.Config, flags.WorkDir)
	return s
}

// hideURLs masks those words that may hold a password. A URL in the wrong place gets quoted back,
// and no connector has been asked about it.
func (s *session) hideURLs(words ...string) {
	for _, word := range words {
		if _, rest, isURL := strings.Cut(word, "://"); isURL && strings.Contains(rest, "@") || strings.Contains(word, "password=") {
			s.redactor.Add(word, strings.TrimLeft(rest, "/"))
		}
	}
}

func (s *session) close() {
	s.board.Close()
	if s.fleet != nil {
		s.fleet.Close()
	}
	s.disconnect()
}

func (s *session) disconnect() {
	if s.connections == nil {
		return
	}
	// A server that has stopped answering must not keep the process from ending.
	closed := make(chan error, 1)
	go func() { closed <- diag.Guard(s.connections.Close) }()
	select {
	case err := <-closed:
		if err != nil {
			s.log.Debug("could not close a connection", "cause", err.Error())
		}
	case <-time.After(2 * time.Second):
	}
}

func (s *session) loadConfig(params map[string]string) (*config.Config, diag.List) {
	return config.Load(s.flags.Config, config.Options{Registry: s.app.Connectors, LookupEnv: s.lookupEnv, Params: params, Redactor: s.redactor})
}

// validate loads the config and builds its connections, with no I/O beyond its files.
func (s *session) validate(params map[string]string) error {
	cfg, problems := s.loadConfig(params)
	if cfg != nil {
		var unbuilt diag.List
		s.cfg = cfg
		s.connections, unbuilt = connect.Build(cfg, s.app.Connectors, s.workDir(), s.redactor)
		problems.Add(unbuilt...)
		for _, flow := range cfg.Flows {
			problems.Add(shape.Validate(flow)...)
		}
	}
	if err := s.check(problems); err != nil {
		return err
	}
	s.valid = true
	for _, c := range s.connections.All {
		s.log.Debug("connection", "name", c.Name, "type", c.Manifest.Type, "to", c.Description)
	}
	s.tuneCollector()
	return nil
}

// check returns diagnostics as an error if there is one among them, and otherwise prints them.
func (s *session) check(problems diag.List) error {
	if problems.HasErrors() {
		return problems
	}
	if s.draft != nil && s.run == "" {
		problems, _ = errors.AsType[diag.List](placeless(s.inFlagTerms(problems)))
	}
	s.warn(problems...)
	return nil
}

// tuneCollector lets the small heap of a typical run grow a few times between collections, and
// makes them frequent only as it nears the budget.
func (s *session) tuneCollector() {
	const runtimeAllowance, leastLimit = 12 << 20, 32 << 20
	if s.app.OwnsProcess && os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(200)
		debug.SetMemoryLimit(max(s.cfg.Runtime.MemoryBudget+runtimeAllowance, leastLimit))
	}
}

func (s *session) workDir() string {
	dir := s.flags.WorkDir
	if dir == "" {
		dir = filepath.Join(s.flags.Config, "..", defaultWorkDir)
		// A copy's config is inside its work directory.
		if parent := filepath.Dir(absolute(s.flags.Config)); strings.HasSuffix(parent, string(filepath.Separator)+filepath.Join(defaultWorkDir, copiesDir)) {
			dir = filepath.Dir(parent)
		}
	}
	return absolute(dir)
}

// runDir holds a run's reports and scratch files.
func (s *session) runDir(run string) string { return filepath.Join(s.workDir(), runsDir, run) }

func absolute(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// makeWorkDir makes the work directory, private to the user and ignored by git, and one inside it.
func (s *session) makeWorkDir(inside ...string) (string, error) {
	_, err := os.Stat(s.workDir())
	isNew := errors.Is(err, fs.ErrNotExist)
	dir := filepath.Join(s.workDir(), filepath.Join(inside...))
	// A directory that was there may hold the user's own files, which git should go on seeing.
	if err = os.MkdirAll(dir, 0o700); err == nil && (isNew || s.flags.WorkDir == "") {
		err = os.WriteFile(filepath.Join(s.workDir(), ".gitignore"), []byte("*\n"), 0o600)
	}
	if err != nil {
		return "", diag.List{notWritten("the work directory", err)[0].WithHelp("name another with --work-dir")}
	}
	return dir, nil
}

// pool shares out the process's resources. scratch is removed by the function returned.
func (s *session) pool(scratch string) (*work.Pool, func()) {
	return work.NewPool(s.cfg, s.connections, s.log, s.board, scratch), func() { _ = os.RemoveAll(scratch) }
}

// openRun validates the config and finds a run by a prefix of its id.
func (s *session) openRun(ctx context.Context, prefix string) (*journal.Journal, core.RunInfo, error) {
	if err := s.validate(nil); err != nil {
		return nil, core.RunInfo{}, err
	}
	info, err := journal.Find(ctx, s.connections.Store, prefix)
	if err != nil {
		return nil, info, s.connections.ExplainStore(err)
	}
	s.setRun(info.ID)
	j, err := journal.Open(ctx, s.connections.Store, info.ID)
	if err != nil {
		return nil, info, s.connections.ExplainStore(err)
	}
	return j, info, nil
}

func (s *session) setRun(id string) {
	s.run = id
	s.redactor.Protect(id, filepath.Join(defaultWorkDir, runsDir, id))
	if s.draft != nil {
		s.offerResume()
	}
}

// command spells a command line that uses this session's config and work directory.
func (s *session) command(words ...string) string {
	switch words[0] {
	case "resume", "retry":
		words = slices.Concat(words, s.endArgs, s.fleetArgs)
	case "plan", "run", "preview":
		words = append(words, s.planArgs...)
	}
	s.redactor.Protect(s.app.Name + " " + words[0]) // the password may be "ferry"
	words = append([]string{s.app.Name}, words...)
	if s.flags.Config != defaultConfig {
		words = append(words, "-c", s.flags.Config)
	}
	if s.flags.WorkDir != "" {
		words = append(words, "--work-dir", s.flags.WorkDir)
	}
	for i, word := range words {
		words[i] = shellQuote(word)
	}
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
