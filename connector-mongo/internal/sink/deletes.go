package sink

import (
	"context"
	"crypto/sha256"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// keyLayout is the layout of the rows that Delete takes: the key's columns, or all if there is no key.
func (l layout) keyLayout() layout {
	if l.keyless() {
		return l
	}
	plan := &registry.TargetPlan{Key: l.plan.Key}
	for _, i := range l.key {
		plan.Columns = append(plan.Columns, l.plan.Columns[i])
	}
	return layoutOf(plan)
}

// keyColumns turns rows into what Delete takes.
func (l layout) keyColumns(rows registry.Batch) registry.Batch {
	if l.keyless() {
		return rows
	}
	keys := registry.Batch{Rows: rows.Rows}
	for _, i := range l.key {
		keys.Columns = append(keys.Columns, rows.Columns[i])
	}
	return keys
}

func hasNull(batch registry.Batch, row int) bool {
	return slices.ContainsFunc(batch.Columns, func(column arrow.Array) bool { return column.IsNull(row) })
}

type rowHash [16]byte

// hash returns a binary value that is the same for equal rows.
func (e *rowEncoder) hash(row int) rawbson.Value {
	var fields []byte
	for _, column := range e.columns {
		// The flow never wrote a value that can't be encoded, so all such values may hash alike.
		if grown, err := column.AppendField(fields, "", row); err == nil {
			fields = append(grown, 0)
		} else {
			fields = append(fields, byte(rawbson.MinKey))
		}
	}
	sum := sha256.Sum256(fields)
	return rawbson.Value{Type: rawbson.Binary, Data: rawbson.AppendBinary(nil, rawbson.SubtypeGeneric, sum[:len(rowHash{})])}
}

func hashIn(v rawbson.Value) rowHash {
	_, data := v.Binary()
	return rowHash(data)
}

func (c *changedTarget) applyDeletes(ctx context.Context) error {
	if c.keyless() {
		return c.deleteEqualRows(ctx)
	}
	if c.deletesForeign {
		if err := c.findForeign(ctx); err != nil {
			return err
		}
	}
	return c.deletes.each(func(documents []*document) error { return c.removeAllowed(ctx, documents) })
}

// scanKeys reads the whole collection as rows of the key layout, and passes each batch to visit with its documents' handles.
func (c *changedTarget) scanKeys(ctx context.Context, visit func(keys registry.Batch, ids []rawbson.Value) error) error {
	l := c.keyLayout()
	var clauses bson.D
	if !c.keyless() {
		clauses = idsOnly
	}
	var ids []rawbson.Value
	decoder := decode.New(l.selections(), decode.Written, scanLimits, func(keys registry.Batch) error {
		defer func() { ids = ids[keys.Rows:] }()
		return visit(keys, ids[:keys.Rows])
	})
	err := c.Find(ctx, c.collection, clauses, server.PaceFor(scanLimits, guessedDocumentBytes), func(document []byte) error {
		ids = append(ids, c.handle(document))
		return decoder.Add(l.withoutForeignID(document))
	})
	if err != nil {
		return err
	}
	return decoder.Flush()
}

// findForeign adds to the deletions the documents whose _id is no value of the key, such as an ObjectId among numbers.
func (c *changedTarget) findForeign(ctx context.Context) error {
	return c.scanKeys(ctx, func(keys registry.Batch, ids []rawbson.Value) error {
		encoder := c.keyLayout().encoder(keys)
		for row, id := range ids {
			var fault *registry.Fault
			if c.buffer, fault = encoder.append(c.buffer[:0], row); fault == nil && !hasNull(keys, row) {
				continue
			}
			if err := c.deletes.add(rawbson.Wrap("_id", id).Data); err != nil {
				return err
			}
		}
		return nil
	})
}

// deleteEqualRows deletes from a target with no key. It scans the collection once for each million different rows to delete.
func (c *changedTarget) deleteEqualRows(ctx context.Context) error {
	const mostHashes = 1 << 20
	wanted := map[rowHash]int{}
	err := c.deletes.each(func(documents []*document) error {
		for _, d := range documents {
			wanted[hashIn(d.id())]++
		}
		if len(wanted) < mostHashes {
			return nil
		}
		defer clear(wanted)
		return c.deleteWanted(ctx, wanted)
	})
	if err != nil || len(wanted) == 0 {
		return err
	}
	return c.deleteWanted(ctx, wanted)
}

// deleteWanted deletes as many rows of each hash as wanted says. A value that can't be read hashes as a null. Rows with such a
// value are deleted first, so that an intact row with the same hash is the one that stays.
func (c *changedTarget) deleteWanted(ctx context.Context, wanted map[rowHash]int) error {
	var unreadable, readable spool
	defer unreadable.close()
	defer readable.close()
	err := c.scanKeys(ctx, func(rows registry.Batch, ids []rawbson.Value) error {
		encoder, faulty := c.encoder(rows), map[int]bool{}
		for _, fault := range rows.Faults {
			faulty[fault.Row] = true
		}
		for row, id := range ids {
			hash, candidates := encoder.hash(row), &readable
			if wanted[hashIn(hash)] == 0 {
				continue
			}
			if faulty[row] {
				candidates = &unreadable
			}
			candidate, start := rawbson.Begin(c.buffer[:0])
			c.buffer = rawbson.End(rawbson.AppendField(rawbson.AppendField(candidate, "_id", id), "hash", hash), start)
			if err := candidates.add(c.buffer); err != nil {
				return err
			}
		}
		return nil
	})
	remove := func(candidates []*document) error {
		var chosen []*document
		for _, d := range candidates {
			if hash := hashIn(rawbson.Doc(d.bson).Field("hash")); wanted[hash] > 0 {
				wanted[hash]--
				chosen = append(chosen, d)
			}
		}
		return c.removeAllowed(ctx, chosen)
	}
	if err == nil {
		err = unreadable.each(remove)
	}
	if err == nil {
		err = readable.each(remove)
	}
	return err
}
