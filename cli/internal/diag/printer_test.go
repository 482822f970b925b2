package diag_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func printed(options diag.PrinterOptions, list ...diag.Diagnostic) string {
	var out strings.Builder
	diag.NewPrinter(&out, options).Print(list)
	return out.String()
}

func TestQuotedLine(t *testing.T) {
	long := strings.Repeat("x", 500)
	for _, c := range []struct {
		name, source        string
		line, column, width int
		quoted, carets      string
	}{
		{"BOM", "\ufeffa: bad\n", 1, 4, 3, "a: bad", "   ^^^"},
		{"CRLF", "a\r\nb: bad\r\n", 2, 4, 3, "b: bad", "   ^^^"},
		{"tab", "a:\tbad", 1, 4, 3, "a:    bad", "      ^^^"},
		{"wide", "世界e\u0301: 名前 x", 1, 7, 2, "世界e\u0301: 名前 x", "       ^^^^"},
		{"control", "\x1b[1m bad", 1, 6, 3, `\x1b[1m bad`, "        ^^^"},
		{"past the end", "a: b", 1, 9, 0, "a: b", "    ^"},
		{"long", long + "bad" + long, 1, 501, 3, "…" + long[:40] + "bad" + long[:67] + "…", strings.Repeat(" ", 41) + "^^^"},
		{"after a secret", "a: hunter%32 bad", 1, 14, 3, "a: *** bad", "       ^^^"},
		{"cut inside a secret", long + "hunter2" + long[:37] + "bad" + long, 1, 545, 3, "…xx***" + long[:37] + "bad" + long[:67] + "…", strings.Repeat(" ", 43) + "^^^"},
		{"URL", "a: x://u:p@ss@h bad", 1, 17, 3, "a: x://u:***@h bad", "               ^^^"},
		{"concealed", "\n\na: unknown # rest", 3, 14, 4, "a: ***", "   ^^^"},
	} {
		t.Run(c.name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "a.yaml")
			if err := os.WriteFile(file, []byte(c.source), 0o600); err != nil {
				t.Fatal(err)
			}
			r := redactorOf("hunter2")
			r.Conceal(diag.Position{File: file, Line: 3, Column: 4})
			at := diag.Position{File: file, Line: c.line, Column: c.column, Width: c.width}
			lines := strings.Split(printed(diag.PrinterOptions{Redactor: r}, diag.New("F0101", at, "wrong").WithHelp("mend it")), "\n")
			if lines[3][5:] != c.quoted || lines[4] != "   | "+c.carets+" mend it" {
				t.Errorf("got\n%s", strings.Join(lines, "\n"))
			}
		})
	}
}

func TestForms(t *testing.T) {
	r := redactorOf("hunter2", "error")
	unplaced := diag.New("F0501", diag.Position{}, "bad hunter2\nerror[F0101]: \x1b[2J").WithHelp("try <this>")
	gone := diag.New("W0301", diag.Position{File: "gone.yaml", Line: 120, Column: 3, Path: "a.b", Width: 2}, "odd")
	for _, c := range [][2]string{
		{printed(diag.PrinterOptions{Redactor: r}, unplaced, gone), "error[F0501]: bad ***\n  ***[F0101]: \\x1b[2J\n  help: try <this>\nwarning[W0301]: odd\n   --> gone.yaml:120:3\n\n"},
		{printed(diag.PrinterOptions{Color: true}, diag.New("F0101", diag.Position{}, "x")), "\x1b[1;31merror[F0101]\x1b[0m\x1b[1m: x\x1b[0m\n"},
		{
			printed(diag.PrinterOptions{JSON: true, Color: true, Redactor: r}, unplaced, gone),
			`{"severity":"error","code":"F0501","message":"bad ***\n***[F0101]: \u001b[2J","file":"","line":0,"column":0,"path":"","help":"try <this>"}` + "\n" +
				`{"severity":"warning","code":"W0301","message":"odd","file":"gone.yaml","line":120,"column":3,"path":"a.b","help":""}` + "\n",
		},
	} {
		if c[0] != c[1] {
			t.Errorf("got\n%q, want\n%q", c[0], c[1])
		}
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		`é 世界 "a\b" 👩‍👧`:        `é 世界 "a\b" 👩‍👧`,
		"a\x1b]0;x\a\r\n\t\x7f": `a\x1b]0;x\a\r\n\t\x7f`,
		"\u009b\u202e\xff":      `\u009b\u202e\xff`,
	} {
		if got := diag.Printable(text); got != want {
			t.Errorf("%q became %s", text, got)
		}
	}
}
