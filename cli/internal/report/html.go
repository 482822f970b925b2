package report

import (
	"bytes"
	_ "embed" // for the page
	"html/template"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
)

//go:embed report.html
var pageTemplate string

// page is what the template gets. It passes users' text through `text` or `label`.
type page struct {
	*Report
	// Tone is "good", "bad" or "open".
	Tone       string
	Accounting [][]string
	// These tables have their headings.
	Endpoints, Synced, Differences, Warned [][]string
	Faults, Passes                         []journal.Check
	Graph                                  graph
	Timeline                               timeline
	Lag                                    *lagChart
	Noted                                  []Flow
}

func (r *Report) html(redactor *diag.Redactor) ([]byte, error) {
	// Redacting comes first, since escaping or cutting a secret would disguise it.
	text := func(s string) string { return diag.Printable(redactor.String(s)) }
	parsed, err := template.New("report").Funcs(template.FuncMap{
		"text":     text,
		"label":    func(width int, s string) string { return runewidth.Truncate(text(s), width, "…") },
		"comma":    humanize.Comma,
		"plural":   func(n int, noun string) string { return Plural(int64(n), noun) },
		"time":     func(t time.Time) string { return t.UTC().Format(time.DateTime + " UTC") },
		"join":     strings.Join,
		"place":    record.Place,
		"seconds":  seconds,
		"explain":  Explain,
		"strategy": strategyText,
		"unread":   func(all []plan.Unread) [][]string { return unreadRows(all, math.MaxInt) },
	}).Parse(pageTemplate)
	if err != nil {
		return nil, err
	}
	p := page{Report: r, Tone: r.tone(), Accounting: r.accounting(r.ranked(), ""), Graph: r.graph(), Timeline: r.timeline(), Lag: r.lagChart()}
	p.Endpoints, p.Synced, p.Differences, p.Warned = r.endpoints(), syncing(r.ranked()), r.differences(), r.warnings()
	p.Noted = slices.DeleteFunc(slices.Clone(r.Flows), func(flow Flow) bool { return len(flow.Notes) == 0 })
	if r.Verification != nil {
		passed := func(check journal.Check) bool { return check.Outcome == journal.Passed }
		p.Faults = slices.DeleteFunc(slices.Clone(r.Verification.Checks), passed)
		p.Passes = slices.DeleteFunc(slices.Clone(r.Verification.Checks), func(check journal.Check) bool { return !passed(check) })
	}
	var out bytes.Buffer
	err = parsed.Execute(&out, p)
	return out.Bytes(), err
}

func (r *Report) tone() string {
	switch r.Status {
	case journal.Verified:
		return "good"
	case journal.Failed, journal.Mismatched, Killed:
		return "bad"
	default:
		return "open"
	}
}
