package target

import (
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// events are the changes that the load makes to the table.
func (d *draft) events() Events {
	if d.spec.ReadOnly {
		return 0
	}
	if d.spec.Followed {
		return Insert | Update | Delete
	}
	events := Insert
	if d.spec.Mode == registry.ModeUpsert || d.spec.Mode == registry.ModeSync {
		events |= Update
	}
	if d.deletes() {
		events |= Delete
	}
	return events
}

// triggers names the triggers and rules that the load would fire, of the ones that are enabled in one of these ways.
func (d *draft) triggers(enabled ...string) []string { return d.hooks.Firing(d.events(), enabled...) }

func (p *planner) checkTriggers(d *draft) {
	firing := d.triggers("O", "A")
	switch {
	case len(firing) == 0:
	case p.settings.Triggers == "fire":
		d.Fires, d.Deferred = true, true // a constraint trigger may be deferred
		d.FiresRules = len(hookNames(d.hooks.Rules, Insert, "O", "A")) > 0
		d.note("the load fires %s", Listed(firing))
	case p.settings.Triggers != "skip":
		help := "set `triggers: fire` or `triggers: skip` on the connection"
		for _, key := range d.existing.Constraints {
			if key.References == d.Name {
				help += "; either way `" + key.Name + "`, by which the table refers to itself, is checked"
			}
		}
		kinds := "triggers"
		if len(hookNames(d.hooks.Rules, d.events(), "O", "A")) > 0 {
			kinds = "triggers or rules"
		}
		p.refuse(d, "", help, "loading `%s` would fire its %s: %s", d.spec.Name, kinds, Listed(firing))
	case !p.database.CanSkipTriggers:
		p.refuse(d, "", "connect as a superuser, grant SET on `session_replication_role`, or set `triggers: fire`",
			"this user may not skip the triggers of `%s`", d.spec.Name)
	default:
		d.note("the load skips %s", Listed(firing))
	}
}

// checkRules refuses the statements that the server won't apply rules to: ON CONFLICT, and changes inside WITH.
func (p *planner) checkRules(d *draft, group []*draft) {
	var firing []string
	if d.Fires {
		firing = hookNames(d.hooks.Rules, d.events(), "O", "A")
	}
	if len(firing) > 0 && (d.takesChanges() || len(group) > 1) {
		p.refuse(d, "", "set `triggers: skip`, or disable them for the load", "PostgreSQL can't fire the rules of `%s` in this mode: %s", d.spec.Name, Listed(firing))
	}
	// Even a rule on UPDATE that is disabled stands in the way.
	if d.Merges && d.FiresRules || d.Merges && len(hookNames(d.hooks.Rules, Update, "O", "A", "R", "D")) > 0 {
		p.refuse(d, "", "drop the rules for the load, or use `mode: sync` with `triggers: skip`", "PostgreSQL can't upsert into `%s`, which has rules", d.spec.Name)
	}
}

// skipsTriggers reports whether a target's transactions run in replica mode. That holds for all that
// share one: the targets of a flow, those that are replaced, those that are synced, and those that are followed.
func (p *planner) skipsTriggers(d *draft) bool {
	return p.settings.Triggers == "skip" && slices.ContainsFunc(p.drafts, func(other *draft) bool {
		together := d.spec.Followed || other.spec.Flow == d.spec.Flow || other.spec.Mode == d.spec.Mode && d.changesAtOnce()
		return together && len(other.triggers("O", "A")) > 0
	})
}

func (p *planner) planSkipping(d *draft) {
	if d.SkipTriggers = p.skipsTriggers(d); !d.SkipTriggers || d.existing == nil {
		return
	}
	if always := d.triggers("A", "R"); len(always) > 0 {
		p.refuse(d, "", "disable them for the load, or set `triggers: fire`", "triggers of `%s` fire in replica mode too, so they can't be skipped: %s", d.spec.Name, Listed(always))
	}
	for _, index := range d.existing.Indexes {
		if index.Deferrable && index.Unique {
			d.Unchecked = append(d.Unchecked, index.Columns())
		} else if index.Deferrable {
			p.refuse(d, "", "set `triggers: fire`", "skipping the triggers of `%s` would also skip its deferrable constraint `%s`", d.spec.Name, index.Name)
		}
	}
}

// Cascades reports whether a foreign key changes its own table's rows when the row that they refer to is updated.
func Cascades(key catalog.Constraint) bool {
	return ddl.Has(key.Definition, "ON", "UPDATE", "CASCADE") || ddl.Has(key.Definition, "ON", "UPDATE", "SET")
}

// checkCascades treats it as a trigger if an upsert can change a value that a table outside the run follows.
func (p *planner) checkCascades(d *draft) {
	if !d.Merges {
		return
	}
	for _, key := range d.referrers() {
		if p.draftOf(key.Table) != nil || !slices.ContainsFunc(key.ReferencedColumns, d.upsertChanges) {
			continue
		}
		switch {
		case d.SkipTriggers:
			p.refuse(d, "", "use `mode: sync`, or set `triggers: fire`",
				"skipping the triggers of `%s` would also skip `%s`, by which `%s` refers to values that the upsert may change", d.spec.Name, key.Name, key.Table)
		case !Cascades(key):
		case p.settings.Triggers == "fire":
			d.note("a changed value cascades onto `%s` by `%s`", key.Table, key.Name)
		default:
			p.refuse(d, "", "use `mode: sync`, which never cascades, or set `triggers: fire` on the connection",
				"loading `%s` could change the rows of `%s`, whose foreign key `%s` cascades on update", d.spec.Name, key.Table, key.Name)
		}
	}
}

// upsertChanges reports whether an upsert can give a row another value in a column. In the key that takes a type with two spellings of one value.
func (d *draft) upsertChanges(name string) bool {
	column := d.existing.Column(name)
	if !slices.Contains(d.plan.Key, name) {
		return d.fills(name) && column.Identity != "a" || column.Generated != "" || slices.Contains(d.Cleared, name)
	}
	codec := wire.Typed(&column.Type)
	switch codec.Type.Kind {
	case registry.KindInt16, registry.KindInt32, registry.KindInt64, registry.KindUUID, registry.KindBool, registry.KindBytes,
		registry.KindDate, registry.KindTime, registry.KindTimestamp, registry.KindTimestampTZ:
		return false
	case registry.KindText:
		return codec.Carrier != "" || column.Nondeterministic
	case registry.KindNumeric:
		return codec.Type.Precision == 0
	default:
		return true
	}
}
