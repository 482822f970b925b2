// Package follow keeps a run's targets current, a round of changes at a time.
//
// A source's log says only which records have changed. We call those dirty. A round reads the dirty records again in
// one snapshot, shapes them as a load would, and replaces their rows. So there is one path for values, and a record
// that changed a thousand times is written once.
//
// A round can be stopped anywhere and run again from the stored position, because:
//   - replacing a record's rows by key gives the same result however often it is done;
//   - links are added before the rows that they describe, and removed after;
//   - rows with no key would be doubled by a repeat, so their flow is first marked for a resync, which compares it
//     in full;
//   - the position is stored last, and only then is the source told to forget what came before it.
//
// To apply changes, call [Follower.Round] (round.go). It gathers the dirty keys (dirty.go) and groups them into commits
// (refresh.go). For each flow in a commit it reads the records (part.go) and decides what to put and delete
// (prepare.go). Links (links.go, trace.go) say which rows a record had before, and letters.go keeps the dead letters.
//
// To prove the targets while writes go on, call [Follower.Verify] (verify.go). From then on each round reads back what
// it wrote (readback.go). Flows that the log doesn't cover are brought up to date by [Follower.SyncUnfollowed]
// (resync.go).
package follow

import (
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Follower runs the rounds of a run that this process owns. Its methods must be called from one goroutine.
type Follower struct {
	// pipe reads in the snapshots of the round under way.
	pipe    *pipeline.Pipeline
	journal *journal.Journal
	logs    []plan.Log
	flows   []*flow
	byName  map[string]*flow
	letters *letters
	links   *links // nil if no flow needs any

	// opening is held while a flow's transformer is opened.
	opening sync.Mutex
	// enforcesForeignKeys means that some target's foreign keys could not be postponed until cutover.
	enforcesForeignKeys bool
	// retriedConflicts means that this process has retried the conflicts at least once. See [round.retryConflicts].
	retriedConflicts bool
	// readsBack has each round check what it wrote.
	readsBack bool
	// faults are the differences that reading back has found, and that no verification has reported yet.
	mu     sync.Mutex
	faults []journal.Check
	// adjusted has the counts of what policies did in this process's syncs. Unless it is nil, it is saved as the
	// state's Adjusted.
	adjusted map[string]map[string]int64

	// saved is when the state was last stored, and lastBegan is when the last finished round began.
	saved, lastBegan time.Time
	// worstLag is the longest lag since the last sample.
	worstLag time.Duration
}

// flow is a flow as rounds see it.
type flow struct {
	*plan.Flow
	index   int
	sink    core.Receiver
	targets []*target
	// keyTypes are the types of the main source's key, in the form that a lookup takes. valueTypes are those of a
	// [pipeline.Key]'s Values, which hold the key twice: in that form, and in the one that a plain copy writes.
	keyTypes, valueTypes []core.Type
	// derived means that each target's key is a copy of the record's key. A record's rows can then be found without
	// links.
	derived bool
	// weight is the fraction of a commit that one record fills. A commit is full at 1.
	weight float64
	// keylessCompared means that [Follower.CompareKeyless] has compared the flow, and that no round has changed it since.
	keylessCompared bool
	// transformer is opened when a round first needs it. It is closed when an entity that it has staged for a join
	// changes.
	transformer *shape.Transformer
}

// target is one of a flow's targets.
type target struct {
	*core.TargetPlan
	index int
	// key is the target's key if keyed is set, and otherwise all of its columns.
	key      record.Columns
	keyTypes []core.Type
	keyed    bool
	// from says, in a derived flow, how each column of the key comes from a record's.
	from []derivation
}

// derivation says how a column of a target's key is made: from which of a [pipeline.Key]'s Values, and by what
// conversion, if any.
type derivation struct {
	value      int
	conversion *convert.Conversion
}

// New prepares the rounds of a run whose load is done. dir is the directory for the file of links.
func New(ctx context.Context, pipe *pipeline.Pipeline, j *journal.Journal, dir string) (*Follower, error) {
	f := &Follower{pipe: pipe.Live(), journal: j, logs: j.Plan.Logs(j.Run), byName: map[string]*flow{}, readsBack: j.Following.Verified}
	f.pipe.InRounds = true
	for i, planned := range j.Plan.Flows {
		f.flows = append(f.flows, newFlow(i, planned, pipe.Connections.Get(planned.Sink).Sink))
		f.byName[planned.Name], f.enforcesForeignKeys = f.flows[i], f.enforcesForeignKeys || slices.ContainsFunc(planned.Targets, hasEnforced)
	}
	err := f.pipe.Retry(ctx, "reading the dead letters", f.openLetters)
	if err == nil && slices.ContainsFunc(f.flows, (*flow).hasLinks) {
		err = f.openLinks(ctx, dir)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Close frees what the rounds hold.
func (f *Follower) Close() {
	for _, flow := range f.flows {
		flow.closeTransformer()
	}
	f.links.close()
}

func (fl *flow) closeTransformer() {
	if fl.transformer != nil {
		fl.transformer.Close()
		fl.transformer = nil
	}
}

func newFlow(index int, planned *plan.Flow, sink core.Sink) *flow {
	fl := &flow{Flow: planned, index: index, sink: sink.(core.Receiver), derived: !planned.HoldsOthers()}
	fl.weight = weightOf(fl.Sources, fl.Program.Joins())
	if fl.byKey() {
		fl.keyTypes, fl.valueTypes = core.TypesOf(plan.TypedKey(fl.MainSource().Entity)), core.TypesOf(fl.KeySelections())
	}
	for i := range planned.Targets {
		t := &target{TargetPlan: &planned.Targets[i], index: i}
		t.key, t.keyed = record.KeyOf(sink, t.TargetPlan)
		for _, column := range t.key.Planned() {
			t.keyTypes = append(t.keyTypes, column.Type)
		}
		t.from = fl.derive(t)
		fl.targets, fl.derived = append(fl.targets, t), fl.derived && t.from != nil
	}
	return fl
}

// derive says how a target's key is made from the main source's key. It returns nil unless it is a plain copy.
func (fl *flow) derive(t *target) (from []derivation) {
	fields := fl.MainSource().Entity.Key
	if !fl.byKey() || !t.keyed || len(t.Key) != len(fields) {
		return nil
	}
	for _, column := range t.key.Planned() {
		spec := slices.IndexFunc(t.Spec.Columns, func(spec core.ColumnSpec) bool { return spec.Name == column.Name })
		if spec < 0 {
			return nil
		}
		at := slices.Index(fields, t.Spec.Columns[spec].Field)
		if at < 0 || slices.ContainsFunc(from, func(d derivation) bool { return d.value%len(fields) == at }) {
			return nil
		}
		if native := len(fields) + at; column.Type.Kind == core.KindOpaque && fl.valueTypes[native].Kind == core.KindOpaque {
			from = append(from, derivation{value: native})
			continue
		}
		// A conversion to another kind might turn two keys into one.
		conversion, err := convert.New(fl.keyTypes[at], column.Type, convert.Exact)
		if err != nil || !sameFamily(fl.keyTypes[at], column.Type) {
			return nil
		}
		from = append(from, derivation{at, conversion})
	}
	return from
}

func sameFamily(a, b core.Type) bool {
	integers := []core.Kind{core.KindInt16, core.KindInt32, core.KindInt64}
	return a.Kind == b.Kind && a.Padded == b.Padded && a.Kind != core.KindJSON || slices.Contains(integers, a.Kind) && slices.Contains(integers, b.Kind)
}

func (fl *flow) byKey() bool { return fl.Coverage.Level == core.ByKey }

// byRows reports whether the flow's changes come from the log as whole rows.
func (fl *flow) byRows() bool {
	return fl.Coverage.Level == core.ByRows || fl.Coverage.Level == core.ByInserts
}

func (fl *flow) hasLinks() bool { return fl.byKey() && (!fl.derived || len(fl.Sources) > 1) }

// allKeyed reports whether every target of the flow has a key, so that writing its rows again does no harm.
func (fl *flow) allKeyed() bool {
	return !slices.ContainsFunc(fl.targets, func(t *target) bool { return !t.keyed })
}

// rowKeys returns the key of each row. In a target with no key, a row is identified by a hash of all its columns.
func (t *target) rowKeys(rows core.Batch) []pipeline.Key {
	return t.identify(t.key.Of(rows))
}

// identify is rowKeys for a batch that has only the key's columns.
func (t *target) identify(keys core.Batch) []pipeline.Key {
	if t.keyed {
		return pipeline.KeysOf(keys, t.keyTypes)
	}
	identified := pipeline.KeysOf(keys, nil)
	for row, hash := range digest.Rows(t.Columns, keys) {
		identified[row].ID = string(binary.BigEndian.AppendUint64(nil, hash))
	}
	return identified
}

// derivedKeys returns the keys that some records' rows have in a target of a derived flow. It leaves out a key that
// doesn't fit the target's type, since no row can have it.
func (fl *flow) derivedKeys(t *target, records []pipeline.Key) []pipeline.Key {
	values, keys := pipeline.Decode(records, fl.valueTypes), core.Batch{Rows: len(records)}
	for _, from := range t.from {
		column := values.Columns[from.value]
		if from.conversion != nil {
			column, _ = from.conversion.Apply(column) // what fails is null
		}
		keys.Columns = append(keys.Columns, column)
	}
	return t.identify(pipeline.WithoutNulls(keys))
}

// keysNamed parses the names of records, as dead letters give them, back into keys. It leaves out a name that can't be
// parsed. The keys lack the form that a plain copy writes, so they serve only for a lookup.
func (fl *flow) keysNamed(names ...string) []pipeline.Key {
	keys := pipeline.KeysNamed(fl.MainSource().Entity, names)
	if keys.Rows == 0 {
		return nil
	}
	for _, t := range fl.valueTypes[len(fl.keyTypes):] {
		nulls := core.NewBuilder(t)
		for range keys.Rows {
			nulls.Null()
		}
		keys.Columns = append(keys.Columns, nulls.Finish())
	}
	return pipeline.KeysOf(keys, fl.keyTypes)
}

func plansOf(flows []*flow) []*plan.Flow {
	plans := make([]*plan.Flow, len(flows))
	for i, fl := range flows {
		plans[i] = fl.Flow
	}
	return plans
}

// bySink groups things by the sink of their flows, in the order first met.
func bySink[T any](all []T, flowOf func(T) *flow) (groups [][]T) {
	for _, one := range all {
		i := slices.IndexFunc(groups, func(group []T) bool { return flowOf(group[0]).Sink == flowOf(one).Sink })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], one)
	}
	return groups
}
