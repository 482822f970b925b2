package dryrun

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// keyChecker finds duplicate keys and orphans without writing to a sink. It sorts the values of every unique key together with
// the values of the foreign keys that refer to it. Equal values then lie side by side, and can be checked in bounded memory.
type keyChecker struct {
	pipe   *pipeline.Pipeline
	plan   *plan.Plan
	uses   []*use
	sorter *spill.Sorter
}

// use is a list of columns in one target that is either a key or a foreign key.
type use struct {
	flow   *plan.Flow
	target int
	names  []string
	// value spells a row's values, and says whether one is null.
	value func(batch core.Batch, row int) (text string, hasNull bool)
	// key is the index of the use that is the key: for a foreign key, the one that it refers to. Values are sorted under this
	// number.
	key uint32
	// unique is set if the values must be checked for duplicates, and reference if the columns are a foreign key.
	unique    *core.Unique
	reference *core.Reference
	// linked means that `on_orphan` has already dealt with the foreign key's orphans.
	linked bool
	// owner is set where an upsert may free a value, by replacing the row that has it.
	owner *owner
}

// owner describes how an upsert replaces a row. columns are the row's key or, in a child, its parent's key. key is the index of
// the use that has those values in the new rows.
type owner struct {
	columns record.Columns
	key     uint32
}

// role is what a row does with a value. The roles are in sorting order, so the rows that have a value come before those that
// refer to it.
type role byte

const (
	existingRow role = iota
	newRow
	referringRow
)

// entry is what is sorted for one row, under the value that it has or refers to. An existing row has no record and no name.
type entry struct {
	role        role
	record      uint64
	use         uint32
	owner, name []byte
	rows        rowCounts
}

func (e entry) append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(append(dst, byte(e.role)), e.record), e.use)
	return append(rowcode.AppendBytes(rowcode.AppendBytes(dst, e.owner), e.rows), e.name...)
}

func readEntry(value []byte) entry {
	owner, rest := rowcode.CutBytes(value[13:])
	rows, name := rowcode.CutBytes(rest)
	return entry{role(value[0]), binary.BigEndian.Uint64(value[1:]), binary.BigEndian.Uint32(value[9:]), owner, name, rows}
}

// sortKey makes the key to sort by from a value's text, since the two ends of a foreign key may differ in type.
func sortKey(dst []byte, key uint32, value string) []byte {
	return append(binary.BigEndian.AppendUint32(dst, key), value...)
}

func newKeyChecker(pipe *pipeline.Pipeline, p *plan.Plan) *keyChecker {
	k := &keyChecker{pipe: pipe, plan: p, sorter: spill.NewSorter(pipe.Scratch, pipe.SortMemory(4))}
	for _, flow := range p.Flows {
		for t := range flow.Targets {
			target := &flow.Targets[t]
			unproven := !target.Spec.KeyUnique || len(target.Spec.Key) == 0 || target.HadRows && flow.Mode == core.ModeAppend
			if len(target.Key) > 0 && unproven {
				if key := k.keyUse(flow, t, target.Key); key != nil {
					key.unique = &core.Unique{}
				}
			}
			for i := 0; target.Forecast != nil && i < len(target.Forecast.Uniques); i++ {
				k.addUnique(flow, t, &target.Forecast.Uniques[i])
			}
			for i := range target.References {
				k.addReference(p, flow, t, &target.References[i])
			}
		}
	}
	return k
}

func (k *keyChecker) sink(flow *plan.Flow) core.Sink { return k.pipe.Connections.Get(flow.Sink).Sink }

// keyUse returns the use for a key of a target, and adds one for each flow into that target if there is none yet. It returns
// nil if the flow doesn't give those columns.
func (k *keyChecker) keyUse(flow *plan.Flow, target int, names []string) *use {
	for _, u := range k.uses {
		if u.reference == nil && u.flow == flow && u.target == target && slices.Equal(u.names, names) {
			return u
		}
	}
	var ours *use
	key := uint32(len(k.uses))
	for _, share := range k.plan.Shares(flow, target) {
		if u := k.addUse(&use{flow: share.Flow, target: share.Target, names: names, key: key}); share.Flow == flow {
			ours = u
		}
	}
	return ours
}

func (k *keyChecker) addUse(u *use) *use {
	target := &u.flow.Targets[u.target]
	renderer, renders := k.sink(u.flow).(core.NativeRenderer)
	if columns, mapped := record.Pick(k.sink(u.flow), target, u.names); mapped {
		u.value = func(batch core.Batch, row int) (string, bool) {
			return columns.Text(batch, row), columns.HasNull(batch, row)
		}
	} else if target.Whole && renders {
		u.value = fieldsOfWhole(renderer, target, u.names)
	} else {
		return nil
	}
	k.uses = append(k.uses, u)
	return u
}

// fieldsOfWhole makes [use.value] for a target that gets whole documents, and so has no column for each field.
func fieldsOfWhole(renderer core.NativeRenderer, target *core.TargetPlan, names []string) func(core.Batch, int) (string, bool) {
	last := len(target.Columns) - 1
	return func(batch core.Batch, row int) (text string, hasNull bool) {
		whole := core.JSON(renderer.AppendNativeJSON(nil, target.Columns[last].Native, batch.Columns[last].(*array.Binary).Value(row)))
		separator := "["
		for _, name := range names {
			value := string(whole.Member(name))
			if value == "" || value == "null" {
				value, hasNull = "null", true
			}
			text, separator = text+separator+value, ","
		}
		return text + "]", hasNull
	}
}

func (k *keyChecker) addUnique(flow *plan.Flow, t int, unique *core.Unique) {
	target := &flow.Targets[t]
	if len(target.Key) > 0 && !slices.ContainsFunc(target.Key, func(name string) bool { return !slices.Contains(unique.Columns, name) }) {
		return // it holds if the key does
	}
	u := k.keyUse(flow, t, unique.Columns)
	if u == nil || u.unique != nil && !u.unique.Late {
		return
	}
	u.unique = unique
	if columns, keyed, ok := replacedBy(k.sink(flow), flow, t); ok && keepsRows(flow, t) {
		u.owner = &owner{columns, k.keyUse(flow, keyed, flow.Targets[keyed].Key).key}
	}
}

// replacedBy returns the columns by which an upsert replaces a target's rows: its key or, for a child, the columns that hold
// its parent's key. keyed is the index of the target that this key belongs to. ok is false if the flow replaces no rows so.
func replacedBy(sink core.Sink, flow *plan.Flow, t int) (columns record.Columns, keyed int, ok bool) {
	target := &flow.Targets[t]
	names, keyed := target.Key, t
	if len(target.Spec.ParentKey) > 0 {
		names = target.Spec.ParentKey
		keyed = slices.IndexFunc(flow.Targets, func(other core.TargetPlan) bool { return other.Spec.Name == target.Spec.Parent })
	}
	columns, ok = record.Pick(sink, target, names)
	_, hasKey := record.KeyOf(sink, &flow.Targets[keyed])
	return columns, keyed, ok && hasKey && flow.Mode == core.ModeUpsert
}

func (k *keyChecker) addReference(p *plan.Plan, flow *plan.Flow, target int, reference *core.Reference) {
	parent := p.Writer(flow.Sink, reference.Target)
	if parent == nil || plan.ToOwnParent(flow.Targets[target].Spec, *reference) || parent.FedBy() != "" {
		return
	}
	t := slices.IndexFunc(parent.Targets, func(t core.TargetPlan) bool { return t.Spec.Name == reference.Target })
	if referred := k.keyUse(parent, t, reference.TargetColumns); referred != nil {
		k.addUse(&use{flow: flow, target: target, names: reference.Columns, key: referred.key, reference: reference, linked: flow.Linked(target, *reference)})
	}
}

func (k *keyChecker) close() { k.sorter.Close() }

// addExisting adds the keys of the rows that are already in a flow's targets, if the run would keep those rows.
func (k *keyChecker) addExisting(ctx context.Context, flow *plan.Flow) error {
	_, readable := k.sink(flow).(core.ReadBacker)
	for t := range flow.Targets {
		isKey := func(u *use) bool { return u.flow == flow && u.target == t && u.reference == nil }
		if !readable || !keepsRows(flow, t) || !slices.ContainsFunc(k.uses, isKey) {
			continue
		}
		err := readBack(ctx, k.pipe, flow, t, func(batch core.Batch) (err error) {
			for i := 0; i < len(k.uses) && err == nil; i++ {
				if isKey(k.uses[i]) {
					err = k.addRows(i, batch, func(int) entry { return entry{role: existingRow} })
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readBack(ctx context.Context, pipe *pipeline.Pipeline, flow *plan.Flow, t int, consume limits.Emit) error {
	return pipe.ReadBack(ctx, flow, t, func(_ context.Context, read func(limits.Emit) error) error { return read(consume) })
}

// add adds the keys and foreign keys of a result's rows. first is the number of its first record.
func (k *keyChecker) add(flow *plan.Flow, result *shape.Result, first uint64) error {
	var counts []rowCounts
	for i, u := range k.uses {
		if u.flow != flow {
			continue
		}
		if counts == nil {
			counts = countRows(result)
		}
		rows, role := result.Rows[u.target], newRow
		if u.reference != nil {
			role = referringRow
		}
		err := k.addRows(i, rows.Batch, func(row int) entry {
			at := int(rows.Records[row])
			return entry{role: role, record: first + uint64(at), name: []byte(record.Key(flow.Program, result.Source, at)), rows: counts[at]}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *keyChecker) addRows(index int, batch core.Batch, describe func(row int) entry) error {
	u := k.uses[index]
	var key, value []byte
	for row := range batch.Rows {
		text, hasNull := u.value(batch, row)
		if hasNull && (u.unique == nil || !u.unique.NullsEqual) {
			continue
		}
		e := describe(row)
		if e.use = uint32(index); u.owner != nil {
			e.owner = []byte(u.owner.columns.Text(batch, row))
		}
		key, value = sortKey(key[:0], u.key, text), e.append(value[:0])
		if err := k.sorter.Add(key, value); err != nil {
			return err
		}
	}
	return nil
}
