package testkit

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// complaints records failures in place of failing.
type complaints struct {
	testing.TB
	text string
}

func (c *complaints) Errorf(format string, args ...any) { c.text += fmt.Sprintf(format, args...) }

func TestEqualQueriesSeesEveryKindOfDifference(t *testing.T) {
	want, got := NewPostgres(t), NewPostgres(t)
	for _, c := range []struct{ want, got, report string }{
		{"VALUES (1), (2)", "VALUES (2), (1)", ""},
		{"SELECT 1 WHERE false", "SELECT 2 WHERE false", ""},
		{"VALUES ('ab', 'c')", "VALUES ('a', 'bc')", "missing: (ab,c)"},
		{"VALUES ('')", "VALUES (NULL::text)", "extra:   ()"},
		{"VALUES (1), (1), (2)", "VALUES (1), (2), (2)", "missing: (1)\nextra:   (2)"},
		{"VALUES (2.50)", "VALUES (2.5)", "missing: (2.50)"},
		{"SELECT 1 q, 2 line", "SELECT 1 q, 3 line", "extra:   (1,3)"},
		{"VALUES (1)", "SELECT 1 WHERE false", "want 1 rows, got 0"},
	} {
		seen := &complaints{TB: t}
		EqualQueries(seen, want, c.want, got, c.got)
		if !strings.Contains(seen.text, c.report) || (c.report == "") != (seen.text == "") {
			t.Errorf("%s against %s: got %q, want %q", c.want, c.got, seen.text, c.report)
		}
	}
}

func TestPostgresIsDroppedWithItsTest(t *testing.T) {
	var name string
	t.Run("user", func(t *testing.T) {
		db := NewPostgres(t)
		name = db.Name
		db.Exec("CREATE TABLE t (n int, s text, b bool); INSERT INTO t VALUES (1, '', true), (2, NULL, false)")
		db.Want("SELECT * FROM t ORDER BY n", "1||t", "2|NULL|f")
	})
	if got := NewPostgres(t).Text("SELECT count(*) FROM pg_database WHERE datname = $1", name); got != "0" {
		t.Errorf("%s is still there", name)
	}
}

func TestEqualCollectionsTellsTypesApart(t *testing.T) {
	want, got := NewMongo(t), NewMongo(t)
	want.Insert("same", `{"_id": 1}`, `{"_id": 2}`)
	got.Insert("same", `{"_id": 2}`, `{"_id": 1}`)
	EqualCollections(t, want, got, "same")

	want.Insert("other", `{"_id": 1}`)
	got.Insert("other", `{"_id": {"$numberLong": "1"}}`)
	seen := &complaints{TB: t}
	if EqualCollections(seen, want, got, "other"); seen.text == "" {
		t.Error("an int and a long compared equal")
	}
}

func TestProjectRunsAndSignalsItsBinary(t *testing.T) {
	t.Setenv("FERRY_CONFIG", "elsewhere")
	project := NewProject(t, map[string]string{"flows/a.yaml": "text"}).Setenv("WORD", "hello")
	project.Binary = "sh"
	result := project.Run("-c", `cat ferry/flows/a.yaml; printf "$WORD$FERRY_CONFIG" >&2; exit 3`).WantExit(3)
	if result.Stdout != "text" || result.Stderr != "hello" {
		t.Errorf("got %v", result)
	}

	process := project.Start("-c", "echo run abc123; exec sleep 100")
	if id := process.RunID(); id != "abc123" {
		t.Errorf("got the id %q", id)
	}
	process.Signal(syscall.SIGTERM)
	process.Wait().WantExit(-1)
}
