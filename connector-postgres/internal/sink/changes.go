package sink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// changes implements [registry.ChangeTxn]. Put and Delete only fill temporary tables; a row given to Put is called a put. Commit
// then:
//
//  1. finds and locks the rows that change, and computes the rows that replace them (changes_rows.go);
//  2. checks that result against the foreign keys, so that nothing cascades (changes_links.go);
//  3. makes all the changes in one statement, at whose end the server checks the constraints (changes_apply.go);
//  4. if that fails, finds the rows at fault, or an order in which rows can exchange unique values (changes_faults.go).
//
// A followed run first tries a fast path with no temporary table (changes_rewrite.go).
type changes struct {
	*work
	targets []*change
	// buffered is the size of the rows that are not sent yet.
	buffered int
	// rewrites means that the fast path is still possible, because no row has been sent yet.
	rewrites bool
	// abandoned, if set, is called on Abort, since the transaction may still be open on the server.
	abandoned func()
	// replica means that the server fires no trigger, and checks no foreign key.
	replica bool
	links   []link
	refused registry.RefusedRows
}

// change is one target's part.
type change struct {
	table
	place int
	guard registry.RowGuard // may be nil
	// puts and deletes are nil until the target has a change. Each numbers its rows from 1.
	puts, deletes *numberer
	// scratched means that the temporary tables of both are made.
	scratched bool
	// reacts means that deleting or inserting a row sets off a trigger, a rule or another table's foreign key.
	reacts bool
	// nullKeys means that a key to delete holds a null.
	nullKeys bool
	// family is the table and its partitions, as they are now.
	family []*catalog.Relation
	// refused has the numbers of the puts that were refused.
	refused map[int64]bool
}

// numberer is a loader that gives each row a number, in one more column.
type numberer struct {
	*loader
	rows int64
}

// The columns that the temporary tables have besides the target's.
const (
	numberName = "ferry: number"
	numberOf   = `"` + numberName + `"`
	tableOID   = `"ferry: table"`
	rowID      = `"ferry: row"`
	stepOf     = `"ferry: step"`
)

func newNumberer(t table, columns []target.Column, scratch int) *numberer {
	t.Table = new(*t.Table)
	t.Columns = append(slices.Clip(columns), target.Column{Name: numberName, SQL: "int8", Codec: wire.For(registry.Type{Kind: registry.KindInt64})})
	l := newLoader(t, scratch, true)
	l.into = t.Relation
	return &numberer{loader: l}
}

func (n *numberer) add(batch registry.Batch) (size int) {
	numbers := registry.NewBuilder(registry.Type{Kind: registry.KindInt64})
	for range batch.Rows {
		n.rows++
		numbers.Int(n.rows)
	}
	batch.Columns, size = append(slices.Clip(batch.Columns), numbers.Finish()), len(n.buffer)
	n.encode(batch)
	return len(n.buffer) - size
}

// keyColumns are those by which a row is deleted or refused: the key's, or else all.
func (t table) keyColumns() []target.Column {
	if len(t.plan.Key) == 0 {
		return t.Columns
	}
	columns := make([]target.Column, len(t.plan.Key))
	for i, name := range t.plan.Key {
		columns[i] = t.Columns[slices.Index(columnNames(t.Columns), name)]
	}
	return columns
}

