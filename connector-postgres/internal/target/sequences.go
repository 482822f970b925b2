package target

import (
	"fmt"
	"math"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// placedSequence is where a source's sequence is here.
type placedSequence struct {
	name catalog.Name
	// ownerless means that the plan creates it, and no column owns it yet.
	ownerless bool
	// owner is the target that is created with it, if any.
	owner *draft
}

func sequenceOptions(s *catalog.Sequence) string {
	options := fmt.Sprintf("START %d INCREMENT %d MINVALUE %d MAXVALUE %d CACHE %d", s.Start, s.Increment, s.Min, s.Max, s.Cache)
	if s.Cycle {
		options += " CYCLE"
	}
	return options
}

// ownSequence names a sequence that belongs to a column of d, and lets later defaults find it.
func (p *planner) ownSequence(d *draft, sequence *catalog.Sequence) catalog.Name {
	name := catalog.Name{Schema: d.Name.Schema, Name: p.names(d.Name.Schema).Take(d.follow(sequence.Name.Name))}
	if id := (origin{d.spec.SourceConnection, sequence.Name}); p.sequences[id] == nil {
		p.sequences[id] = &placedSequence{name: name, owner: d}
	}
	return name
}

func (p *planner) carryIdentity(d *draft, column string, field *catalog.Column) string {
	sequence := d.source.Sequence(field.Owns)
	name, when := p.ownSequence(d, sequence), "BY DEFAULT"
	if field.Identity == "a" {
		when = "ALWAYS"
	}
	d.position(name, sequence, column, sequence)
	return fmt.Sprintf(" GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)", when, name.SQL(), sequenceOptions(sequence))
}

// carrySequences provides those that a column owns or draws on, and returns the statements that give them to the column.
func (p *planner) carrySequences(d *draft, column string, field *catalog.Column) (after []string) {
	for _, sequence := range sequencesOf(d.source, field) {
		oid, definition := sequence.OID, "AS "+sequence.Type+" "+sequenceOptions(sequence)
		placed := p.sequences[origin{d.spec.SourceConnection, sequence.Name}]
		var name catalog.Name
		switch {
		case oid != field.Owns:
			name = p.shareSequence(d, sequence, definition)
		case placed != nil && placed.ownerless && placed.name.Schema == d.Name.Schema:
			name, placed.ownerless = placed.name, false
		default:
			name = p.ownSequence(d, sequence)
			d.Prepare = append(d.Prepare, "CREATE SEQUENCE "+name.SQL()+" "+definition)
		}
		if oid == field.Owns {
			after = append(after, "ALTER SEQUENCE "+name.SQL()+" OWNED BY "+d.Name.SQL()+"."+session.Quote(column))
		}
		d.renames.Sequences[sequence.Name] = name
		d.position(name, sequence, countingColumn(column, field), sequence)
	}
	return after
}

// warnOfLooseSequence looks for the old form nextval('name'::text), for which the server records no dependency.
func (d *draft) warnOfLooseSequence(name string, column *catalog.Column) {
	if ddl.Has(column.Default, "nextval", "(") && len(column.Uses.Sequences) == 0 && column.Owns == 0 {
		d.warn(registry.WarnSequenceNotMoved, name, "check the sequence's position, or spell the default `nextval('name'::regclass)`",
			"the default of `%s` in `%s` names its sequence as text, so ferry can't move it past the loaded values", name, d.spec.Name)
	}
}

// shareSequence provides a sequence that the column does not own. One of that name that is here already will do.
func (p *planner) shareSequence(d *draft, sequence *catalog.Sequence, definition string) catalog.Name {
	id := origin{d.spec.SourceConnection, sequence.Name}
	if p.sequences[id] == nil {
		placed := &placedSequence{name: p.place(d, sequence.Name)}
		if present := p.relations[placed.name]; present == nil || present.Kind != "S" {
			p.provideSchema(d, placed.name.Schema)
			placed.name.Name, placed.ownerless = p.names(placed.name.Schema).Take(placed.name.Name, ""), true
			p.share(d, "SEQUENCE "+placed.name.SQL(), definition)
		} else if !isMovable(present) {
			p.refuseSequence(d, "", placed.name)
		}
		p.sequences[id] = placed
	}
	if owner := p.sequences[id].owner; owner != nil && owner != d {
		owner.needsOrder = true
	}
	return p.sequences[id].name
}

// carryLooseSequences brings along those that only applications draw on. In a schema made
// beforehand, it moves the ones that are there.
func (p *planner) carryLooseSequences(d *draft) {
	if d.source == nil {
		return
	}
	creating := slices.ContainsFunc(p.drafts, func(other *draft) bool { return other.existing == nil })
	for i := range d.source.LooseSequences {
		sequence := &d.source.LooseSequences[i]
		name := p.place(d, sequence.Name)
		present := p.relations[name]
		switch {
		case present == nil && !creating, p.sequences[origin{d.spec.SourceConnection, sequence.Name}] != nil:
		case sequence.Last == nil:
			d.leaveSequence("grant SELECT on that sequence, in the source", "not carried: the sequence `%s`, whose position can't be read", sequence.Name)
		case present == nil && (p.names(name.Schema)[name.Name] || !p.canCreateIn(name.Schema)), present != nil && (!isMovable(present) || present.Owned):
			d.leaveSequence("set its position yourself", "not carried: the sequence `%s`, as this user can't create or move `%s`", sequence.Name, name)
		default:
			d.position(p.shareSequence(d, sequence, "AS "+sequence.Type+" "+sequenceOptions(sequence)), sequence, "", sequence)
		}
	}
}

func (d *draft) leaveSequence(help, format string, args ...any) {
	d.warn(registry.WarnSequenceLeft, "", help, format, args...)
	d.plan.Exceptions = append(d.plan.Exceptions, registry.Exception{
		Kind: "sequences_left_behind", Count: 1, One: "sequence left behind", Many: "sequences left behind", Detail: fmt.Sprintf(format, args...),
	})
}

func isMovable(sequence *catalog.Relation) bool {
	return sequence != nil && sequence.Kind == "S" && sequence.Can.UseSchema && sequence.Can.Select && sequence.Can.Update
}

func (p *planner) refuseSequence(d *draft, column string, name catalog.Name) {
	p.refuse(d, column, "grant SELECT and UPDATE on the sequence", "this user may not move the sequence `%s` past the values loaded into `%s`", name, d.spec.Name)
}

// IsNumber reports whether a type can hold the values of a sequence as they are.
func IsNumber(t *catalog.Type) bool {
	return slices.Contains([]registry.Kind{registry.KindInt16, registry.KindInt32, registry.KindInt64, registry.KindNumeric}, wire.Typed(t).Type.Kind)
}

// countingColumn returns name if the column holds its sequence's values as they are.
func countingColumn(name string, column *catalog.Column) string {
	if IsNumber(&column.Type) && (column.Default == "" || ddl.IsNextval(column.Default)) {
		return name
	}
	return ""
}

// position plans to move a sequence to where the source's stands. If that is nil or can't be read, it goes past the column's values.
func (d *draft) position(name catalog.Name, sequence *catalog.Sequence, column string, source *catalog.Sequence) {
	position := Position{Sequence: name, Descending: sequence.Increment < 0, Column: column}
	switch {
	case source == nil || source.Increment < 0 != position.Descending:
	case source.Last == nil && !source.CanUse:
		d.warn(registry.WarnSequenceNotMoved, column, "grant SELECT on that sequence, in the source",
			"the position of the source's sequence `%s` can't be read, so `%s` is only moved past the loaded values", source.Name, name)
	case source.Last != nil:
		position.Follows, position.Source = true, source.Reached()
		position.Connection, position.Origin = d.spec.SourceConnection, source.Name.String()
		position.Spent = position.Source != nil && (*position.Source == source.Max || *position.Source == source.Min && position.Descending)
	}
	if column != "" {
		position.Limit = d.limitOf(column, position.Descending)
	}
	if column != "" || position.Follows {
		d.Sequences = append(d.Sequences, position)
	}
}

// limitOf returns the furthest value that a column can hold, if a sequence could go further.
func (d *draft) limitOf(column string, descending bool) int64 {
	kind, _ := d.kindOf(column)
	limit := map[registry.Kind]int64{registry.KindInt16: math.MaxInt16, registry.KindInt32: math.MaxInt32}[kind]
	if descending && limit != 0 {
		return -limit - 1
	}
	return limit
}

// sequencesOf returns the sequences that a column draws on or owns.
func sequencesOf(relation *catalog.Relation, column *catalog.Column) (sequences []*catalog.Sequence) {
	for i, sequence := range relation.Sequences {
		if sequence.OID == column.Owns || slices.Contains(column.Uses.Sequences, sequence.OID) {
			sequences = append(sequences, &relation.Sequences[i])
		}
	}
	return sequences
}

// fitSequences plans to move the sequences of an existing column that the flow fills.
func (p *planner) fitSequences(d *draft, spec registry.ColumnSpec, column *catalog.Column) {
	var source *catalog.Sequence
	if field := d.field(spec); field != nil {
		if sequences := sequencesOf(d.source, field); len(sequences) == 1 {
			source = sequences[0]
		}
	}
	d.warnOfLooseSequence(spec.Name, column)
	// An ORM may make the sequence, and draw on it itself.
	if source != nil && len(sequencesOf(d.existing, column)) == 0 {
		if present := p.relations[p.place(d, source.Name)]; isMovable(present) && !present.Owned {
			d.position(present.Name, source, countingColumn(spec.Name, column), source)
		}
	}
	for _, sequence := range sequencesOf(d.existing, column) {
		if !sequence.CanSelect || !sequence.CanSet {
			p.refuseSequence(d, spec.Name, sequence.Name)
		}
		d.position(sequence.Name, sequence, countingColumn(spec.Name, column), source)
	}
}
