package report

import (
	"strings"
	"testing"
)

func TestALongNameShiftsNoOtherCell(t *testing.T) {
	long := strings.Repeat("n", 41)
	var got strings.Builder
	WriteTable(&got, [][]string{{"field", "count", "values"}, {long, "7", "int"}, {"short", "12", long}, {long, "", ""}})
	want := "field  count  values\n" + long + "\n           7  int\nshort     12  " + long + "\n" + long + "\n"
	if got.String() != want {
		t.Errorf("got:\n%swant:\n%s", got.String(), want)
	}
}
