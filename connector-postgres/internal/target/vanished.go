package target

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// A field that no document has any longer drops out of an exhaustive target. An upsert would then
// leave what earlier runs made of it, so the books record which columns those filled.

func (d *draft) mayHaveVanished() bool {
	return d.spec.Exhaustive && d.spec.Mode == registry.ModeUpsert && d.plan.HadRows
}

// findFilled reads which columns earlier runs of a flow filled, in its targets and the tables that refer to them.
func (p *planner) findFilled(ctx context.Context) error {
	var names []catalog.Name
	for _, d := range p.drafts {
		if d.mayHaveVanished() {
			names = append(names, d.Name)
			for _, key := range d.existing.ReferencedBy {
				if key.Table.Schema == d.Name.Schema || p.database.Schemas[key.Table.Schema].CanUse { // or looking it up would fail
					names = append(names, key.Table)
				}
			}
		}
	}
	if len(names) == 0 || !p.booksExist {
		return nil
	}
	return p.read(ctx, func(tx *session.Tx) error {
		results, err := books.Exec(ctx, tx, p.books.StatusSQL(names, books.Entries))
		if err == nil {
			p.history, err = books.ReadStatus(names, results[0])
		}
		return err
	})
}

// filledBy returns the columns of a table that a flow has filled as an exhaustive target.
func (p *planner) filledBy(flow string, table catalog.Name) (columns []string) {
	if status := p.history[table]; status != nil {
		for _, entry := range status.Entries {
			if entry.Flow == flow && entry.OID == status.OID {
				columns = append(columns, entry.Filled...)
			}
		}
	}
	return columns
}

// clearVanished has an upsert reset the columns of such fields, and refuses to leave children made of them.
func (p *planner) clearVanished(d *draft) {
	if !d.mayHaveVanished() {
		return
	}
	filled := p.filledBy(d.spec.Flow, d.Name)
	for _, column := range d.existing.Columns {
		if slices.Contains(filled, column.Name) && !d.fills(column.Name) && column.Generated+column.Identity == "" {
			d.Cleared = append(d.Cleared, column.Name)
			d.note("the flow no longer gives `%s`, so it is cleared in the rows that are replaced", column.Name)
		}
	}
	for _, key := range d.existing.ReferencedBy {
		if p.draftOf(key.Table) == nil && p.filledBy(d.spec.Flow, key.Table) != nil {
			p.refuse(d, "", "drop that table if no record has such children any longer, or else give it a target",
				"`%s` has the children that flow `%s` gave `%s` before, and an upsert without it would leave them", key.Table, d.spec.Flow, d.spec.Name)
		}
	}
}
