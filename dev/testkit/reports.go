package testkit

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Report is the part of report.json that most tests look at.
type Report struct {
	Status                            string
	Verified                          bool
	Read, Written, Filtered, Rejected int
	Accepted                          []string `json:"accepted_changes"`
	Flows                             []struct {
		Name, Strategy string
		Partitions     []struct {
			Status   string
			Attempts []struct{}
		}
	}
	Verification struct {
		Checks []struct {
			Findings []struct {
				Kind string
				Keys []string
			}
		}
	}
}

// Findings lists the keys that verification named, each as "kind key", sorted.
func (r Report) Findings() (named []string) {
	for _, check := range r.Verification.Checks {
		for _, finding := range check.Findings {
			for _, key := range finding.Keys {
				named = append(named, finding.Kind+" "+key)
			}
		}
	}
	slices.Sort(named)
	return named
}

// RunFile returns a file that a run left in the work directory.
func (p *Project) RunFile(run, name string) string {
	p.t.Helper()
	text, err := os.ReadFile(filepath.Join(p.Dir, ".ferry", "runs", run, name))
	check(p.t, err)
	return string(text)
}

// Report reads a run's report.json.
func (p *Project) Report(run string) (report Report) {
	p.t.Helper()
	check(p.t, json.Unmarshal([]byte(p.RunFile(run, "report.json")), &report))
	return report
}

// JSONLines runs a command that must succeed with `--format json`, and decodes each line that it prints.
func JSONLines[T any](p *Project, args ...string) (lines []T) {
	p.t.Helper()
	for text := range strings.Lines(p.Run(append(args, "--format", "json")...).WantExit(0).Stdout) {
		var line T
		check(p.t, json.Unmarshal([]byte(text), &line))
		lines = append(lines, line)
	}
	return lines
}

// DeadLetterKeys lists the keys of a run's dead letters, as JSON, sorted as text.
func (p *Project) DeadLetterKeys(run string) (keys []string) {
	p.t.Helper()
	for _, letter := range JSONLines[struct{ Key json.RawMessage }](p, "dead-letters", run) {
		keys = append(keys, string(letter.Key))
	}
	slices.Sort(keys)
	return keys
}

// PID is the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }
