package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/examples/connector-rest/fakeapi"
)

func TestAPINothingIsSentWithoutApproval(t *testing.T) {
	apiOnEachBackend(t, 5, func(t *testing.T, f *apiFixture) {
		f.Run("plan").WantExit(0).WantOutput("ClaimThenSend")
		f.Run("run", "--dry-run").WantExit(0)
		f.Run("run").WantExit(4).WantOutput("F0440", "acme-ferry preview")
		f.Run("run", "--approve", strings.Repeat("0", 64)).WantExit(4).WantOutput("F0440")
		f.Run("preview", "--samples", "5").WantExit(0).WantOutput("POST "+f.url+"/customers", `{"id":3,"name":"né 3"}`, "as acme")
		digest := f.preview()
		if again := f.runtime("partition_rows: 2").preview(); again != digest {
			t.Errorf("one set of requests has the digests %s and %s", digest, again)
		}

		other := &fakeapi.API{}
		elsewhere := httptest.NewServer(other)
		defer elsewhere.Close()
		f.Setenv("API_URL", elsewhere.URL).Run("run", "--approve", digest).WantExit(4).WantOutput("F0441", "is now "+elsewhere.URL)
		f.Setenv("API_URL", f.url).Setenv("API_TOKEN", "rival-t0ken").Run("run", "--approve", digest).WantExit(4).WantOutput("F0441", "now acts as rival")
		f.Setenv("API_TOKEN", "acme-r0tated")
		f.flows(`{name: send, from: db.customers, sink: billing, to: {customers: {operation: delete, columns: "*"}}}`).
			Run("run", "--approve", digest).WantExit(4).WantOutput("F0441", "is now delete")
		if f.wantSent(0); len(other.Objects("customers")) > 0 {
			t.Fatal("rows went to another target")
		}

		result := f.flows(apiCreate).Run("run", "--approve", digest).WantExit(0).WantOutput("5 receipts")
		if status := f.Run("status").WantExit(0).WantOutput("loaded"); strings.Contains(status.Stdout, "verified") {
			t.Errorf("what was not read back is called verified: %v", result)
		}
		f.Run("run", "--approve", digest).WantExit(0).WantOutput("5 receipts")
		f.Run("verify", result.RunID()).WantExit(0)
		f.wantSent(5)
		f.wantMirrored()
	})
}

func TestAPIARowThatChangedAfterThePreviewIsNotSent(t *testing.T) {
	apiOnEachBackend(t, 5, func(t *testing.T, f *apiFixture) {
		digest := f.runtime("on_error: dead_letter").preview()
		f.db.Exec(`UPDATE customers SET name = 'other' WHERE id = 2; DELETE FROM customers WHERE id = 3; INSERT INTO customers VALUES (6, 'new')`)
		run := f.Run("run", "--approve", digest).WantExit(0).WantOutput("3 receipts", "2 approved and not applied").RunID()
		f.Run("dead-letters", run).WantOutput("has changed since the preview", "is not in the approved preview")
		f.wantSent(3)

		// A new preview knows what the first run sent.
		f.Run("run", "--approve", f.preview()).WantExit(0)
		f.wantSent(5)
		f.wantMirrored()
		f.db.Exec(`UPDATE customers SET name = 'other' WHERE id = 1`)
		f.runtime().Run("preview").WantExit(6).WantOutput("was created before, with other values")
		f.Run("run", "--approve", f.preview("--again")).WantExit(0)
		f.wantSent(10)
	})
}

