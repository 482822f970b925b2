package profile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Request says what to profile. Only Source, Names and Entities are needed.
type Request struct {
	Source core.Source
	// Names are the entities' names as Discover took them, and Entities what it gave for each, with All set.
	Names    []string
	Entities []core.Entity
	// Sample is the most records to read of each entity, or 0 for all. The keys of an entity that
	// the sample seems to refer to are still all read.
	Sample int64

	// Workers is how many partitions are read at once.
	Workers int
	Limits  core.BatchLimits
	// Memory is for the values' hashes. Those that don't fit go to files in Scratch, or the system's temporary directory.
	Memory  int64
	Scratch string
	// Pace, if set, hears of each batch, and may hold the reader back.
	Pace func(ctx context.Context, rows int) error
}

// profiler holds the state of one [Take].
type profiler struct {
	Request
	readers []*reader
	// numbers has each entity's index, plus one.
	numbers map[string]uint32
	// lastID numbers the nodes, and lastRecord the records.
	lastID, lastRecord atomic.Uint32
	// idle has the walkers that are not in use. There are as many as workers, so taking one also limits the connections in use.
	idle   chan *walker
	spools []*spool
	ranges int

	tallies   []*tally
	referents []*referent
	// primary has the referent that is each entity's key, by the entity's number.
	primary []*referent
}

// Take reads the entities and describes them.
func Take(ctx context.Context, request Request) (*Profile, error) {
	t := newProfiler(request)
	defer func() {
		for _, s := range t.spools {
			s.close()
		}
	}()
	if err := t.pass(ctx, t.readers); err != nil {
		return nil, err
	}
	for _, r := range t.readers {
		t.describeEntity(r)
	}
	t.findHints()
	if err := t.count(ctx); err != nil {
		return nil, err
	}
	if err := t.readSuspectedKeys(ctx); err != nil {
		return nil, err
	}
	p := &Profile{References: []Reference{}}
	for _, r := range t.readers {
		p.Entities = append(p.Entities, r.result)
	}
	for _, tally := range t.tallies {
		if tally.field != nil {
			t.complete(tally)
			tally.found = tally.references()
		}
	}
	if err := t.findUniqueReferences(ctx); err != nil {
		return nil, err
	}
	for _, tally := range t.tallies {
		p.References = append(p.References, tally.found...)
	}
	return p, nil
}

func newProfiler(request Request) *profiler {
	t := &profiler{Request: request, numbers: map[string]uint32{}}
	t.Workers, t.Memory = cmp.Or(t.Workers, min(runtime.GOMAXPROCS(0), 4)), cmp.Or(t.Memory, 64<<20)
	t.Limits = cmp.Or(t.Limits, core.BatchLimits{Rows: 10_000, Bytes: 512 << 10})
	t.idle = make(chan *walker, t.Workers)
	for range t.Workers {
		t.idle <- &walker{profiler: t}
	}
	var size int64
	for i, entity := range t.Entities {
		t.readers = append(t.readers, newReader(t.Names[i], entity, t.Sample))
		t.numbers[t.Names[i]] = uint32(i + 1) //nolint:gosec // there are fewer
		size += min(entity.Rows, cmp.Or(t.Sample, entity.Rows)) * entity.RowBytes
	}
	t.ranges, t.Memory = rangesFor(size), min(t.Memory, memoryFor(size))
	return t
}

// pass reads some entities into a spool of their own.
func (t *profiler) pass(ctx context.Context, readers []*reader) (err error) {
	s := &spool{sorter: spill.NewSorter(t.Scratch, t.Memory), sizes: make([]atomic.Int64, t.ranges)}
	t.spools = append(t.spools, s)
	t.eachWalker(func(w *walker) { w.out = &spoolWriter{to: s, blocks: make([][]byte, t.ranges)} })
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(t.Workers)
	for _, r := range readers {
		group.Go(func() error {
			if err := diag.Guard(func() error { return t.read(groupCtx, r) }); err != nil {
				return fmt.Errorf("reading `%s`: %w", r.result.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if t.eachWalker(func(w *walker) { err = errors.Join(err, w.out.finish()) }); err == nil {
		s.sorted, err = s.sorter.Sort(ctx)
	}
	return err
}

// eachWalker calls do for every walker. They must all be idle.
func (t *profiler) eachWalker(do func(*walker)) {
	for range t.Workers {
		w := <-t.idle
		do(w)
		t.idle <- w
	}
}

// withWalker waits for a walker, and afterwards writes what it has gathered.
func (t *profiler) withWalker(ctx context.Context, do func(*walker) error) error {
	w := <-t.idle
	defer func() { t.idle <- w }()
	if err := ctx.Err(); err != nil {
		return err
	}
	err := diag.Guard(func() error { return do(w) })
	w.flush()
	return cmp.Or(err, w.out.err)
}

// readSuspectedKeys reads all the keys of the sampled entities that some field seems to refer to, and counts again. Otherwise a
// reference to a record outside the sample would be counted as dangling.
func (t *profiler) readSuspectedKeys(ctx context.Context) error {
	referents := t.suspected()
	if len(referents) == 0 {
		return nil
	}
	readers := make([]*reader, len(referents))
	for i, to := range referents {
		readers[i] = to.field.entity.ofField(to.field.node.name)
	}
	if err := t.pass(ctx, readers); err != nil {
		return err
	}
	for i, to := range referents {
		keys := readers[i].root.byName[to.field.node.name]
		if keys == nil { // the entity has been emptied
			continue
		}
		to.keys, to.mixed = &tally{node: keys, keyOf: to, common: keys.present()}, len(keys.kinds) > 1
		t.tallies = append(t.tallies, to.keys)
	}
	return t.count(ctx)
}

// namedFields leaves out the catch-all.
func namedFields(entity core.Entity) []core.Field {
	return slices.DeleteFunc(slices.Clone(entity.Fields), func(field core.Field) bool { return field.Rest })
}