// BeginChanges implements [registry.Changer].
func (s *Sink) BeginChanges(ctx context.Context, load registry.Load) (registry.ChangeTxn, error) {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return nil, err
	}
	request := s.exclusive(load.Holder, tables)
	request.Mode, request.pinned = s.writingMode(tables), true
	request.Mode.Settings = append(request.Mode.Settings, [][2]string{
		// At the usual cost of a page, the planner would scan a whole table to find one row in a hundred.
		{"random_page_cost", "0.1"},
		{"work_mem", "32MB"},
		{"default_statistics_target", "10"}, // the temporary tables need little more than their size
	}...)
	request.Then = []string{deferChecks}
	c := &changes{}
	for i, t := range tables {
		c.targets, c.replica = append(c.targets, &change{table: t, place: i, refused: map[int64]bool{}}), c.replica || t.SkipTriggers
		if load.Guards != nil {
			c.targets[i].guard = load.Guards[i]
		}
	}
	if len(tables) > 0 && tables[0].plan.Spec.Followed {
		err = s.openFollowed(ctx, c, request)
	} else {
		c.work, err = s.open(ctx, request, 0)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Put implements [registry.ChangeTxn].
func (c *changes) Put(ctx context.Context, target int, rows registry.Batch) error {
	t := c.targets[target]
	if rows.Rows == 0 {
		return nil
	}
	t.start()
	return c.grow(ctx, t.puts.add(rows))
}

// Delete implements [registry.ChangeTxn].
func (c *changes) Delete(ctx context.Context, target int, keys registry.Batch) error {
	t := c.targets[target]
	if keys.Rows == 0 {
		return nil
	}
	t.start()
	for _, column := range keys.Columns {
		t.nullKeys = t.nullKeys || column.NullN() > 0
	}
	return c.grow(ctx, t.deletes.add(keys))
}

// spareBuffers has the buffers of committed puts, for reuse. While a backlog is worked off, every commit needs one of the same
// large size.
var spareBuffers sync.Pool

func (t *change) start() {
	if t.puts == nil {
		t.puts, t.deletes = newNumberer(t.table, t.Columns, 2*t.place), newNumberer(t.table, t.keyColumns(), 2*t.place+1)
		if spare, ok := spareBuffers.Get().(*[]byte); ok {
			t.puts.buffer = append((*spare)[:0], t.puts.buffer...)
		}
	}
}

func (c *changes) changed() []*change {
	return slices.DeleteFunc(slices.Clone(c.targets), func(t *change) bool { return t.puts == nil })
}

func (c *changes) grow(ctx context.Context, size int) error {
	if c.buffered += size; c.buffered < turnBytes || c.rewrites && c.buffered < rewriteBytes {
		return nil
	}
	if err := c.flush(ctx); err != nil || !c.full() {
		return err
	}
	return c.refused
}

func (c *changes) flush(ctx context.Context) error {
	c.buffered, c.rewrites = 0, false
	for _, t := range c.changed() {
		if !t.scratched {
			if err := c.exec(ctx, t.puts.createScratch(), t.deletes.createScratch()); err != nil {
				return err
			}
			t.scratched = true
		}
		if err := t.deletes.copy(ctx, c.PgConn(), nil); err != nil {
			return fmt.Errorf("deleting from `%s`: %w", t.plan.Spec.Name, session.Classify(err))
		}
		if err := c.sendPuts(ctx, t); err != nil {
			return err
		}
		t.puts.buffer, t.deletes.buffer = nil, nil // many targets must not each keep a full buffer
		t.puts.reset()
		t.deletes.reset()
	}
	return nil
}

// sendPuts copies the buffered rows, and refuses those with a value that its column's type won't take.
func (c *changes) sendPuts(ctx context.Context, t *change) error {
	data := t.puts.buffer[len(wire.CopyHeader):]
	starts := rowStarts(data)
	send := func(from, to int64) error {
		return c.guarded(ctx, func() error {
			rows := slices.Concat([]byte(wire.CopyHeader), data[starts[from]:starts[to]], []byte(wire.CopyTrailer))
			_, err := c.PgConn().CopyFrom(ctx, bytes.NewReader(rows), t.puts.copySQL())
			return t.puts.blame(err, "")
		})
	}
	return c.bisect(0, int64(len(starts)-1), send, func(row int64, cause *registry.RowError) error {
		return c.refuseFields(t, splitRow(data[starts[row]:]), cause)
	})
}

// tentatively runs some work in a savepoint that it then rolls back. That undoes whatever the work creates, locks or sets, such as
// the empty search path of a catalog query.
func (c *changes) tentatively(ctx context.Context, work func() error) error {
	if err := c.exec(ctx, savepoint); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	return c.exec(ctx, rollbackTo, release)
}

// guarded runs some work in a savepoint, so that the transaction can go on if it fails.
func (c *changes) guarded(ctx context.Context, work func() error) error {
	if err := c.exec(ctx, savepoint); err != nil {
		return err
	}
	if err := work(); err != nil {
		return c.recoverFrom(ctx, err)
	}
	return c.exec(ctx, release)
}

// bisect tries the rows from one number up to another, and halves each range that fails, until it has the rows at fault.
func (c *changes) bisect(from, to int64, try func(from, to int64) error, found func(row int64, cause *registry.RowError) error) error {
	if from == to || c.full() {
		return nil
	}
	err := try(from, to)
	cause, bad := errors.AsType[*registry.RowError](err)
	switch {
	case !bad:
		return err
	case to-from == 1:
		return found(from, cause)
	}
	if err := c.bisect(from, (from+to)/2, try, found); err != nil {
		return err
	}
	return c.bisect((from+to)/2, to, try, found)
}

// Commit implements [registry.ChangeTxn].
func (c *changes) Commit(ctx context.Context) error {
	if len(c.changed()) == 0 {
		return c.commit(ctx)
	}
	if done, err := c.rewrite(ctx); done || err != nil {
		return err
	}
	for _, stage := range [][]func(context.Context) error{
		{c.flush, c.indexPuts, c.checkCasts},
		{c.describe, c.findRows, c.askGuards},
		{c.checkKeys, c.checkLinks, c.checkMore},
		{c.apply},
	} {
		for _, step := range stage {
			if err := step(ctx); err != nil {
				return session.Classify(err)
			}
		}
		if len(c.refused) > 0 {
			return c.refused
		}
	}
	return nil
}

// Abort implements [registry.ChangeTxn].
func (c *changes) Abort(ctx context.Context) {
	if c.Rollback(ctx); c.abandoned != nil {
		c.abandoned()
	}
}
