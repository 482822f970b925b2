package diag

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// PrinterOptions choose a [Printer]'s form.
type PrinterOptions struct {
	// JSON prints one object a line.
	JSON  bool
	Color bool
	// Verbose shows as many diagnostics as JSON does.
	Verbose bool
	// Redactor must be the one that loaded the config, since it knows what not to quote from it.
	Redactor *Redactor
}

// Printer writes diagnostics, redacted. It is safe for concurrent use.
type Printer struct {
	mu      sync.Mutex
	w       io.Writer
	options PrinterOptions
}

// NewPrinter returns a printer that writes to w.
func NewPrinter(w io.Writer, options PrinterOptions) *Printer {
	return &Printer{w: w, options: options}
}

// These bound what one list prints.
const (
	mostShown        = 200
	mostShownVerbose = 10_000
	mostTextBytes    = 8 << 10
	// A longer help is printed once for a series of diagnostics that share it.
	longestRepeatedHelp = 60
)

// shorten keeps errors in preference to warnings, and always the last diagnostic, which may say what to do next.
func shorten(list List, most int) (kept List) {
	if len(list) <= most {
		return list
	}
	list, last := list[:len(list)-1], list[len(list)-1]
	total := map[Severity]int{}
	for _, d := range list {
		total[d.Severity]++
	}
	room := map[Severity]int{Error: most, Warning: most - total[Error]}
	for _, d := range list {
		if room[d.Severity]--; room[d.Severity] >= 0 {
			kept = append(kept, d)
			total[d.Severity]--
		}
	}
	if len(kept) < len(list) {
		kept.Add(New(Omitted, Position{}, "%d more errors and %d more warnings are not shown", total[Error], total[Warning]))
	}
	return append(kept, last)
}

func cut(text string) string {
	if len(text) <= mostTextBytes {
		return text
	}
	return strings.ToValidUTF8(text[:mostTextBytes], "") + "…"
}

// Print writes each diagnostic in one write. Errors of writing are dropped: there is nowhere left to report them.
func (p *Printer) Print(list List) {
	p.mu.Lock()
	defer p.mu.Unlock()
	quoter := quoter{redactor: p.options.Redactor, sources: map[string]*Source{}}
	most := mostShown
	if p.options.JSON || p.options.Verbose {
		most = mostShownVerbose
	}
	var last Diagnostic
	for _, d := range shorten(list, most) {
		at := d.Position
		repeats := d.Code == last.Code && d.Help == last.Help && len(d.Help) > longestRepeatedHelp
		if last = d; repeats && !p.options.JSON && !p.options.Verbose {
			d.Help = "as above"
		}
		for _, text := range []*string{&d.Message, &d.Help, &d.File, &d.Path} {
			*text = cut(p.options.Redactor.Message(*text))
		}
		if p.options.JSON {
			line, _ := JSONLine(d) // it holds only strings and integers
			_, _ = p.w.Write(line)
		} else {
			_, _ = io.WriteString(p.w, p.text(d, quoter.quote(at)))
		}
	}
}

// urlPassword matches a URL up to its host, with the password as its first group. It runs to the
// last @, so that it finds all of a password that should have been encoded and was not.
var urlPassword = regexp.MustCompile("://[^:/\\s`]*:(\\S+)@")

// Message is [Redactor.String] for the text of a diagnostic. It also masks the password of any URL.
func (r *Redactor) Message(s string) string { return masked(s, sensitive(r, s)) }

// sensitive marks the known secrets in s, and the password of any URL, which may have been put
// where no secret is expected.
func sensitive(r *Redactor, s string) []bool {
	hidden := r.hidden(s)
	for _, match := range urlPassword.FindAllStringSubmatchIndex(s, -1) {
		hidden = hide(hidden, len(s), match[2], match[3])
	}
	return hidden
}

// Select Graphic Rendition parameters.
const (
	bold   = "1"
	red    = "1;31"
	yellow = "1;33"
	blue   = "1;34"
)

func (p *Printer) paint(color, s string) string {
	if !p.options.Color {
		return s
	}
	return "\x1b[" + color + "m" + s + "\x1b[0m"
}

func (p *Printer) text(d Diagnostic, quoted *quotation) string {
	color := red
	if d.Severity == Warning {
		color = yellow
	}
	number := fmt.Sprintf("%2d", d.Line)
	gutter := strings.Repeat(" ", len(number))
	var out strings.Builder
	out.WriteString(p.paint(color, fmt.Sprintf("%s[%s]", d.Severity, d.Code)) + p.paint(bold, ": "+indented(d.Message, "  ")) + "\n")
	if d.File != "" {
		place := Printable(d.File)
		for _, n := range []int{d.Line, d.Column} {
			if n > 0 && d.Line > 0 {
				place += ":" + strconv.Itoa(n)
			}
		}
		out.WriteString(gutter + p.paint(blue, "-->") + " " + place + "\n")
	}
	switch {
	case quoted != nil:
		bar := p.paint(blue, gutter+" |")
		carets := strings.TrimSpace(strings.Repeat("^", quoted.carets) + " " + indented(d.Help, gutter+"   "))
		fmt.Fprintf(&out, "%s\n%s %s\n", bar, p.paint(blue, number+" |"), quoted.text)
		fmt.Fprintf(&out, "%s %s%s\n", bar, strings.Repeat(" ", quoted.indent), p.paint(color, carets))
	case d.Help != "":
		out.WriteString("  " + p.paint(blue, "help:") + " " + indented(d.Help, "        ") + "\n")
	}
	if d.File != "" {
		out.WriteString("\n")
	}
	return out.String()
}

// indented escapes s and indents all its lines but the first, so that none can look like the start of another
// diagnostic.
func indented(s, indent string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Printable(strings.TrimLeft(line, "\t"))
	}
	return strings.Join(lines, "\n"+indent)
}
