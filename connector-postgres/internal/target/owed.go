package target

import (
	"encoding/json"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/registry"
)

// Owes returns what is built or restored after the load, as steps that any later run can do.
func (t *Table) Owes() ([]registry.Step, error) {
	later, err := json.Marshal(Later{Steps: t.Steps, ForeignKeys: slices.DeleteFunc(slices.Clone(t.ForeignKeys), func(k ForeignKey) bool { return !k.Pending })})
	if err != nil {
		return nil, err
	}
	steps, err := owntables.Owed(t.Name, later)
	for _, s := range t.Switches {
		step := registry.Step{Kind: registry.StepKind(s.Kind), Name: s.Name}
		if s.Table != t.Name {
			step.Name = s.Table.String() + "." + s.Name
		}
		step.Detail, _ = json.Marshal(s) // it holds only texts
		steps = append(steps, step)
	}
	return steps, err
}

// leftOver returns what an earlier run has yet to build or restore on the table.
func (p *planner) leftOver(d *draft) (later Later) {
	for _, owed := range d.spec.Inherited {
		var err error
		switch owed.Kind {
		case triggerKind, ruleKind:
			var s Switch
			if err = json.Unmarshal(owed.Detail, &s); d.member(s.Table) != nil {
				later.Switches = append(later.Switches, s)
			}
		case registry.StepForeignKey:
			var key ForeignKey
			if err = json.Unmarshal(owed.Detail, &key); d.member(key.Table.Name) != nil {
				key.AtStaging, key.SkippedInLoad = false, false // those were that run's ways to check it
				later.ForeignKeys = append(later.ForeignKeys, key)
			}
		default:
			var step Step
			if err = json.Unmarshal(owed.Detail, &step); d.lacks(step) {
				later.Steps = append(later.Steps, step)
			}
		}
		if err != nil {
			p.refuse(d, "", "", "ferry's record of the %s `%s` of `%s` can't be read: %s", owed.Kind, owed.Name, d.spec.Name, err)
		}
	}
	return later
}

// member returns the table or the partition of that name, or nil.
func (d *draft) member(name catalog.Name) *catalog.Relation {
	if i := slices.IndexFunc(d.family, func(r *catalog.Relation) bool { return r.Name == name }); i >= 0 {
		return d.family[i]
	}
	return nil
}

func (d *draft) lacks(step Step) bool {
	table := d.member(step.Table)
	return table != nil && !(step.Primary && d.existing.PrimaryKey() != nil) &&
		!slices.ContainsFunc(table.Constraints, func(c catalog.Constraint) bool { return c.Name == step.Name }) &&
		!slices.ContainsFunc(table.Indexes, func(index catalog.Index) bool { return index.Name == step.Name })
}

// inherit takes on what an unfinished run left undone, which would otherwise be lost with it.
func (p *planner) inherit(d *draft) {
	later := p.leftOver(d)
	if len(later.Steps)+len(later.ForeignKeys)+len(later.Switches) == 0 {
		return
	}
	d.Switches = append(later.Switches, slices.DeleteFunc(d.Switches, func(s Switch) bool { return slices.ContainsFunc(later.Switches, s.same) })...)
	d.note("an earlier run did not finish, so this one builds the keys and indexes that it left out")
	for _, step := range later.Steps {
		d.Constraints[step.Name] = Constraint{Columns: step.Unique}
		mayWait := step.Unique == nil || d.keyProven() && sameSet(step.Unique, d.plan.Key) && d.spec.Mode != registry.ModeUpsert
		d.early[step.Name] = !mayWait && !d.plan.HadRows
	}
	d.Steps, d.ForeignKeys = append(d.Steps, later.Steps...), append(d.ForeignKeys, later.ForeignKeys...)
}
