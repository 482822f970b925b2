package diag_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func TestALongHelpIsPrintedOnceForASeries(t *testing.T) {
	const help = "`undo --force` takes it back all the same, and first shows how many rows that loses"
	var list diag.List
	for _, table := range []string{"a", "b", "c"} {
		list.Add(diag.New(diag.UndoRefused, diag.Position{}, "`%s` has changed", table).WithHelp(help))
	}
	for options, want := range map[diag.PrinterOptions]int{{}: 1, {Verbose: true}: 3, {JSON: true}: 3} {
		var out strings.Builder
		options.Redactor = &diag.Redactor{}
		diag.NewPrinter(&out, options).Print(list)
		if strings.Count(out.String(), help) != want || strings.Count(out.String(), "has changed") != 3 {
			t.Errorf("%+v: want the help %d times in\n%s", options, want, &out)
		}
	}
}
