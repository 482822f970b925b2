package target

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
)

// Switch is a trigger or a rule that is disabled until cutover.
type Switch struct {
	Table catalog.Name `json:"table"`
	// Kind is "trigger" or "rule".
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Enabled is how it was, as in [Hook].
	Enabled string `json:"enabled"`
}

const (
	triggerKind = "trigger"
	ruleKind    = "rule"
)

// Turn returns the SQL that restores the trigger or rule, or disables it. The SQL takes no lock if there is nothing to change.
func (s Switch) Turn(on bool) string {
	enabled := "D"
	if on {
		enabled = s.Enabled
	}
	differs := map[string]string{
		triggerKind: "pg_trigger WHERE tgrelid = to_regclass(%s) AND tgname = %s AND tgenabled <> '%s'",
		ruleKind:    "pg_rewrite WHERE ev_class = to_regclass(%s) AND rulename = %s AND ev_enabled <> '%s'",
	}[s.Kind]
	return "DO " + session.Literal("BEGIN IF EXISTS (SELECT FROM "+fmt.Sprintf(differs, session.Literal(s.Table.SQL()), session.Literal(s.Name), enabled)+
		") THEN "+s.set(enabled)+"; END IF; END")
}

func (s Switch) set(enabled string) string {
	verb := map[string]string{"O": "ENABLE", "A": "ENABLE ALWAYS", "R": "ENABLE REPLICA", "D": "DISABLE"}[enabled]
	kind := map[string]string{triggerKind: "TRIGGER", ruleKind: "RULE"}[s.Kind]
	return "ALTER TABLE " + s.Table.SQL() + " " + verb + " " + kind + " " + session.Quote(s.Name)
}

func (s Switch) same(other Switch) bool {
	return s.Table == other.Table && s.Kind == other.Kind && s.Name == other.Name
}

// switchOff plans to disable a followed table's triggers and rules until cutover, so that they don't refuse the plan. A
// partitioned table's come before its partitions', since altering one alters their copies too.
func (p *planner) switchOff(d *draft) {
	mayAlter := !slices.ContainsFunc(d.family, func(r *catalog.Relation) bool { return !r.Can.Own })
	if !d.spec.Followed || p.settings.Triggers == "fire" || !mayAlter {
		return
	}
	enabled := d.hooks.Firing(Insert|Update|Delete, "O", "A", "R")
	for _, member := range d.family {
		add := func(kind string, hooks []Hook) {
			for i, r := range hooks {
				if r.Table == member.OID && slices.Contains(enabled, r.Name) {
					s := Switch{Table: member.Name, Kind: kind, Name: r.Name, Enabled: r.Enabled}
					d.Switches, d.Prepare, hooks[i].Enabled = append(d.Switches, s), append(d.Prepare, s.set("D")), "D"
				}
			}
		}
		add(triggerKind, d.hooks.Triggers)
		add(ruleKind, d.hooks.Rules)
	}
	if len(enabled) > 0 {
		d.note("disabled until cutover: %s", Listed(enabled))
	}
}

// planRounds decides how changes are written to a followed table, and says what they will cost.
func (p *planner) planRounds(d *draft) {
	if !d.spec.Followed || len(d.Columns) < len(d.spec.Columns) {
		return
	}
	for _, key := range d.ForeignKeys {
		if key.Pending && key.Table.Partitioned && p.database.Version < 18 {
			d.note("`%s` is added only after the application may move, and keeps writers out of `%s` while it is checked: "+
				"before version 18 a partitioned table's foreign key can't be NOT VALID", key.Name, key.Table.Name)
		} else if !key.Pending && ddl.IsEnforced(key.Definition) {
			d.note("`%s` stays in force while the source is followed, so changes are slower", key.Name)
		}
	}
	for _, key := range d.referrers() {
		if p.draftOf(key.Table) == nil {
			d.note("`%s` refers to it by `%s`, so following stops if the source deletes a row that is referred to", key.Table, key.Name)
		}
	}
	indexed := d.KeyIndex != "" || d.expected && d.spec.KeyUnique
	if key := d.plan.Key; d.existing != nil && len(key) > 0 && !indexed && Unindexed(d.existing, key) {
		d.warn("", "create a unique index on the key", "`%s` has no index on %s, so each round of changes scans it", d.spec.Name, Listed(key))
	}
	plain := slices.ContainsFunc(d.Columns, func(c Column) bool { return !c.Generated && !c.Absent }) &&
		!slices.ContainsFunc(d.Columns, func(c Column) bool { return c.Codec.Raw == wire.RawApart || c.Default != "" })
	d.Whole = d.existing == nil || !slices.ContainsFunc(d.existing.Columns, func(c catalog.Column) bool { return c.Generated == "" && !d.fills(c.Name) })
	d.Rewrites = plain && !d.RowSecurity && !d.SkipTriggers && (len(d.plan.Key) == 0 || indexed && d.hasExactKey())
}

// hasExactKey reports whether the table holds two keys equal only if ferry does.
func (d *draft) hasExactKey() bool {
	for i, spec := range d.spec.Columns {
		if !slices.Contains(d.plan.Key, spec.Name) {
			continue
		}
		column := d.field(spec)
		if d.existing != nil {
			column = d.existing.Column(spec.Name)
		}
		t := d.types[spec.Name]
		if d.Columns[i].Generated || d.Columns[i].Absent || column != nil && column.Nondeterministic || t != nil && t.Underlying().Extension != "" {
			return false
		}
	}
	return true
}
