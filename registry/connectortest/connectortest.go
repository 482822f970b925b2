// Package connectortest checks a connector against the contracts of package registry.
//
// Call [Options] for every connector, and [Source] and [Sink] for the roles that it has. Call [Follower] if its
// source is one, and [Ledger] if it can hold state. For an API connector, call Options and [Driver] only. Each runs
// its checks as subtests. A check is left out only if it is about an ability that the connector does not declare.
//
// Records go in and out through a [System], which uses the system's own driver, so a mistake that a connector makes
// in both directions can't hide.
package connectortest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// Record is the one shape of data that the suite uses: a 64-bit integer `id` and a text `text`.
type Record struct {
	ID   int64
	Text string
}

// System is an empty database, or the like, for one check to use.
type System struct {
	// Options are those of a connection to it, as in a config.
	Options map[string]any
	// Put adds records to an entity, which it first creates, with `id` as its key, if it is absent.
	Put func(ctx context.Context, entity string, records []Record) error
	// Get returns what a target holds, in any order: nothing if it is absent. Only [Sink] and
	// [Ledger] call it.
	Get func(ctx context.Context, target string) ([]Record, error)
	// IDField is the field in which Put keeps the ID, if that is not `id`.
	IDField string

	// The rest are needed only for the abilities that they name.

	// Drop removes a table, so that Put makes it anew. It is for a Keeper, a Prover and a Follower.
	Drop func(ctx context.Context, name string) error
	// Delete removes the record with an id from a table that Put made. It is for a RowScanner, a Prover and a Follower.
	Delete func(ctx context.Context, name string, id int64) error
	// MakeUnique has a table that Put made refuse a second record with one text. It is for a Changer.
	MakeUnique func(ctx context.Context, name string) error
	// Generate adds a record with no text, and returns the id that the system gave it. If the table is
	// absent it first creates one that generates its key `id`. It is for an IDReserver.
	Generate func(ctx context.Context, name string) (int64, error)
}

// check is one rule of a contract. It returns an error, and does not fail a test, so that the
// suite can be tested too.
type check struct {
	name string
	run  func(context.Context, *trial) error
}

// trial is a connector and a system, for the length of one check.
type trial struct {
	System
	connector registry.DynConnector
	// another returns a new, empty system. This one may not be used afterwards.
	another func() System
	// ledger is set if connections are built with one.
	ledger  *testLedger
	closers []func() error
	// runs and processes count those that were started, to name the next.
	runs, processes int
	// responder is set for an API connector.
	responder *responder
}

// patience is how long a call may take to return once its context has ended, and goroutines to
// end once a connection is closed. A whole check gets twelve times as long.
const patience = 5 * time.Second

func runAll(t *testing.T, checks []check, newTrial func(*testing.T) *trial) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			if err := c.judge(t.Context(), newTrial(t), patience); err != nil {
				t.Error(err)
			}
		})
	}
}

