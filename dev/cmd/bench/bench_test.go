package main

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func runSmall(t *testing.T, o options) (output string, err error) {
	t.Helper()
	root, err := workspace.Root()
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	t.Setenv("PATH", os.Getenv("PATH")) // the benchmark adds to it
	o.scale, o.runs, o.state, o.log = 0.001, 1, "postgres", &out
	err = o.run(t.Context(), root, &out)
	return out.String(), err
}

func TestFerryAndTheFloorGetTheRightResults(t *testing.T) {
	names := []string{"copy", "land", "split", "clone", "churn", "churn-into-mongo", "dedupe", "on_orphan", "recurse"} // the others don't shrink, or add nothing
	output, err := runSmall(t, options{workloads: strings.Join(names, ","), contenders: "ferry,floor", binary: testkit.Ferry(t)})
	if err != nil || strings.Contains(output, "failed") {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range names {
		if !strings.Contains(output, "| "+name+" ") {
			t.Errorf("no row for %s in:\n%s", name, output)
		}
	}
}

func TestWrongResultGetsNoTime(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "careless")
	script := `#!/bin/sh
pg_dump "$SOURCE_URL" | psql "$TARGET_URL"
psql -c "UPDATE events SET body = '' WHERE id = 10" "$TARGET_URL"`
	if err := os.WriteFile(binary, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	output, err := runSmall(t, options{workloads: "copy", contenders: "ferry", binary: binary})
	if err == nil || !strings.Contains(output, "are not the 2000 right ones") || !strings.Contains(output, "failed or wrong") {
		t.Errorf("got %v and:\n%s", err, output)
	}
}

func TestTableHasMediansAndRatios(t *testing.T) {
	got := tableRows("w", []result{
		{contender: contender{name: baseline}, samples: []sample{{9, 1, 30, 1}, {1, 3, 50, 1.5}, {2, 2, 40, 2}}},
		{contender: contender{name: "peer"}, samples: []sample{{6, 1, 10, 0}, {4, 2, 20, 0}}},
		{contender: contender{name: floorName}, samples: []sample{{1, 1, 1, 1}}, err: errors.New("wrong")},
	})
	want := [][]string{
		{"w", baseline, "2.00", "1.00 to 9.00", "1.00 (1.00 to 1.00)", "", "2.00", "40", "1.50"},
		{"w", "peer", "5.00", "4.00 to 6.00", "2.33 (0.67 to 4.00)", "", "1.50", "15", ""},
		{"w", floorName, "failed or wrong", "", "", "", "", "", ""},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}
