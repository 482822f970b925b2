package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
	"github.com/ferry-migrate/ferry/examples/connector-rest/fakeapi"
)

// serveTable gives the API the table's customers, and has the project read them.
func (f *apiFixture) serveTable() *apiFixture {
	f.api.Put("customers", strings.Split(f.db.Text("SELECT to_json(c) FROM customers c ORDER BY id"), "\n")...)
	return f.flows(apiRead)
}

// onPage7 answers in the API's place.
func (f *apiFixture) onPage7(status int, body string) {
	f.api.Intercept(func(w http.ResponseWriter, request fakeapi.Request, serve func(http.ResponseWriter)) {
		if !strings.HasSuffix(request.URI, "cursor=60") {
			serve(w)
			return
		}
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	})
}

func (f *apiFixture) wantNothingLanded() {
	f.t.Helper()
	if f.db.Text("SELECT to_regclass('landed')") != "NULL" {
		f.db.Want("SELECT count(*) FROM landed", "0")
	}
}

func TestAPIAFailedPageFailsTheRunAndResumeGoesOnFromIt(t *testing.T) {
	apiOnEachBackend(t, 95, func(t *testing.T, f *apiFixture) {
		f.serveTable().runtime("partition_rows: 30").Run("run", "--dry-run").WantExit(0).WantOutput("95")
		f.db.Want("SELECT count(*) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')", "1")
		if _, err := os.Stat(filepath.Join(f.Dir, ".ferry")); err == nil {
			t.Error("a dry run made the work directory")
		}

		f.onPage7(http.StatusNotFound, `{"data": []}`)
		run := f.Run("run").WantExit(6).WantOutput("page 7 of `customers`", "404").RunID()
		f.wantNothingLanded()

		before := len(f.api.Log())
		f.api.Intercept(nil)
		f.Run("resume", run).WantExit(0).WantOutput("95 records in 10 pages")
		f.Run("verify", run).WantExit(0)
		if read := f.api.Log()[before:]; len(read) != 4 || read[0].URI != "/customers?cursor=60" {
			t.Errorf("resume and verify read %v, want pages 7 to 10", read)
		}
		testkit.EqualQueries(t, f.db, "TABLE customers", f.db, "SELECT id, name FROM landed")
		evidence, err := os.ReadFile(filepath.Join(f.Dir, ".ferry", "runs", run, "pages.jsonl"))
		if err != nil || strings.Count(string(evidence), `"sha256":`) != 10 || !strings.Contains(string(evidence), `"page":7,"cursor":"60"`) {
			t.Errorf("the evidence is %s, with %v", evidence, err)
		}
	})
}

func TestAPIPagesThatLoopOrStopShortNeverGiveAShortTable(t *testing.T) {
	apiOnEachBackend(t, 95, func(_ *testing.T, f *apiFixture) {
		f.serveTable()
		for body, want := range map[string]string{
			`{"data": [], "next": "20"}`:              "its next cursor is that of page 3",
			`{"data": [], "next": "60"}`:              "its next cursor is its own",
			`{"data": [], "next": null}`:              "held 60 records where the system counts 95",
			`{"data": [], "next": "70", "total": 94}`: "has gone from 95 to 94",
			`{"error": "try later"}`:                  "no array of records",
			`{"data": [{"id": 61}`:                    "not JSON",
			`{"data": [1], "next": "70"}`:             "record 1 is not a JSON object",
		} {
			f.onPage7(http.StatusOK, body)
			f.Run("run").WantExit(6).WantOutput("page 7 of `customers`", want)
		}
		f.api.Intercept(nil)
		f.options("max_pages: 9").Run("run").WantExit(6).WantOutput("page 10", "budget of 9 pages")
		f.options("max_bytes: 500").Run("run").WantExit(6).WantOutput("page 2", "budget of 500 bytes")
		f.wantNothingLanded()
		f.options("max_pages: 10").Run("run").WantExit(0)
	})
}

func TestAPIValuesAreReadExactlyOrRejected(t *testing.T) {
	f := newAPIFixture(t, "file", 0).runtime("on_error: dead_letter").flows(strings.Replace(apiRead, "billing.customers", "billing.linked", 1))
	f.api.Put("customers", `{"id": 9007199254740993, "name": "\ud83d\udea2 \"\\"}`, `{"id": 2e1}`, `{"id": 1.5}`, `{"id": "3"}`, `{"id": 4, "name": 4}`,
		`{"id": 5, "name": "\ud83d"}`, `{"id": 9223372036854775808}`)
	for id := 100; id < 120; id++ {
		f.api.Put("customers", fmt.Sprintf(`{"id": %d}`, id))
	}
	run := f.Run("run").WantExit(0).WantOutput("27 records in 3 pages", "no total to compare").RunID()
	f.db.Want("SELECT id, name FROM landed WHERE id NOT BETWEEN 100 AND 119 ORDER BY id", "20|NULL", `9007199254740993|🚢 "\`)
	f.db.Want("SELECT count(*) FROM landed", "22")
	f.Run("dead-letters", run).WantOutput("is not a bigint", "is a JSON string", "is a JSON number", "surrogate")
}
