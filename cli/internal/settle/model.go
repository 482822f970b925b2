package settle

import (
	"encoding/binary"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// model is the policies of some tied flows, in the form that the judge works with.
type model struct {
	flows []*flow
	// indexes is how many indexes there are, and so the id of the next one.
	indexes uint64
	// outside has a link to each index whose values are read back from the sink.
	outside []*link
	// refers means that some target has links, and dedupes that one has a winner for each key.
	refers, dedupes bool
	// compares means that some target's rows must be equal if they have one key.
	compares bool
	// uniques has the numbers of the indexes that are a target's [unique].
	uniques []uint64
}

type flow struct {
	*plan.Flow
	place   int
	targets []*target
	// skips means that a row may be skipped, and its descendants with it.
	skips bool
}

type target struct {
	*core.TargetPlan
	// parent is the place of the parent target in the flow, or -1.
	parent int
	// indexes are the sets of columns that links refer to. Under dedupe the first is the key.
	indexes []*index
	// held has the columns of each index.
	held    []record.Columns
	links   []*link
	uniques []unique
	// dedupes means that one row wins each key. equal means that the other rows with that key must equal it.
	dedupes, equal bool
	// exclusive means that a row which doesn't win rejects its record, even if it is equal.
	exclusive bool
	// shares has this target once for each flow that writes it.
	shares *[]*target
}

// index is a set of a target's columns whose values are mentioned.
type index struct {
	id    uint64
	names []string
}

// key appends the sort key of one of the index's values.
func (x *index) key(dst, value []byte) []byte {
	return append(binary.AppendUvarint(dst, x.id), value...)
}

type link struct {
	plan.Link
	flow    *plan.Flow
	columns record.Columns
	// policyColumns has the places, in the target, of the columns that have `on_orphan`.
	policyColumns []int
	to            *index
	// toParent means that it leads to the row that the same record gives to the target's parent.
	toParent bool
	// idMaps names, for each of the columns, the id_for map that gives its values, if one does.
	idMaps []string
}

func newModel(flows []*plan.Flow, sink core.Sink) *model {
	m, byName := &model{}, map[string]*target{}
	for place, planned := range flows {
		f := &flow{Flow: planned, place: place}
		for i, to := range planned.Config.To {
			t := &target{TargetPlan: &planned.Targets[i], parent: planned.TargetIndex(to.Parent.Value)}
			t.shares = &[]*target{t}
			if other := byName[to.Name.Value]; other != nil {
				*other.shares, t.shares, t.indexes = append(*other.shares, t), other.shares, other.indexes
			}
			if to.Dedupe != nil || to.Shared {
				t.dedupes, t.exclusive = true, to.Dedupe == nil
				t.equal = t.exclusive || len(to.Dedupe.OrderBy) == 0
				m.dedupes, m.compares = true, m.compares || t.equal
				m.index(t, t.Key)
			}
			f.targets, byName[to.Name.Value] = append(f.targets, t), t
		}
		m.flows = append(m.flows, f)
	}
	for _, f := range m.flows {
		for _, planned := range f.Links {
			parent := byName[planned.To]
			if parent == nil {
				parent = &target{TargetPlan: planned.Outside}
				parent.shares = &[]*target{parent}
			}
			m.link(sink, f, planned, m.index(parent, planned.ToColumns))
		}
	}
	for _, f := range m.flows {
		for _, t := range f.targets {
			for _, x := range t.indexes {
				columns, _ := record.Pick(sink, t.TargetPlan, x.names)
				t.held = append(t.held, columns)
			}
		}
	}
	m.addUniques(sink)
	return m
}

func (m *model) link(sink core.Sink, f *flow, planned plan.Link, to *index) {
	t, l := f.targets[planned.Target], &link{Link: planned, flow: f.Flow, to: to, toParent: f.LeadsToOwnParent(planned)}
	l.columns, _ = record.Pick(sink, t.TargetPlan, l.Columns)
	for _, name := range l.Ruled {
		l.policyColumns = append(l.policyColumns, slices.IndexFunc(t.Columns, func(column core.Column) bool { return column.Name == name }))
	}
	for _, name := range l.Columns {
		idMap, _ := shape.IDOrigin(f.Config, f.Config.To[l.Target], name)
		l.idMaps = append(l.idMaps, idMap)
	}
	if l.Outside != nil && !slices.ContainsFunc(m.outside, func(other *link) bool { return other.to == to }) {
		m.outside = append(m.outside, l)
	}
	t.links, m.refers, f.skips = append(t.links, l), true, f.skips || l.OnOrphan == config.SkipRow
}

// index finds or adds the index on some columns, which the plan has checked.
func (m *model) index(t *target, names []string) *index {
	if i := slices.IndexFunc(t.indexes, func(x *index) bool { return slices.Equal(x.names, names) }); i >= 0 {
		return t.indexes[i]
	}
	x := &index{id: m.indexes, names: names}
	m.indexes++
	for _, share := range *t.shares {
		share.indexes = append(slices.Clip(share.indexes), x)
	}
	return x
}

// affectsVerdicts reports whether a target's rows bear on any verdict.
func (f *flow) affectsVerdicts(t int) bool {
	return len(f.targets[t].indexes) > 0 || len(f.targets[t].links) > 0 || len(f.targets[t].uniques) > 0 || f.skips
}

func (m *model) place(name string) int {
	return slices.IndexFunc(m.flows, func(f *flow) bool { return f.Name == name })
}
