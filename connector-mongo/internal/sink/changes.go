package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

// changeTxn gathers changes, and writes nothing before Commit. That makes all deletions before any put, so a put row
// stays whatever was deleted, and finds the unique values of deleted rows free.
type changeTxn struct {
	targets []*changedTarget
	refused registry.RefusedRows
	// refusedBytes bounds the memory of refused.
	refusedBytes int
}

// changedTarget has the changes of one target.
type changedTarget struct {
	*outlet
	index int
	puts  spool
	// deletes has a document for each deleted row. Its _id is the row's, or a hash of the row where there is no key.
	deletes spool
	// deletesForeign means that a deleted row's _id could not be read as a key.
	deletesForeign bool
}

const maxRefusedBytes = 16 << 20

func (s Sink) BeginChanges(ctx context.Context, load registry.Load) (registry.ChangeTxn, error) {
	outlets, err := s.openOutlets(ctx, load.Targets, load.Holder)
	if err != nil {
		return nil, err
	}
	t := &changeTxn{}
	for i, o := range outlets {
		o.permit.attempt, o.wasEmpty = rand.Text(), false
		if load.Guards != nil {
			o.guard = load.Guards[i]
		}
		t.targets = append(t.targets, &changedTarget{outlet: o, index: i})
	}
	return t, nil
}

func (t *changeTxn) Put(_ context.Context, target int, rows registry.Batch) error {
	if rows.Rows == 0 {
		return nil
	}
	c := t.targets[target]
	encoder := c.encoder(rows)
	var refused registry.RefusedRows
	for row := range rows.Rows {
		if c.keyless() {
			encoder.generated = bson.NewObjectID()
		}
		var fault *registry.Fault
		if c.buffer, fault = encoder.append(c.buffer[:0], row); fault != nil {
			refused = append(refused, c.refusedRow(c.keyColumns(rows.Take([]int32{int32(row)})), c.faultError(fault)))
		} else if c.objectIDs && spellsObjectID(rawbson.Doc(c.buffer).Field("_id")) {
			refused = append(refused, c.refusedRow(c.keyColumns(rows.Take([]int32{int32(row)})), registry.RowError{Err: errHexKey}))
		} else if err := c.puts.add(c.buffer); err != nil {
			return err
		}
	}
	if refused != nil {
		return refused
	}
	return nil
}

func (c *changedTarget) refusedRow(key registry.Batch, cause registry.RowError) registry.RefusedRow {
	cause.Target = c.plan.Spec.Name
	return registry.RefusedRow{Target: c.index, Key: key, Cause: &cause}
}

func (t *changeTxn) Delete(_ context.Context, target int, keys registry.Batch) error {
	if keys.Rows == 0 {
		return nil
	}
	c := t.targets[target]
	encoder := c.keyLayout().encoder(keys)
	for row := range keys.Rows {
		var fault *registry.Fault
		if c.keyless() {
			c.buffer = rawbson.Wrap("_id", encoder.hash(row)).Data
		} else if c.buffer, fault = encoder.append(c.buffer[:0], row); fault != nil || hasNull(keys, row) {
			c.deletesForeign = true
			continue
		}
		if err := c.deletes.add(c.buffer); err != nil {
			return err
		}
	}
	return nil
}

func (t *changeTxn) Commit(ctx context.Context) error {
	defer t.Abort(ctx)
	for _, c := range t.targets {
		err := c.renew(ctx, c.permit)
		if err == nil {
			err = c.applyDeletes(ctx)
		}
		if err == nil {
			err = t.applyPuts(ctx, c)
		}
		if err != nil {
			c.endCommands(ctx)
			return c.RefuseIfForbidden(fmt.Errorf("writing to `%s`: %w", c.plan.Spec.Name, err), c.plan.Spec.Name, "readWrite")
		}
	}
	if t.refused != nil {
		return t.refused
	}
	return nil
}

