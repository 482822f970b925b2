package pipeline

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// RowHash stands for a whole row.
type RowHash [8]byte

// HashRow takes a row's content, as a [core.RowScanner] gives it.
func HashRow(content []byte) (hash RowHash) {
	binary.BigEndian.PutUint64(hash[:], xxh3.Hash(content))
	return hash
}

// Number is the hash in the form that a digest adds up.
func (h RowHash) Number() uint64 { return binary.BigEndian.Uint64(h[:]) }

// OwnRows lists, by their hashes, the rows of a target that a run knows to be ferry's: those that it found as ferry had left them,
// and those that it has written under a guard. An insert, append or upsert keeps one for each target whose key comes from id_for,
// and so does a sync that completes a load. The list is in the state store, and only grows.
type OwnRows struct {
	store  core.BookStore
	book   core.Book
	target string
	// loaded is the list as it was when it was opened.
	loaded *spill.Table
}

// hashesToAnEntry keeps an entry of the list at 256 KiB.
const hashesToAnEntry = 32 << 10

// section is the start of an entry's key, and says who added the entry. It lets a partition read what its earlier attempts have
// added without reading the whole list.
type section [4]byte

var adoptedRows, syncedRows = section{3: 1}, section{3: 2}

func partitionRows(index int) (s section) {
	binary.BigEndian.PutUint32(s[:], uint32(index)+3)
	return s
}

// ListsOwnRows reports whether a run keeps [OwnRows] for a target.
func (p *Pipeline) ListsOwnRows(j *journal.Journal, flow *plan.Flow, t int) bool {
	_, stores := j.Store.(core.BookStore)
	_, scans := p.Connections.Get(flow.Sink).Sink.(core.RowScanner)
	keepsRows := flow.Mode != core.ModeReplace && flow.Mode != core.ModeSync
	inFormat1 := flow.Planned == nil
	return stores && scans && keepsRows && j.Run != "" && !inFormat1 && !j.Plan.Follow && flow.IDKeyOf(t) != nil
}

// GuardsOwnRows reports whether the sink asks that list before it replaces a row.
func (p *Pipeline) GuardsOwnRows(j *journal.Journal, flow *plan.Flow, t int) bool {
	return flow.Mode == core.ModeUpsert && p.ListsOwnRows(j, flow, t) && p.Connections.Get(flow.Sink).Sink.Caps().Guards
}

// OwnRowsOf does no I/O. The target must be one of [Pipeline.ListsOwnRows].
func OwnRowsOf(j *journal.Journal, flow *plan.Flow, t int) *OwnRows {
	return rowList(j, "rows", flow, t)
}

func rowList(j *journal.Journal, kind string, flow *plan.Flow, t int) *OwnRows {
	target := flow.Targets[t].Spec.Name
	return &OwnRows{store: j.Store.(core.BookStore), book: core.Book{Run: j.Run, Name: fmt.Sprintf("%s %q %q", kind, flow.Sink, target)}, target: target}
}

// LoadOwnRows readies a list for Has, until Close. It sorts the list on disk, beyond that much memory.
func (p *Pipeline) LoadOwnRows(ctx context.Context, list *OwnRows, memory int64) error {
	return p.Retry(ctx, "reading the list of ferry's rows", func(ctx context.Context) (err error) {
		sorter := spill.NewSorter(p.Scratch, memory)
		defer sorter.Close()
		if err = list.each(ctx, nil, func(hash RowHash) error { return sorter.Add(hash[:], nil) }); err == nil {
			list.loaded, err = sorter.Sort(ctx)
		}
		return err
	})
}

// Close frees what [Pipeline.LoadOwnRows] has taken.
func (o *OwnRows) Close() {
	if o != nil && o.loaded != nil {
		o.loaded.Close()
	}
}

// each visits the hashes in the stored entries whose keys start with prefix.
func (o *OwnRows) each(ctx context.Context, prefix []byte, visit func(RowHash) error) error {
	var after core.EntryKey
	copy(after[:], prefix)
	// Pages start small, since most sections are.
	for page := 1; ; page = min(2*page, 8) {
		entries, err := o.store.EntriesAfter(ctx, o.book, after, page)
		for _, entry := range entries {
			if !bytes.HasPrefix(entry.Key[:], prefix) {
				return err
			}
			for hash := range slices.Chunk(entry.Value, len(RowHash{})) {
				if err := visit(RowHash(hash)); err != nil {
					return err
				}
			}
			after = entry.Key
		}
		if err != nil || len(entries) < page {
			return err
		}
	}
}

// Has reports whether the list had a row when it was loaded.
func (o *OwnRows) Has(hash RowHash) (found bool, _ error) {
	err := o.loaded.Find(hash[:], func([]byte) error {
		found = true
		return nil
	})
	return found, err
}

