package command

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/charmbracelet/log"
	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
)

// console does all of the process's printing. Results go to stdout, and all else to stderr. Everything but exported
// data is redacted.
type console struct {
	stdout, stderr       io.Writer
	json, quiet, verbose bool
	redactor             *diag.Redactor
	printer              *diag.Printer
	log                  *log.Logger
	// screen shows the progress bars, and is nil if there are none. terminal means that stdout is a terminal.
	screen   *progress.Screen
	terminal bool
}

func newConsole(flags globals, stdout, stderr io.Writer) console {
	color := flags.Color == "always" || flags.Color == "auto" && os.Getenv("NO_COLOR") == "" && isTerminal(stderr)
	c := console{stdout: stdout, stderr: &lockedWriter{w: stderr}, json: flags.Format == "json", quiet: flags.Quiet, verbose: flags.Verbose, redactor: &diag.Redactor{}}
	c.terminal = isTerminal(stdout)
	if isTerminal(stderr) && !c.json && !c.quiet && os.Getenv("TERM") != "dumb" {
		c.screen = progress.NewScreen(stderr)
		c.stdout, c.stderr = c.screen.Above(c.stdout), c.screen.Above(c.stderr)
	}
	c.printer = diag.NewPrinter(c.stderr, diag.PrinterOptions{JSON: c.json, Color: color && !c.json, Verbose: c.verbose, Redactor: c.redactor})

	c.log = newLogger(&c, color)
	return c
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.w.Write(p)
}

// redactingWriter redacts what it writes. Each write must be whole lines, so that no secret is split between two.
type redactingWriter struct {
	*console
	to io.Writer
}

func (r redactingWriter) Write(lines []byte) (int, error) {
	var err error
	if r.json {
		_, err = r.to.Write(diag.PrintableJSON(r.redactor.JSON(lines)))
	} else {
		_, err = io.WriteString(r.to, r.redactor.String(string(lines)))
	}
	return len(lines), err
}

// result prints a result. With --format json that is one line, with "event" and then value's fields. Otherwise text
// writes it.
func (c *console) result(event string, value any, text func(io.Writer)) error {
	return c.emit(c.stdout, event, value, text)
}

// notice is result for what belongs on stderr.
func (c *console) notice(event string, value any, format string, args ...any) {
	_ = c.emit(c.stderr, event, value, func(w io.Writer) { _, _ = fmt.Fprintf(w, format+"\n", args...) })
}

func (c *console) emit(to io.Writer, event string, value any, text func(io.Writer)) error {
	var out bytes.Buffer
	if c.json {
		fields, err := diag.JSONLine(value)
		if err != nil {
			return err
		}
		fmt.Fprintf(&out, `{"event":%q,%s`, event, fields[1:])
	} else {
		text(&out)
	}
	if _, err := (redactingWriter{c, to}).Write(out.Bytes()); err != nil {
		return diag.NotWritten("the output", err)
	}
	return nil
}

// export prints a value as a JSON line, whatever the format.
func (c *console) export(value any) error {
	line, err := diag.JSONLine(value)
	if err != nil {
		return err
	}
	return c.writeData(c.redactor.JSON(line))
}

// exportData is export without redaction. It is for the user's own data, which a password such as "admin" would
// garble.
func (c *console) exportData(value any) error {
	line, err := diag.JSONLine(value)
	if err != nil {
		return err
	}
	return c.writeData(line)
}

func (c *console) writeData(data []byte) error {
	if _, err := c.stdout.Write(data); err != nil {
		return diag.NotWritten("the output", err)
	}
	return nil
}

// warn prints warnings, unless asked to be quiet.
func (c *console) warn(warnings ...diag.Diagnostic) {
	if !c.quiet {
		c.print(warnings)
	}
}

// print prints diagnostics. If a plan gives the same advice about many tables, text output has only the first few.
func (c *console) print(problems diag.List) {
	const mostAlike = 10
	alike, omitted := map[[2]string]int{}, int64(0)
	c.printer.Print(slices.DeleteFunc(slices.Clone(problems), func(d diag.Diagnostic) bool {
		if c.json || c.verbose || d.Help == "" || d.Code[1:3] != "04" {
			return false
		}
		kind := [2]string{string(d.Code), d.Help}
		if alike[kind]++; alike[kind] > mostAlike {
			omitted++
		}
		return alike[kind] > mostAlike
	}))
	if omitted > 0 {
		c.notice("", nil, "… and %s more like these, which -v shows", humanize.Comma(omitted))
	}
}

// fail prints a failure, ending with the command to type next. In JSON that is part of the last help.
// first, if given, is what to do before that.
func (c *console) fail(problems diag.List, first, next string) {
	if !c.json {
		c.print(problems)
		if first != "" {
			c.notice("", nil, "first: %s", first)
		}
		c.notice("", nil, "next: %s", diag.Printable(next))
		return
	}
	problems = slices.Clone(problems)
	last := &problems[len(problems)-1]
	if first != "" {
		last.Help += "; first: " + first
	}
	last.Help = strings.TrimPrefix(last.Help+"; next: "+next, "; ")
	c.printer.Print(problems)
}
