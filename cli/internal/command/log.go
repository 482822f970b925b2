package command

import (
	"time"

	"github.com/charmbracelet/log"
	"github.com/muesli/termenv"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// newLogger returns a logger whose lines are redacted and safe for a terminal, whatever a caller puts in them.
func newLogger(c *console, color bool) *log.Logger {
	options := log.Options{Formatter: log.JSONFormatter}
	switch {
	case c.verbose:
		options.Level = log.DebugLevel
	case c.quiet:
		options.Level = log.ErrorLevel
	}
	if c.json {
		options.ReportTimestamp, options.TimeFormat = true, time.RFC3339
		return log.NewWithOptions(redactingWriter{c, c.stderr}, options)
	}
	text := log.NewWithOptions(c.stderr, log.Options{ReportTimestamp: true, TimeFormat: time.TimeOnly, Level: options.Level})
	if color {
		text.SetColorProfile(termenv.ANSI)
	}
	return log.NewWithOptions(textLog{c.redactor, text}, options)
}

// textLog takes each entry of the log as a line of JSON, and prints it as text. It has to clean an entry
// before that is formatted. Afterwards, a control character in a message looks like the logger's own
// colours, and a secret of several lines is broken up by indentation.
type textLog struct {
	redactor *diag.Redactor
	text     *log.Logger
}

func (t textLog) Write(entry []byte) (int, error) {
	var level log.Level
	var message string
	var pairs []any
	for key, value := range core.JSON(entry).Members() {
		if value.Kind() == core.JSONString {
			value, _ = value.Unquote(nil)
		}
		switch name, _ := key.Unquote(nil); string(name) {
		case log.LevelKey:
			level, _ = log.ParseLevel(string(value)) // the logger has just written it
		case log.MessageKey:
			message = diag.Printable(t.redactor.String(string(value)))
		default:
			pairs = append(pairs, string(name), t.redactor.String(string(value)))
		}
	}
	t.text.Log(level, message, pairs...)
	return len(entry), nil
}