// judge runs a check, closes its connections, and sees that they leave no goroutine behind.
func (c check) judge(ctx context.Context, tr *trial, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, 12*patience)
	defer cancel()
	// Goroutines inherit a label, which tells the connector's from those of parallel tests.
	label := fmt.Sprintf("trial %p", tr)
	result := make(chan error, 1)
	go pprof.Do(ctx, pprof.Labels("connectortest", label), func(ctx context.Context) {
		err := c.run(ctx, tr)
		for _, closeConnection := range tr.closers {
			err = errors.Join(err, closeConnection())
		}
		result <- err
	})
	select {
	case err := <-result:
		if err != nil {
			return err
		}
	case <-time.After(16 * patience):
		return fmt.Errorf("a call did not return, although its context had ended:\n%s", goroutinesWith(label))
	}

	deadline := time.Now().Add(patience)
	for left := goroutinesWith(label); left != ""; left = goroutinesWith(label) {
		if time.Now().After(deadline) {
			return fmt.Errorf("goroutines are still running after Close:\n%s", left)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}

func goroutinesWith(label string) string {
	var profile bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a buffer takes every write
	stacks := strings.Split(profile.String(), "\n\n")
	return strings.Join(slices.DeleteFunc(stacks, func(stack string) bool { return !strings.Contains(stack, label) }), "\n\n")
}

// unlabelled runs one of the test's own callbacks without the goroutine label, so that goroutines which it starts
// don't count as the connector's leaks.
func unlabelled(ctx context.Context, call func() error) error {
	pprof.SetGoroutineLabels(context.Background())
	defer pprof.SetGoroutineLabels(ctx)
	return call()
}

// maxConnections is small, so that a leak of connections soon stalls the pool.
const maxConnections = 2

// build makes a connection, as a new process would. judge closes it.
func (tr *trial) build(options map[string]any, wants registry.Roles) (connection registry.Connection, err error) {
	raw, err := json.Marshal(options)
	if err != nil {
		return connection, err
	}
	if options == nil {
		raw = []byte("{}")
	}
	bc := registry.BuildContext{Name: "tested", Dir: ".", MaxConnections: maxConnections, Workers: 2}
	if tr.ledger != nil {
		connection, _, err = registry.BuildWithState(tr.connector, bc, raw, wants)
	} else {
		connection, err = tr.connector.Build(bc, raw, wants)
	}
	if connection.Close != nil {
		tr.closers = append(tr.closers, connection.Close)
	}
	if err == nil && connection.Roles() != wants {
		err = fmt.Errorf("asked for the roles `%s`, Build gave others", wants)
	}
	return connection, err
}

func (tr *trial) put(ctx context.Context, records []Record) error {
	return during("the test's Put", unlabelled(ctx, func() error { return tr.Put(ctx, entityName, records) }))
}

// needs reports a callback of [System] that a check can't do without.
func needs(name string) error {
	return fmt.Errorf("to check this ability, the test's System needs %s", name)
}

// makeAnew drops the entity, and makes another of its name.
func (tr *trial) makeAnew(ctx context.Context, records []Record) error {
	if tr.Drop == nil {
		return needs("Drop")
	}
	if err := unlabelled(ctx, func() error { return tr.Drop(ctx, entityName) }); err != nil {
		return during("the test's Drop", err)
	}
	return tr.put(ctx, records)
}

// update changes the text of a record.
func (tr *trial) update(ctx context.Context, record Record) error {
	if tr.Delete == nil {
		return needs("Delete")
	}
	if err := unlabelled(ctx, func() error { return tr.Delete(ctx, entityName, record.ID) }); err != nil {
		return during("the test's Delete", err)
	}
	return tr.put(ctx, []Record{record})
}

// entityName is the entity or target of every check, and childName its child table.
const entityName, childName = "records", "children"

// records returns those with the ids from first to last. Their texts are ones that get mangled.
func records(first, last int64) []Record {
	texts := []string{"plain", "", " padded ", `'"\`, "NULL", "007", "línea\r\n\t注文 🚢"}
	var all []Record
	for id := first; id <= last; id++ {
		all = append(all, Record{ID: id, Text: texts[uint64(id)%uint64(len(texts))]})
	}
	return all
}

// reworded returns records with the same ids and other texts, no two alike.
func reworded(first, last int64) []Record {
	all := records(first, last)
	for i := range all {
		all[i].Text = fmt.Sprint("text ", all[i].ID)
	}
	return all
}

// compare says how got differs from want, in any order.
func compare(got, want []Record) error {
	counts := map[Record]int{}
	for _, record := range got {
		counts[record]++
	}
	for _, record := range want {
		counts[record]--
	}
	for _, record := range slices.SortedFunc(slices.Values(slices.Concat(got, want)), func(a, b Record) int { return cmp.Compare(a.ID, b.ID) }) {
		if n := counts[record]; n != 0 {
			how := map[bool]string{true: "extra", false: "missing"}[n > 0]
			return fmt.Errorf("got %d records, want %d: id %d with the text %q is %s", len(got), len(want), record.ID, record.Text, how)
		}
	}
	return nil
}

// stored returns a value as a resumed run gets it back.
func stored[T any](value T) (back T, err error) {
	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, &back)
	}
	return back, err
}

// is reports whether a source or a sink has an optional ability.
func is[Ability any](endpoint any) bool {
	_, ok := endpoint.(Ability)
	return ok
}

func during(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", step, err)
}

func wantError[E error](step string, err error) error {
	if want, ok := errors.AsType[E](err); !ok {
		return fmt.Errorf("%s must give a %T, but gave %s", step, want, describe(err))
	}
	return nil
}

func wantStale(step string, err error) error {
	if !errors.Is(err, registry.ErrStaleLease) {
		return fmt.Errorf("%s must give ErrStaleLease, but gave %s", step, describe(err))
	}
	return nil
}

func describe(err error) string {
	if err == nil {
		return "no error"
	}
	return "the error: " + err.Error()
}
