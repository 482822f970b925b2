package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
	"github.com/ferry-migrate/ferry/examples/connector-rest/fakeapi"
)

func apiFlow(definition string) string {
	return "{name: send, from: db.customers, sink: billing, to: {customers: {" + definition + "}}}"
}

// send previews and approves, and wants the API to have had so many sends by then.
func (f *apiFixture) send(total int) (run string) {
	f.t.Helper()
	run = f.Run("run", "--approve", f.preview()).WantExit(0).RunID()
	f.wantSent(total)
	return run
}

func TestAPIAnEditedFlowKnowsTheRowsThatItSent(t *testing.T) {
	f := newAPIFixture(t, "file", 2)
	f.flows(apiFlow("columns: {id: id, name: name}")).send(2)
	f.flows(apiFlow("columns: {name: name, id: id}")).send(2)
	for _, other := range []string{"key: [id], columns: {id: id, name: name}", "columns: {id: id, name: name, more: id}"} {
		f.flows(apiFlow(other)).Run("preview").WantExit(4).WantOutput("would not be recognized")
	}
	f.flows(apiFlow("key: [id, name], columns: {id: id, name: name}"))
	f.Run("run", "--approve", f.preview("--again")).WantExit(0)
	f.flows(apiFlow("key: [name, id], columns: {name: name, id: id}")).send(4)
}

func TestAPIAKeyIsTheSameOnceItsFieldIsMixed(t *testing.T) {
	f, shop := newAPIFixture(t, "file", 0), testkit.NewMongo(t)
	f.Write(map[string]string{"connections.yaml": fmt.Sprintf(`connections:
  - {name: db, type: mongo, url: %q, database: %s}
  - {name: billing, type: rest, url: "${API_URL}", token: "${API_TOKEN}", success: {status: true}, resources: {customers: {path: /customers}}}`, shop.URL, shop.Name)})
	shop.Insert("customers", `{"_id": "a"}`)
	f.flows(apiFlow("key: [id], columns: {id: _id}")).send(1)
	shop.Insert("customers", `{"_id": 3}`)
	f.send(2)
}

func TestAPIADeletedObjectCanBeCreatedAgain(t *testing.T) {
	f := newAPIFixture(t, "file", 2)
	for turn := range 2 {
		f.flows(apiCreate).send(4*turn + 2)
		f.send(4*turn + 2)
		f.wantMirrored()
		f.flows(apiFlow("operation: delete, columns: {id: id}")).send(4*turn + 4)
		f.send(4*turn + 4)
	}
}

func TestAPIATurnThatComesToNothingKeepsTheReceipt(t *testing.T) {
	f := newAPIFixture(t, "file", 1)
	first := f.send(1)
	f.onSend(func(w http.ResponseWriter, _ fakeapi.Request, _ func(http.ResponseWriter)) {
		w.WriteHeader(http.StatusUnauthorized)
	})
	again := f.Run("run", "--approve", f.preview("--again")).WantExit(6).RunID()
	f.api.Intercept(nil)
	runsWant(t, "sends", f.sends(first), apiSend{Key: "1", State: "sent", By: "response", Object: "1"})
	f.send(2)
	f.Run("resume", again).WantExit(0)
	f.wantSent(3)
}

func TestAPIAKeyMayChangeUntilSomethingIsSent(t *testing.T) {
	f := newAPIFixture(t, "file", 1)
	f.onSend(func(w http.ResponseWriter, _ fakeapi.Request, _ func(http.ResponseWriter)) {
		w.WriteHeader(http.StatusUnauthorized)
	})
	f.Run("run", "--approve", f.flows(apiFlow("columns: {id: id}")).preview()).WantExit(6)
	f.api.Intercept(nil)
	f.flows(apiFlow("key: [id], columns: {id: id}")).send(2)
}

func TestAPIAHeaderIsNoPartOfAnObjectsName(t *testing.T) {
	f := newAPIFixture(t, "file", 1).options(`  noted: {path: /customers, identity: id, headers: {X-Reason: "{name}"}}`)
	f.api.Put("customers", `{"id": 1}`)
	f.flows(`{name: send, from: db.customers, sink: billing, to: {noted: {operation: update, columns: "*"}}}`)
	for turn, name := range []string{"a", "b", "a"} {
		f.db.Exec("UPDATE customers SET name = $1", name)
		f.send(turn + 1)
	}
	f.wantMirrored()
}

func TestAPIOneIdentityUnderTwoPathsIsTwoObjects(t *testing.T) {
	f := newAPIFixture(t, "file", 0).options(`  lines: {path: "/{name}", identity: id}`)
	f.db.Exec("INSERT INTO customers VALUES (1, 'a'), (2, 'b')")
	f.api.Put("a", `{"id": 7}`)
	f.api.Put("b", `{"id": 7}`)
	f.flows(`{name: send, from: db.customers, sink: billing, to: {lines: {operation: update, columns: {id: "7", name: name}}}}`).send(2)
}

func TestAPIATokenInANextLinkIsNotStored(t *testing.T) {
	f := newAPIFixture(t, "postgres", 0).flows(strings.Replace(apiRead, "billing.customers", "billing.linked", 1))
	f.api.Intercept(func(w http.ResponseWriter, request fakeapi.Request, _ func(http.ResponseWriter)) {
		id := 2
		if !strings.HasSuffix(request.URI, "token="+apiToken) {
			id = 1
			w.Header().Set("Link", "</customers?token="+apiToken+">; rel=next")
		}
		_, _ = fmt.Fprintf(w, `[{"id": %d}]`, id)
	})
	f.Run("run").WantExit(0)
	f.db.Want("SELECT id FROM landed ORDER BY id", "1", "2")
	f.db.Want("SELECT count(*) > 0, bool_or(position('"+apiToken+"' IN value) > 0) FROM _ferry.entries", "t|f")
}
