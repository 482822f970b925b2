package shape

import (
	"github.com/ferry-migrate/ferry/core"
)

// KeySelections selects the main source's key in forms whose reading can't fail: the native form where the source has one.
func (n *naming) KeySelections() []core.Selection {
	selections := make([]core.Selection, len(n.key))
	for i, part := range n.key {
		selections[i] = part.Selection
	}
	return selections
}

// JoinedValue is a key that a record looked up in a join, whether or not it matched. Following stores these, to find the
// records that a change to a joined row affects.
type JoinedValue struct {
	// Join is the join's place in the flow, and Record indexes the result's Source.
	Join   int
	Record int32
	Value  string
}

// joinedValues lists what the pass has asked its joins for, filtered and rejected records included.
func (p *pass) joinedValues() (all []JoinedValue) {
	for i, j := range p.joins {
		matches := p.matches[j]
		if matches == nil {
			continue
		}
		matches.EachKey(func(row int, value string, _ int) {
			all = append(all, JoinedValue{i, p.frames[j.home].records[row], value})
		})
	}
	return all
}

// JoinFields selects the fields of a joined entity by which its rows are matched.
func (p *Program) JoinFields(join int) (selections []core.Selection) {
	for _, key := range p.joins[join].spec.Keys {
		selections = append(selections, p.joins[join].selections[key.Column])
	}
	return selections
}

// EachJoinValue takes a batch of a joined entity, read with JoinFields. For each row, it visits the [JoinedValue].Value that
// would match that row. It skips rows that nothing can match, such as those with a null key.
func (p *Program) EachJoinValue(join int, fields core.Batch, visit func(row int, value string)) {
	p.joins[join].spec.EachValue(fields, visit)
}
