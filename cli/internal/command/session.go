package command

import (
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

	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/metrics"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
)

const (
	defaultConfig  = "./ferry"
	defaultWorkDir = ".ferry"
	// copiesDir, in the work directory, has a config for each copy.
	copiesDir = "copies"
)

// session is what one command has opened so far.
type session struct {
	console
	engine.Engine
	app   App
	flags globals

	// fleetArgs are the flags that name the scheduler, if any do.
	fleetArgs []string
	// planArgs and endArgs are the flags that a suggested plan, or resume, must repeat to mean the same.
	planArgs, endArgs []string
	// valid is set once the config has passed validation.
	valid bool
	// run is the id of the run at hand, once there is one, and next what to type if the command fails.
	run, next string
	// draft is the config that this command has generated, if it has.
	draft *draft
	// metrics is set under --metrics.
	metrics *metrics.Server
}

func newSession(app App, flags globals, stdout, stderr io.Writer) *session {
	s := &session{console: newConsole(flags, stdout, stderr), app: app, flags: flags}
	s.Settings = engine.Settings{
		Binary: app.Name, Version: app.Version, Connectors: app.Connectors, LookupEnv: os.LookupEnv, Redactor: s.redactor, Log: s.log, Observer: s,
		Progress: progress.New(s.log, progress.Options{Screen: s.screen, Fields: s.json, Redactor: s.redactor}),
	}
	s.useDirs()
	s.hideURLs(flags.Config, flags.WorkDir)
	return s
}

// useDirs tells the engine where the flags put the config and the work directory.
func (s *session) useDirs() {
	s.ConfigDir, s.WorkDir = s.flags.Config, engine.WorkDir{Path: s.workDir(), Chosen: s.flags.WorkDir != ""}
}

// hideURLs masks the whole of each word that may hold a password. It is for a URL that was given where none
// belongs, such as to --config, and that an error would quote back.
func (s *session) hideURLs(words ...string) {
	for _, word := range words {
		if _, rest, isURL := strings.Cut(word, "://"); isURL && strings.Contains(rest, "@") || strings.Contains(word, "password=") {
			s.redactor.Add(word, strings.TrimLeft(rest, "/"))
		}
	}
}

// hidePasswords masks the password of any connection string on the command line. One that is typed in
// the wrong place, such as that of a run's id, would otherwise be quoted back.
func (s *session) hidePasswords(args []string) {
	for _, arg := range args {
		if strings.Contains(arg, "://") || strings.Contains(arg, "password=") {
			s.redactor.AddPasswordsIn(arg)
		}
	}
}

func (s *session) close() {
	if s.metrics != nil {
		s.metrics.Close()
	}
	s.Progress.Close()
	if s.Fleet != nil {
		s.Fleet.Close()
	}
	s.Engine.Close()
}

// validate loads the config and builds its connections.
func (s *session) validate(overrides engine.Overrides) error {
	if err := s.Open(overrides); err != nil {
		if _, missing := os.Stat(s.flags.Config); errors.Is(missing, fs.ErrNotExist) {
			s.next = s.withoutConfig()
		}
		return err
	}
	s.valid = true
	s.tuneCollector()
	return nil
}

// withoutConfig is what to type when there is no config directory. After a `copy` the user most likely means that copy, whose
// config is in the work directory.
func (s *session) withoutConfig() string {
	copies, _ := os.ReadDir(filepath.Join(s.WorkDir.Path, copiesDir))
	var newest time.Time
	command := "init"
	for _, entry := range copies {
		if info, err := entry.Info(); err == nil && info.IsDir() && info.ModTime().After(newest) {
			command, newest, s.flags.Config = "status", info.ModTime(), shortPath(filepath.Join(s.WorkDir.Path, copiesDir, entry.Name()))
		}
	}
	return s.Spell(command)
}

// tuneCollector lets the small heap of a typical run grow a few times between collections, and
// makes them frequent only as it nears the budget.
func (s *session) tuneCollector() {
	const runtimeAllowance, leastLimit = 12 << 20, 32 << 20
	if s.mayTuneCollector() {
		debug.SetGCPercent(s.heapGrowth(200))
		debug.SetMemoryLimit(max(s.Config.Runtime.MemoryBudget+runtimeAllowance, leastLimit))
	}
}

// HoldsMore has the collector run more often. Such work mostly waits for the servers.
func (s *session) HoldsMore() {
	if s.mayTuneCollector() {
		debug.SetGCPercent(s.heapGrowth(75))
	}
}

// heapGrowth is the percentage by which the heap may grow between collections. The plan of very many flows is
// most of the heap and makes no garbage, so it gets no room of its own.
func (s *session) heapGrowth(usual int) int {
	const fewFlows, least = 300, 25
	return max(usual*fewFlows/max(len(s.Config.Flows), fewFlows), least)
}

func (s *session) mayTuneCollector() bool {
	return s.app.OwnsProcess && os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == ""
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

func absolute(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// Spell writes out a command line that uses this session's config and work directory.
func (s *session) Spell(words ...string) string {
	switch words[0] {
	case "resume", "retry":
		words = slices.Concat(words, s.endArgs, s.fleetArgs)
	case "plan", "run", "preview":
		if i := slices.Index(s.planArgs, "--mode"); i >= 0 && slices.Contains(words, "--mode") {
			s.planArgs = slices.Delete(s.planArgs, i, i+2)
		}
		if slices.Contains(s.planArgs, "--follow") {
			words = slices.DeleteFunc(slices.Clone(words), func(word string) bool { return word == "--follow" })
		}
		if words[0] == "run" {
			words = append(words, s.endArgs...)
		}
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

// Flags returns the flags that make a command use this session's config and work directory, from any directory.
func (s *session) Flags() string {
	flags := " -c " + shellQuote(absolute(s.flags.Config))
	if s.flags.WorkDir != "" {
		flags += " --work-dir " + shellQuote(s.WorkDir.Path)
	}
	return flags
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
