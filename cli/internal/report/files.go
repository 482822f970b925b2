package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// WriteFiles leaves the report in dir, in each of its forms.
func (r *Report) WriteFiles(dir string, redactor *diag.Redactor) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	encoded = append(redactor.JSON(encoded), '\n')
	page, err := r.html(redactor)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(
		replaceFile(filepath.Join(dir, "report.json"), encoded),
		replaceFile(filepath.Join(dir, "report.md"), []byte(r.markdown(redactor))),
		replaceFile(filepath.Join(dir, "report.html"), page),
	)
}

// replaceFile never leaves half a file.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// markup matches what could make users' text anything but text in Markdown.
var markup = regexp.MustCompile("[\\\\`*\\[\\]<>|&~!#]|\\b_|_\\b")

// escape makes users' text stay text. It redacts first, since escaping could disguise a secret.
func escape(redactor *diag.Redactor, text string) string {
	return markup.ReplaceAllString(diag.Printable(redactor.String(text)), `\$0`)
}

func (r *Report) markdown(redactor *diag.Redactor) string {
	plain := func(text string) string { return escape(redactor, text) }
	var b strings.Builder
	fmt.Fprintf(&b, "# %s: run %s\n\n**%s**\n\n", plain(r.Name), r.Run, plain(r.Verdict()))
	if r.Verified && len(r.Exceptions) > 0 {
		fmt.Fprintf(&b, "%s.\n\n", plain(r.Totals()))
	}
	if r.Failure != "" {
		fmt.Fprintf(&b, "%s\n\n", plain(r.Failure))
	}
	fmt.Fprintf(&b, "Started %s with ferry %s and config %s.\n", r.Started.Format(time.RFC3339), plain(r.Engine), r.ConfigHash)
	if notes := r.Notes(); len(notes) > 0 {
		b.WriteString("\n")
		for _, note := range notes {
			fmt.Fprintf(&b, "- %s\n", plain(note))
		}
	}
	section(&b, redactor, "Source and target", r.endpoints())
	section(&b, redactor, "Warnings", r.warnings())
	section(&b, redactor, "Records", r.accounting(r.Flows, ""))
	section(&b, redactor, "Rows synced", syncing(r.Flows))

	flows := [][]string{{"flow", "from", "sink", "mode", "strategy"}}
	for _, flow := range r.Flows {
		flows = append(flows, []string{flow.Name, strings.Join(flow.From, ", "), flow.Sink, string(flow.Mode), strategyText(flow.Strategy, flow.Fallback)})
	}
	section(&b, redactor, "Flows", flows)
	section(&b, redactor, "Fields that no flow reads", unreadRows(r.Unread, math.MaxInt))

	if r.Verification != nil {
		checks := [][]string{{"flow", "check", "outcome", "detail"}}
		for _, check := range r.Verification.Checks {
			checks = append(checks, []string{check.Flow, check.Name, string(check.Outcome), Explain(check, 100)})
		}
		section(&b, redactor, "Verification", checks)
		section(&b, redactor, "Columns that differ", r.differences())
	}

	letters := [][]string{{"flow", "records", "cause", "first keys"}}
	for _, group := range r.DeadLetters {
		letters = append(letters, []string{group.Flow, humanize.Comma(group.Count), group.Describe(), strings.Join(group.Keys, ", ")})
	}
	section(&b, redactor, "Dead letters", letters)

	notes := [][]string{{"flow", "note"}}
	for _, flow := range r.Flows {
		for _, note := range flow.Notes {
			notes = append(notes, []string{flow.Name, note})
		}
	}
	section(&b, redactor, "Notes from the plan", notes)
	return b.String()
}

// section writes a table under a heading, if it has more than its own heading row.
func section(b *strings.Builder, redactor *diag.Redactor, title string, rows [][]string) {
	if len(rows) < 2 {
		return
	}
	fmt.Fprintf(b, "\n## %s\n\n", title)
	for i, cells := range rows {
		for _, cell := range cells {
			b.WriteString("| " + escape(redactor, cell) + " ")
		}
		b.WriteString("|\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(cells)) + "|\n")
		}
	}
}
