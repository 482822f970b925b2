package connectortest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

func newMemory(t *testing.T, flaw string) *memory {
	return &memory{flaw: flaw, receipts: map[int]registry.WriteSummary{}, stop: t.Context().Done()}
}

func TestASoundConnectorPasses(t *testing.T) {
	m := newMemory(t, "")
	emptied := func(t *testing.T) System {
		*m = *newMemory(t, "")
		return m.system()
	}
	Options(t, registry.Typed(m), m.system().Options)
	Source(t, registry.Typed(m), emptied)
	Sink(t, registry.Typed(m), emptied)
	Ledger(t, m, func(t *testing.T) (System, Marks[*memoryTxn]) { return emptied(t), m.ledgerMarks() })
}

// flaws has, for each flaw, a check that must fail and part of what it must say.
var flaws = []struct {
	flaw, check, says string
	ledger            bool
}{
	{flaw: "has an option called name", check: "the schema is an object with no reserved key", says: "`name`"},
	{flaw: "always builds a source", check: "Build gives exactly the roles asked", says: "`none`"},
	{flaw: "ignores unknown options", check: "an unknown field is refused with its path", says: "no error"},
	{flaw: "does not mark its password", check: "a secret shows nowhere", says: "not among those to redact"},
	{flaw: "describes its password", check: "a secret shows nowhere", says: "the description"},
	{flaw: "keeps its password as a string", check: "a secret shows nowhere", says: "the formatted"},
	{flaw: "puts its password in an error", check: "a secret shows nowhere", says: "Locate"},

	{flaw: "names only one missing entity", check: "a missing entity is refused", says: "two problems"},
	{flaw: "has ranges that overlap", check: "partitions cover each record once", says: "is extra"},
	{flaw: "has a last range that is closed", check: "partitions cover each record once", says: "is missing"},
	{flaw: "drops emit's error", check: "an error from emit ends a read", says: "emit's first error"},
	{flaw: "reads on when cancelled", check: "cancelling stops a read and leaks nothing", says: "gave no error"},
	{flaw: "takes a cancel for the end", check: "cancelling stops a read and leaks nothing", says: "gave no error"},
	{flaw: "hangs when cancelled", check: "cancelling stops a read and leaks nothing", says: "did not return"},
	{flaw: "leaves a goroutine when cancelled", check: "cancelling stops a read and leaks nothing", says: "still running"},
	{flaw: "keeps the connection of a cancelled read", check: "cancelling stops a read and leaks nothing", says: "kept their connections"},
	{flaw: "counts by its estimate", check: "Count is exact", says: "gave 30"},
	{flaw: "lists another name", check: "List names what Discover takes", says: "a listed name"},

	{flaw: "is wrong about TxnWithState", check: "TxnWithState is not offered", says: "only if"},
	{flaw: "keeps no receipt", check: "insert by DeletePartitionThenInsert/a replay leaves one copy", says: "is extra"},
	{flaw: "leaves the rejections out of a receipt", check: "append by DeletePartitionThenInsert/a replay leaves one copy", says: "summary"},
	{flaw: "upserts by inserting", check: "upsert by UpsertByKey/a replay leaves one copy", says: "is extra"},
	{flaw: "publishes twice", check: "replace by StagingSwap/a replay leaves one copy", says: "is missing"},
	{flaw: "keeps aborted rows", check: "insert by DeletePartitionThenInsert/an aborted write leaves nothing", says: "after an abort"},
	{flaw: "can't abort once its context has ended", check: "upsert by UpsertByKey/an aborted write leaves nothing", says: "deadline"},
	{flaw: "does not check its lease", check: "insert by DeletePartitionThenInsert/a stale lease commits nothing", says: "ErrStaleLease"},
	{flaw: "inserts into a filled target", check: "insert by DeletePartitionThenInsert/a target with rows is refused", says: "Refusal"},
	{flaw: "keeps part of a refused write", check: "insert by DeletePartitionThenInsert/a careful write stands alone", says: "id 99"},
	{flaw: "has ranges that overlap", check: "insert by DeletePartitionThenInsert/ReadBack gives what was written", says: "is extra"},

	{ledger: true, flaw: "is wrong about TxnWithState", check: "TxnWithState is offered", says: "only if"},
	{ledger: true, flaw: "does not call the ledger", check: "insert by TxnWithState/rows and the done-record commit together", says: "ledger's error"},
	{ledger: true, flaw: "commits before the ledger", check: "insert by TxnWithState/rows and the done-record commit together", says: "is extra"},
	{ledger: true, flaw: "gives the ledger a transaction of its own", check: "replace by StagingSwap/rows and the done-record commit together", says: "the ledger has"},
	{ledger: true, flaw: "ignores the ledger's error", check: "insert by TxnWithState/a stale lease commits nothing", says: "ErrStaleLease"},
	{ledger: true, flaw: "commits before the ledger", check: "append by TxnWithState/a stale lease commits nothing", says: "is extra"},
	{ledger: true, flaw: "keeps aborted rows", check: "insert by TxnWithState/an aborted write leaves nothing", says: "after an abort"},
}

func allChecks(t *testing.T, ledger bool) []check {
	m := newMemory(t, "")
	e := &endpoint{memory: m}
	if ledger {
		e.ledger = backend[*memory, *memoryTxn]{}
		return ledgerChecks(e)
	}
	return slices.Concat(optionChecks(registry.Typed(m), m.system().Options), sourceChecks(e), sinkChecks(e))
}

func TestEachFlawIsFound(t *testing.T) {
	for _, f := range flaws {
		t.Run(f.flaw, func(t *testing.T) {
			t.Parallel()
			m := newMemory(t, f.flaw)
			tr := &trial{System: m.system(), connector: erased{registry.Typed(m), f.flaw}}
			if f.ledger {
				tr = ledgerTrial(m, m.system(), m.ledgerMarks())
			}
			checks := allChecks(t, f.ledger)
			c := checks[slices.IndexFunc(checks, func(c check) bool { return c.name == f.check })]
			if err := c.judge(t.Context(), tr, 150*time.Millisecond); err == nil || !strings.Contains(err.Error(), f.says) {
				t.Errorf("%q gave %v, want an error that says %q", f.check, err, f.says)
			}
		})
	}
}

func TestEachCheckHasAFlawThatFailsIt(t *testing.T) {
	rule := func(name string) string { return name[strings.Index(name, "/")+1:] }
	for _, ledger := range []bool{false, true} {
		proven := map[string]bool{}
		for _, f := range flaws {
			proven[rule(f.check)] = proven[rule(f.check)] || f.ledger == ledger
		}
		for _, c := range allChecks(t, ledger) {
			if !proven[rule(c.name)] {
				t.Errorf("no flaw fails %q", c.name)
			}
		}
	}
}