func TestAPIUpdatesAndDeletesAreHeldToThePreviewedVersion(t *testing.T) {
	apiOnEachBackend(t, 5, func(t *testing.T, f *apiFixture) {
		const flow = `{name: send, from: db.customers, sink: billing, to: {customers: {operation: %s, columns: "*"}}}`
		f.api.Put("customers", `{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":4}`)
		digest := f.options(apiKeys).runtime("on_error: dead_letter").flows(fmt.Sprintf(flow, "update")).preview()
		f.api.Put("customers", `{"id":2,"name":"before the check"}`)
		var lost atomic.Bool
		f.onSend(func(w http.ResponseWriter, request fakeapi.Request, serve func(http.ResponseWriter)) {
			if apiIsFor(request, 3) {
				f.api.Put("customers", `{"id":3,"name":"after the check"}`)
			} else if apiIsFor(request, 4) && !lost.Swap(true) {
				apiDrop(serve, true)
			}
			serve(w)
		})
		run := f.Run("run", "--approve", digest).WantExit(0).WantOutput("2 receipts").RunID()
		f.Run("dead-letters", run).WantOutput("the object has changed since the preview", "412", "no such object to update")
		want := `[map[id:1 name:"né 1"] map[id:2 name:"before the check"] map[id:3 name:"after the check"] map[id:4 name:"né 4"]]`
		if got := fmt.Sprintf("%s", f.api.Objects("customers")); got != want {
			t.Errorf("the API holds %s", got)
		}
		f.wantSent(4)

		f.db.Exec("DELETE FROM customers WHERE id > 3")
		digest = f.flows(fmt.Sprintf(flow, "delete")).preview()
		for range 2 {
			f.Run("run", "--approve", digest, "--fail-on-dead-letters").WantExit(0)
		}
		if f.wantSent(7); len(f.created()) != 1 || f.created()["4"] != 1 {
			t.Errorf("the API holds %v", f.created())
		}
	})
}

func TestAPIIdenticalRowsAreNeitherMergedNorDoubled(t *testing.T) {
	apiOnEachBackend(t, 0, func(t *testing.T, f *apiFixture) {
		const flow = `{name: send, from: db.charges, sink: billing, to: {charges: {%s columns: {amount: amount}}}}`
		f.db.Exec(`CREATE TABLE charges (n int PRIMARY KEY, amount int); INSERT INTO charges SELECT g, g % 2 FROM generate_series(1, 60) g; ANALYZE charges`)
		f.flows(fmt.Sprintf(flow, "key: [amount],")).Run("preview").WantExit(6).WantOutput("30 records have this key")

		digest := f.flows(fmt.Sprintf(flow, "")).runtime("partition_rows: 7", "on_error: dead_letter").preview()
		var count atomic.Int64
		f.onSend(func(w http.ResponseWriter, _ fakeapi.Request, serve func(http.ResponseWriter)) {
			if count.Add(1)%20 == 1 {
				apiDrop(serve, true)
			}
			serve(w)
		})
		run := f.Run("run", "--approve", digest).WantExit(6).RunID()
		for _, send := range f.sends("--unknown", run) {
			f.Run("resolve", run, send.Key, "--sent").WantExit(0)
		}
		f.Run("resume", run, "--fail-on-dead-letters").WantExit(0).WantOutput("60 receipts for 60 rows")

		f.db.Exec("INSERT INTO charges VALUES (61, 1)")
		f.runtime("partition_rows: 25", "on_error: dead_letter").Run("run", "--approve", digest).WantExit(0).WantOutput("60 receipts for 60 rows", "1 record")
		if f.wantSent(60); strings.Count(fmt.Sprintf("%s", f.api.Objects("charges")), "amount:1") != 30 {
			t.Errorf("the API holds %s", f.api.Objects("charges"))
		}
	})
}

func TestAPIAnUnknownSendOutlivesItsRow(t *testing.T) {
	f := newAPIFixture(t, "file", 3)
	f.onSend(func(w http.ResponseWriter, request fakeapi.Request, serve func(http.ResponseWriter)) {
		if apiIsFor(request, 2) {
			http.Error(w, "no upstream for "+request.Header.Get("Authorization"), http.StatusBadGateway)
			return
		}
		serve(w)
	})
	run := f.Run("run", "--approve", f.preview()).WantExit(6).WantOutput("F0640", "keys: 2").RunID()
	f.Run("run", "--approve", f.preview("--flow", "send")).WantExit(6).WantOutput("F0640")
	f.Run("sends", "--unknown", run).WantOutput("502 Bad Gateway no upstream for Bearer ***")
	f.Run("resolve", run, "1", "--not-sent").WantExit(2).WantOutput("no unknown send with the key `1`")
	f.Run("resolve", run, "2").WantExit(2)
	f.db.Exec("DELETE FROM customers WHERE id = 2")
	f.Run("resume", run).WantExit(6).WantOutput("F0640", "keys: 2")
	f.Run("resolve", run, "2", "--not-sent").WantExit(0)
	f.Run("resume", run).WantExit(0)
	f.wantSent(3)
	files, _ := filepath.Glob(filepath.Join(f.Dir, ".ferry", "state.db*"))
	for _, file := range files {
		if stored, _ := os.ReadFile(file); strings.Contains(string(stored), apiToken) {
			t.Errorf("%s holds the token", file)
		}
	}
}

