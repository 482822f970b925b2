package profile

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/core"
)

const (
	// mostNodes is the most paths that are described of one entity.
	mostNodes = 20_000
	// leastPartitionRows is what makes a partition worth a query of its own.
	leastPartitionRows = 10_000
)

var (
	errSampled  = errors.New("the sample is complete")
	errTooLarge = errors.New("there are too many fields to read side by side")
)

// reader reads one entity.
type reader struct {
	entity core.Entity
	// pinned are the fields that discovery found. For a table, selections has an entry for each. For a collection it has one,
	// for the whole document.
	pinned     []core.Field
	selections []core.Selection
	sample     int64

	root   *node
	result *Entity
	// fields has the tallies of the top-level fields.
	fields map[string]*tally
}

var document = core.Type{Kind: core.KindJSON, Extended: true}

func newReader(name string, entity core.Entity, sample int64) *reader {
	r := &reader{entity: entity, pinned: namedFields(entity), sample: sample, result: &Entity{Name: name, Key: entity.Key}, fields: map[string]*tally{}}
	if entity.Schemaless {
		r.selections = []core.Selection{{Type: document}}
		return r
	}
	for _, field := range r.pinned {
		r.selections = append(r.selections, core.Selection{Path: []string{field.Name}, Type: field.Type, Native: field.Native})
	}
	return r
}

// ofField returns a reader of one field in all the records.
func (r *reader) ofField(name string) *reader {
	one := &reader{entity: r.entity, pinned: []core.Field{{Name: name}}, result: &Entity{Name: r.result.Name}}
	if r.entity.Schemaless {
		one.selections = []core.Selection{{Path: []string{name}, Type: document}}
	} else {
		one.selections = []core.Selection{r.selections[slices.IndexFunc(r.pinned, func(field core.Field) bool { return field.Name == name })]}
	}
	return one
}

// size returns how many records the entity has. After a sample, that is an estimate.
func (r *reader) size() int64 {
	if r.result.Sampled {
		return max(r.entity.Rows, r.result.Records+1)
	}
	return r.result.Records
}

// part is what was read of one partition.
type part struct {
	root       *node
	unreadable int64
	sampled    bool
}

// read builds an entity's tree of nodes, reading its partitions side by side. Once a tree has mostNodes, it takes no new
// fields, so which ones it has would depend on timing. An entity that comes near that limit is therefore read again, as one
// partition.
func (t *profiler) read(ctx context.Context, r *reader) error {
	whole := []core.Partition{{}}
	partitions := whole
	if rows := max(r.entity.Rows/int64(t.Workers)+1, leastPartitionRows); r.sample == 0 && r.entity.Rows > rows {
		err := t.withWalker(ctx, func(*walker) (err error) {
			partitions, err = t.Source.Partition(ctx, r.entity, core.PartitionGoal{Rows: rows, Bytes: 2 * rows * max(r.entity.RowBytes, 1)})
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(partitions) > 1 {
		if err := t.readParts(ctx, r, partitions); !errors.Is(err, errTooLarge) {
			return err
		}
	}
	return t.readParts(ctx, r, whole)
}

func (t *profiler) readParts(ctx context.Context, r *reader, partitions []core.Partition) error {
	parts := make([]part, len(partitions))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(t.Workers)
	for i, partition := range partitions {
		group.Go(func() error {
			return t.withWalker(groupCtx, func(w *walker) error { return w.readPart(groupCtx, r, partition, &parts[i], len(parts) == 1) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return t.withWalker(ctx, func(w *walker) error {
		all := parts[0]
		for _, p := range parts[1:] {
			w.merge(all.root, p.root)
			all.unreadable += p.unreadable
		}
		if len(parts) > 1 && all.root.size() > mostNodes/4 {
			return errTooLarge
		}
		w.simplifyRecord(all.root)
		r.root, r.result.Unreadable, r.result.Sampled = all.root, all.unreadable, all.sampled
		return nil
	})
}

func (w *walker) readPart(ctx context.Context, r *reader, partition core.Partition, p *part, alone bool) error {
	if w.room = mostNodes; !alone {
		w.room /= 4
	}
	p.root = w.newNode("")
	for _, field := range r.pinned {
		child := w.newNode(field.Name)
		child.pinned = true
		w.adopt(p.root, child)
	}
	request := core.ReadRequest{Entity: r.entity, Partition: partition, Selections: r.selections, Limits: w.Limits}
	if r.sample > 0 && r.sample < int64(request.Limits.Rows) {
		request.Limits.Rows = int(r.sample) + 1 // one more shows that there are more
	}
	var read int64
	err := w.Source.Read(ctx, request, func(batch core.Batch) error {
		if p.sampled = r.sample > 0 && read+int64(batch.Rows) > r.sample; p.sampled {
			batch.Rows = int(r.sample - read)
		}
		read += int64(batch.Rows)
		w.addBatch(r, batch, p)
		switch {
		case p.sampled:
			return errSampled
		case w.room <= 0 && !alone:
			return errTooLarge
		case w.out.err != nil || w.Pace == nil:
			return w.out.err
		}
		return w.Pace(ctx, batch.Rows)
	})
	if errors.Is(err, errSampled) {
		return nil
	}
	return err
}

func (w *walker) addBatch(r *reader, batch core.Batch, p *part) {
	faulty := map[int]bool{}
	for _, fault := range batch.Faults {
		if fault.Row < batch.Rows {
			faulty[fault.Row] = true
		}
	}
	p.unreadable += int64(len(faulty))
	if rows := int64(batch.Rows - len(faulty)); rows > 0 && (len(r.selections) == 0 || len(r.selections[0].Path) > 0) {
		p.root.stats(kindObject).count += rows
	}
	record := w.lastRecord.Add(uint32(batch.Rows)) //nolint:gosec // it may wrap around
	for i := range r.selections {
		selection, n := &r.selections[i], p.root
		if len(selection.Path) > 0 {
			n = n.byName[selection.Path[0]]
		}
		for row := range batch.Rows {
			if len(faulty) == 0 || !faulty[row] {
				w.record = recordTag(record - uint32(row)) //nolint:gosec // so may this
				w.cell(n, &selection.Type, batch.Columns[i], row, len(selection.Path))
			}
		}
	}
	w.flush()
	if w.texts = w.texts[:0]; batch.Recycle != nil {
		batch.Recycle()
	}
}