// applyPuts first stores what it can in place. Documents that clash may be waiting for each other's unique values,
// so their old versions then make way.
func (t *changeTxn) applyPuts(ctx context.Context, c *changedTarget) error {
	var clashing, stillClashing, removed spool
	defer clashing.close()
	defer stillClashing.close()
	defer removed.close()
	err := t.putAll(ctx, c, &c.puts, &clashing)
	if err == nil {
		err = t.putAll(ctx, c, &clashing, &stillClashing) // later puts may have freed their values
	}
	if err == nil {
		err = stillClashing.each(func(documents []*document) error { return c.makeWay(ctx, documents, &removed) })
	}
	before := t.refusedBytes
	if err == nil {
		err = stillClashing.each(func(documents []*document) error {
			failures, err := c.add(ctx, documents)
			if err != nil {
				return err
			}
			return t.refuse(c, failures)
		})
	}
	if err != nil || t.refusedBytes == before {
		return err
	}
	return removed.each(func(documents []*document) error { return c.reinstate(ctx, documents) })
}

// putAll stores documents, and adds those that clash on a unique index to clashing.
func (t *changeTxn) putAll(ctx context.Context, c *changedTarget, from, clashing *spool) error {
	return from.each(func(documents []*document) error {
		failures, err := c.store(ctx, documents)
		if err != nil {
			return err
		}
		failures, duplicates := takeOut(failures, failure.isDuplicate)
		for _, d := range duplicates {
			if err := clashing.add(d.bson); err != nil {
				return err
			}
		}
		return t.refuse(c, failures)
	})
}

func (c *changedTarget) store(ctx context.Context, documents []*document) (failures []failure, err error) {
	if c.keyless() {
		if err := c.allowPuts(ctx, documents); err != nil {
			return nil, err
		}
		return c.add(ctx, documents)
	} else if c.shardKey == nil && c.guard == nil {
		return c.replace(ctx, documents)
	}
	err = c.lookUpInParts(ctx, documents, func(part []*document) error {
		if err := c.allowPuts(ctx, part); err != nil {
			return err
		}
		failed, err := c.put(ctx, part)
		var olds []*document
		for _, f := range failed {
			if c.moves(f.document) {
				olds = append(olds, &document{bson: f.old[0]})
			}
		}
		if failures = append(failures, failed...); err != nil {
			return err
		}
		return c.reinstate(ctx, olds)
	})
	return failures, err
}

// makeWay deletes the old versions of documents, and keeps them.
func (c *changedTarget) makeWay(ctx context.Context, documents []*document, removed *spool) error {
	return c.lookUpInParts(ctx, documents, func(part []*document) error {
		var replaced []*document
		for _, d := range part {
			if len(d.old) == 0 || c.isAnotherRow(d) {
				continue
			}
			if err := removed.add(d.old[0]); err != nil {
				return err
			}
			replaced = append(replaced, d)
		}
		return c.removeOld(ctx, replaced)
	})
}

// reinstate inserts the old documents whose new versions were refused, if the server still takes them.
// One that it doesn't take is no loss, since a rejected record has no rows in a synced target.
func (c *changedTarget) reinstate(ctx context.Context, documents []*document) error {
	return c.lookUpInParts(ctx, documents, func(part []*document) error {
		_, err := c.add(ctx, slices.DeleteFunc(slices.Clone(part), func(d *document) bool { return len(d.old) > 0 }))
		return err
	})
}

// refuse reads the keys of refused documents back into rows.
func (t *changeTxn) refuse(c *changedTarget, failures []failure) error {
	selections := c.keyLayout().selections()
	for _, f := range failures {
		const overhead = 1 << 10
		if t.refusedBytes += overhead + len(f.id().Data); c.keyless() {
			t.refusedBytes += len(f.bson)
		}
		if t.refusedBytes > maxRefusedBytes && t.refused != nil {
			continue
		}
		decoder := decode.New(selections, decode.Written, registry.BatchLimits{Rows: 1, Bytes: scanLimits.Bytes}, func(key registry.Batch) error {
			t.refused = append(t.refused, c.refusedRow(key, c.rowError(f)))
			return nil
		})
		if err := errors.Join(decoder.Add(f.bson), decoder.Flush()); err != nil {
			return err
		}
	}
	return nil
}

func (t *changeTxn) Abort(context.Context) {
	for _, c := range t.targets {
		c.puts.close()
		c.deletes.close()
	}
}
