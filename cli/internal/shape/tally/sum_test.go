package tally

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/core"
)

func TestSumsAreExact(t *testing.T) {
	for values, want := range map[string]string{
		"":                                "0",
		"1 0.25 -0.001 2.5":               "3.749",
		"0.01 -0.05":                      "-0.04",
		"1.50 -1.5":                       "0.00",
		"99999999999999999999999 0.00001": "99999999999999999999999.00001",
		"1 Infinity":                      "Infinity",
		"-Infinity 1":                     "-Infinity",
		"Infinity -Infinity":              "NaN",
		"NaN 1":                           "NaN",
	} {
		total := New("sum", numeric, nil)
		for value := range strings.FieldsSeq(values) {
			column := core.NewBuilder(numeric)
			column.Null()
			column.Text(value)
			if err := total.Add(column.Finish()); err != nil {
				t.Fatal(err)
			}
		}
		result, err := total.Result(t.Context())
		if got := string(core.AppendText(nil, numeric, result, 0)); got != want || err != nil {
			t.Errorf("%q gives %s, %v; want %s", values, got, err, want)
		}
	}
}
