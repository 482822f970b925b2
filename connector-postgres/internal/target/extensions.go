package target

import (
	"cmp"
	"fmt"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// carryExtensionRows adds the rows that users have put in the tables of the extensions which a target uses, unless they are there.
// A value may mean nothing without them, as a geometry does without its row of spatial_ref_sys.
func (p *planner) carryExtensionRows(d *draft) {
	for _, r := range d.rulesOf(registry.Settings) {
		table := r.ExtensionTable
		if table == nil || !d.has(r.Fields) {
			continue
		}
		name := table.Name
		if schema := cmp.Or(p.installed[table.Extension], p.database.Extensions[table.Extension].Schema); schema == "" {
			d.lose(r, obstacle{why: "the extension is not here"})
			continue
		} else if name.Schema == table.Home {
			name.Schema = schema
		}
		key := "rows " + name.SQL()
		if o := cmp.Or(p.refused[key], obstacle{why: r.Obstacle}); o.why != "" {
			d.lose(r, obstacle{o.why, "add those rows to the target yourself, or bring the whole schema with `carry`"})
			continue
		}
		if d.keep(r); p.planned[key] {
			continue
		}
		sql := fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[2]s FROM json_populate_recordset(NULL::%[1]s, %[3]s) added "+
			"WHERE NOT EXISTS (SELECT FROM %[1]s present WHERE to_jsonb(present) = to_jsonb(added))", name.SQL(), session.QuoteAll(table.Columns), session.Literal(string(table.Rows)))
		p.planned[key], p.needsTrial, p.script = true, true, append(p.script, probe{key: key, sql: sql})
		d.Prepare = append(d.Prepare, sql)
	}
}