func TestAPIALookupSettlesALostReply(t *testing.T) {
	f := newAPIFixture(t, "file", 2).options("lookup: {path: /requests}")
	f.onSend(func(_ http.ResponseWriter, request fakeapi.Request, serve func(http.ResponseWriter)) {
		apiDrop(serve, apiIsFor(request, 1))
	})
	f.api.Put("customers", `{"id":2,"name":"né 2"}`) // an equal value proves nothing
	run := f.Run("run", "--approve", f.preview()).WantExit(6).WantOutput("keys: 2").RunID()
	f.Run("sends", run).WantOutput(`"by":"lookup"`)
	f.wantSent(2)
}

func TestAPIRetryAfterIsHonouredAndALostLoginStopsTheRun(t *testing.T) {
	f := newAPIFixture(t, "file", 4).options("concurrency: 1")
	var count atomic.Int64
	var throttled atomic.Pointer[time.Time]
	f.onSend(func(w http.ResponseWriter, _ fakeapi.Request, serve func(http.ResponseWriter)) {
		switch n := count.Add(1); {
		case n == 1:
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			throttled.Store(new(time.Now()))
		case time.Since(*throttled.Load()) < time.Second:
			t.Errorf("send %d came before the wait was over", n)
		case n == 4:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			serve(w)
		}
	})
	run := f.Run("run", "--approve", f.preview()).WantExit(6).WantOutput("F0641", "401").RunID()
	sent := len(f.sent())
	f.Setenv("API_TOKEN", "rival-t0ken").Run("resume", run).WantExit(6).WantOutput("now acts as rival")
	f.wantSent(sent)
	f.Setenv("API_TOKEN", "acme-r0tated").Run("resume", run).WantExit(0)
	f.wantMirrored()
}

func TestAPIValidateRefusesWhatIsNotDeclared(t *testing.T) {
	f := newAPIFixture(t, "file", 0)
	for flow, want := range map[string]string{
		`sink: billing, to: {charges: {operation: update, columns: "*"}}`:                "`charges` in `billing` can't update",
		`sink: billing, to: {customer: {columns: "*"}}`:                                  "did you mean `customers`",
		`sink: billing, mode: replace, to: {customers: {columns: "*"}}`:                  "can't replace",
		`sink: billing, to: {customers: {columns: "*"}, charges: {columns: "*"}}`:        "each record may give only one",
		`sink: billing, to: {customers: {columns: "*"}}, expect: {some: "count(*) > 0"}`: "`expect` is checked against what is read back",
		`sink: db, to: {copy: {operation: delete, columns: "*"}}`:                        "is for a target in an API",
	} {
		f.flows("{name: send, from: db.customers, "+flow+"}").Run("validate").WantExit(3).WantOutput("F0340", want)
	}
	if log := f.api.Log(); len(log) > 0 {
		t.Errorf("validate made requests: %v", log)
	}
	f.flows(`{name: send, from: db.customers, sink: billing, to: {customers: {operation: update, columns: {name: name}}}}`).
		Run("plan").WantExit(4).WantOutput("needs a column `id`")
}

func TestAPITheManualsExampleRuns(t *testing.T) {
	f := newAPIFixture(t, "file", 12)
	page, err := os.ReadFile("../../docs/apis.md")
	if err != nil {
		t.Fatal(err)
	}
	examples := regexp.MustCompile("(?s)```yaml\r?\n# ferry/(\\S+)(.*?)```").FindAllStringSubmatch(string(page), -1)
	if err := os.RemoveAll(filepath.Join(f.Dir, "ferry", "flows")); err != nil || len(examples) != 3 {
		t.Fatalf("the manual has %d examples: %v", len(examples), err)
	}
	for _, example := range examples {
		f.Write(map[string]string{example[1]: example[2]})
	}
	f.Run("run", "--approve", f.preview()).WantExit(0)
	f.wantMirrored()
	f.db.Want("SELECT count(*) FROM billed JOIN customers USING (id, name)", "12")
}
