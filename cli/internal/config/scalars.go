package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/core"
)

// scalar is a type that reads itself from a scalar's text, whatever type YAML would give it.
// Its error completes a sentence about the field.
type scalar interface {
	read(text string) error
	schema() schema
}

// origin is embedded by a type that needs to know where it was written. Its node is nil if it was not.
type origin struct{ node *node }

func (o *origin) setOrigin(n *node) { o.node = n }

// word is a name.
type word struct {
	origin
	text string
}

func (w *word) read(text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return errors.New("must not be empty")
	case len(text) > maxNameBytes:
		return fmt.Errorf("must be at most %d bytes long", maxNameBytes)
	}
	w.text = text
	return nil
}

func (*word) schema() schema { return schema{"type": "string", "minLength": 1} }

// fieldName is a word that may be blank, as the name of a document's field may.
type fieldName struct{ word }

func (f *fieldName) read(text string) error {
	if len(text) > maxNameBytes {
		return f.word.read(text)
	}
	f.text = text
	return nil
}

func (*fieldName) schema() schema { return schema{"type": "string"} }

func (w word) name() Name {
	if w.node == nil || w.text == "" {
		return Name{Value: w.text}
	}
	return Name{Value: w.text, At: w.node.at()}
}

func names(words []word) []Name {
	var out []Name
	for _, w := range words {
		if w.text != "" {
			out = append(out, w.name())
		}
	}
	return out
}

type freeText string

func (t *freeText) read(text string) error { *t = freeText(text); return nil }
func (*freeText) schema() schema           { return schema{"type": "string"} }

// expression is the one scalar for which null is a value.
type expression struct {
	origin
	text string
}

func (e *expression) read(text string) error {
	if e.text = strings.TrimRightFunc(text, unicode.IsSpace); e.text != "" {
		return nil
	}
	if e.node.parent.inBrackets() {
		return errors.New("has no expression; between brackets, an expression with a comma must be in quotes")
	}
	return errors.New("has no expression; write one, or leave the line out")
}

func (*expression) schema() schema {
	return schema{"type": []any{"string", "number", "boolean", "null"}}
}

func (e expression) expr() *Expr {
	if e.text == "" {
		return nil
	}
	expr := &Expr{Text: e.text, Locate: e.node.locator(e.text)}
	if e.node.null() && e.text == "~" {
		expr.Text = "null"
	}
	return expr
}

var (
	wholeNumber = regexp.MustCompile(`^[+-]?[0-9]+(_[0-9]+)*$`)
	// exactNumber is a number that nobody would mean as text: it has no plus sign or leading zero.
	exactNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$`)
)

// parseWhole reads base ten, also after a leading zero.
func parseWhole(text string, least, most int64) (int64, error) {
	if !wholeNumber.MatchString(text) {
		return 0, errors.New("must be a whole number")
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	switch {
	case least == most && n != least:
		return 0, fmt.Errorf("must be %d", least)
	case n < least:
		return 0, fmt.Errorf("must be at least %d", least)
	case n > most || err != nil:
		return 0, fmt.Errorf("must be at most %d", most)
	}
	return n, nil
}

func parseBool(text string) (value, ok bool) {
	value = strings.EqualFold(text, "true")
	return value, value || strings.EqualFold(text, "false")
}

// count is a cap.
type count struct {
	origin
	value int
}

func (c *count) read(text string) error {
	n, err := parseWhole(text, 1, math.MaxInt32)
	c.value = int(n)
	return err
}

func (*count) schema() schema { return schema{"type": "integer", "minimum": 1} }

const maxWorkers = 4096

// workerCount is 0 for auto.
type workerCount int

func (w *workerCount) read(text string) error {
	if text == "auto" {
		*w = 0
		return nil
	}
	n, err := parseWhole(text, 1, maxWorkers)
	if err != nil {
		return fmt.Errorf("must be `auto` or a number from 1 to %d", maxWorkers)
	}
	*w = workerCount(n)
	return nil
}

func (*workerCount) schema() schema {
	return schema{"anyOf": []any{schema{"type": "string", "enum": []any{"auto"}}, schema{"type": "integer", "minimum": 1, "maximum": maxWorkers}}}
}

type byteSize int64

const (
	sizePattern = `^[0-9]+(\.[0-9]+)? ?([KMGTkmgt][Ii]?)?[Bb]?$`
	leastBudget = 64 << 10
)

var sizeText = regexp.MustCompile(sizePattern)

func (b *byteSize) read(text string) error {
	n, err := humanize.ParseBytes(text)
	switch {
	case err != nil || n > math.MaxInt64 || !sizeText.MatchString(text):
		return errors.New("must be a size, such as 256MiB or 1.5GB")
	case n < leastBudget:
		return errors.New("must be at least 64KiB; a number with no unit counts bytes")
	}
	*b = byteSize(n)
	return nil
}

func (*byteSize) schema() schema {
	return schema{"type": []any{"string", "integer"}, "pattern": sizePattern, "minimum": leastBudget}
}

type leaseTime time.Duration

func (l *leaseTime) read(text string) error {
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second {
		return errors.New("must be a duration of at least 1s, such as 15s or 2m")
	}
	*l = leaseTime(d)
	return nil
}

func (*leaseTime) schema() schema {
	return schema{"type": "string", "pattern": `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`}
}

// paramValue is the one scalar whose type follows from how it is written.
type paramValue struct {
	origin
	kind core.Kind
	text string
}

func (p *paramValue) read(text string) error { //nolint:unparam // it implements scalar
	p.kind, p.text = core.KindText, text
	if !p.node.plain() {
		return nil
	}
	for _, kind := range []core.Kind{core.KindBool, core.KindInt64, core.KindNumeric} {
		if value, ok := paramAs(kind, text); ok && (kind == core.KindBool || exactNumber.MatchString(text)) {
			p.kind, p.text = kind, value
			break
		}
	}
	return nil
}

func (*paramValue) schema() schema { return schema{"type": []any{"string", "number", "boolean"}} }