// add stores hashes, given one after the other. An entry is named by its section and content, so a repeat adds nothing.
func (o *OwnRows) add(ctx context.Context, to section, hashes []byte) error {
	for value := range slices.Chunk(hashes, hashesToAnEntry*len(RowHash{})) {
		key := sha256.Sum256(value)
		copy(key[:], to[:])
		if _, err := o.store.Swap(ctx, o.book, []core.Change{{Entry: core.Entry{Key: key, Stamp: 1, Value: value}}}); err != nil {
			return err
		}
	}
	return nil
}

// Adopt adds the rows whose hashes are the keys of a table.
func (o *OwnRows) Adopt(ctx context.Context, rows *spill.Table) error {
	var hashes []byte
	err := rows.Scan(ctx, func(hash, _ []byte) (err error) {
		if hashes = append(hashes, hash...); len(hashes) == hashesToAnEntry*len(hash) {
			err, hashes = o.add(ctx, adoptedRows, hashes), nil
		}
		return err
	})
	return errors.Join(err, o.add(ctx, adoptedRows, hashes))
}

// Forget removes the list.
func (o *OwnRows) Forget(ctx context.Context) error { return o.store.DropBook(ctx, o.book) }

// rowGuard is a [core.RowGuard] that allows changes only to the rows in a list. It serves one transaction.
type rowGuard struct {
	own *OwnRows
	// section gets the rows that are written under this guard.
	section section
	// inSection is a copy of that section. It is nil until Check meets a row that the loaded list lacks.
	inSection map[RowHash]bool
	// allowsAll means that the user has asked to overwrite any row, as with --reuse-ids. The guard then only lists what is written.
	allowsAll bool
	unsaved   []byte
	// hasRefused means that Check has met a row that is not in the list.
	hasRefused bool
}

var errNotAsLeft = errors.New("the row with its id is not as ferry left it; if it may be overwritten, start a new run with --reuse-ids")

func (g *rowGuard) Check(ctx context.Context, content []byte) error {
	if g.allowsAll {
		return nil
	}
	wanted := HashRow(content)
	found, err := g.own.Has(wanted)
	if err == nil && !found { // an earlier attempt may have written it since the list was loaded
		found, err = g.isInSection(ctx, wanted)
	}
	if err != nil || found {
		return err
	}
	g.hasRefused = true
	return &core.RowError{Target: g.own.target, Err: errNotAsLeft}
}

func (g *rowGuard) isInSection(ctx context.Context, wanted RowHash) (bool, error) {
	if g.inSection == nil {
		hashes := map[RowHash]bool{}
		err := g.own.each(ctx, g.section[:], func(hash RowHash) error {
			hashes[hash] = true
			return nil
		})
		if err != nil {
			return false, err
		}
		g.inSection = hashes
	}
	return g.inSection[wanted], nil
}

func (g *rowGuard) Note(content []byte) {
	hash := HashRow(content)
	g.unsaved = append(g.unsaved, hash[:]...)
}

func (g *rowGuard) Save(ctx context.Context) error {
	if g.inSection != nil {
		for hash := range slices.Chunk(g.unsaved, len(RowHash{})) {
			g.inSection[RowHash(hash)] = true
		}
	}
	err := g.own.add(ctx, g.section, g.unsaved)
	if err == nil {
		g.unsaved = g.unsaved[:0]
	}
	return err
}

// rowGuards has an entry for each target, which is nil where there is no guard.
type rowGuards []*rowGuard

func (g rowGuards) close() {
	for _, guard := range g {
		if guard != nil {
			guard.own.Close()
		}
	}
}

// forSink gives nil if no target has a guard.
func (g rowGuards) forSink() (guards []core.RowGuard) {
	for t, guard := range g {
		if guard == nil {
			continue
		}
		if guards == nil {
			guards = make([]core.RowGuard, len(g))
		}
		guards[t] = guard
	}
	return guards
}

// loadOwnRows loads the list of each target that needs a guard.
func (l *Loader) loadOwnRows(ctx context.Context) error {
	l.own = make([]*OwnRows, len(l.flow.Targets))
	for t := range l.flow.Targets {
		if !l.pipe.GuardsOwnRows(l.journal, l.flow, t) {
			continue
		}
		l.own[t] = OwnRowsOf(l.journal, l.flow, t)
		if err := l.pipe.LoadOwnRows(ctx, l.own[t], l.pipe.SortMemory(2*l.pipe.Connections.Workers)); err != nil {
			return err
		}
	}
	return nil
}

// guards returns new guards for an attempt at a partition, or nil if no target needs one.
func (l *Loader) guards(partition int) []core.RowGuard {
	guards := make(rowGuards, len(l.own))
	for t, own := range l.own {
		if own != nil {
			guards[t] = &rowGuard{own: own, section: partitionRows(partition), allowsAll: l.journal.Header.ReuseIDs}
		}
	}
	return guards.forSink()
}
