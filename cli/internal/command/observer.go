package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// shortPath makes a path relative to the current directory, if it is inside it.
func shortPath(path string) string {
	if here, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return path
}

// Warn prints warnings, in the terms of the flags if the config was generated from them.
func (s *session) Warn(warnings diag.List) {
	if s.draft != nil && s.run == "" {
		warnings, _ = errors.AsType[diag.List](placeless(s.inFlagTerms(warnings)))
	}
	s.warn(warnings...)
}

// Chose notes the run that the command is about.
func (s *session) Chose(run string) {
	if s.run == run {
		return
	}
	s.run = run
	s.redactor.Protect(run, filepath.Join(defaultWorkDir, engine.RunsDir, run))
	if s.metrics != nil {
		s.metrics.Watch(run, s.Connections)
	}
	if s.draft != nil {
		s.keepOneConfig()
		s.offerResume()
	}
}

// Began prints the run's id, before all else.
func (s *session) Began() error {
	started := struct {
		Run string `json:"run"`
	}{s.run}
	return s.result("run", started, func(w io.Writer) { _, _ = fmt.Fprintln(w, "run", s.run) })
}

// Report prints a run's summary.
func (s *session) Report(r *report.Report, dir string) error {
	return s.result("report", r, func(w io.Writer) {
		_, _ = fmt.Fprintln(w)
		page := ""
		if dir != "" {
			page = shortPath(filepath.Join(dir, "report.html"))
		}
		r.WriteEnding(w, page)
	})
}
