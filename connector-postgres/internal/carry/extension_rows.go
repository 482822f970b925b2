package carry

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// tablesOfRows returns the extensions' tables without their sequences.
func (d *details) tablesOfRows() []extensionTable {
	return slices.DeleteFunc(slices.Clone(d.ExtensionTables), func(table extensionTable) bool { return table.Sequence })
}

// ownMark is the entry in the step log which tells later runs that the target had no rows of its own in the table.
func (t extensionTable) ownMark() string { return "all rows of " + t.Name.SQL() }

// refuseSurplus refuses a followed plan whose cutover addRows would refuse, so that the user learns of it before the load.
func (p *planner) refuseSurplus(ctx context.Context, table extensionTable) error {
	m := &move{route: p.route, details: p.details}
	var surplus int
	err := p.target.InTx(ctx, p.reading(""), func(target *session.Tx) (err error) {
		surplus, err = m.compareRows(ctx, registry.CarryJob{}, target, table, func([]byte) error { return nil })
		return err
	})
	if err == nil && surplus > 0 {
		p.refuse("remove those rows from the target, or "+leaveHelp(table.Name.String()),
			"`%s`, of the extension `%s`, has rows that the source lacks, which a cutover can't tell from rows that the source has deleted", table.Name, table.Extension)
	}
	return err
}

// copyExtensionRows is the step before the load. It changes no row that is there.
func (m *move) copyExtensionRows(ctx context.Context, job registry.CarryJob, tx *session.Tx, table extensionTable) error {
	if table.Own {
		mark := fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, '%s') ON CONFLICT DO NOTHING", m.stepLog.steps(), session.Literal(job.Run), session.Literal(table.ownMark()), done)
		if _, err := session.Exec(ctx, tx, mark); err != nil {
			return err
		}
	}
	switch {
	case m.Fresh:
		return m.copyLacking(ctx, job, tx, table, table.Name.SQL())
	case !table.Own || !m.Mirrors:
		return m.addRows(ctx, job, tx, table)
	case table.Key == nil: // a new row can't be told from a changed one, so both wait for syncExtensionRows
		return nil
	}
	const lacking = "pg_temp.ferry_lacking"
	if _, err := session.Exec(ctx, tx, table.createLike(lacking)); err != nil {
		return err
	}
	if err := m.copyLacking(ctx, job, tx, table, lacking); err != nil {
		return err
	}
	_, err := session.Exec(ctx, tx, table.insertFrom(lacking)+" ON CONFLICT DO NOTHING", "DROP TABLE "+lacking)
	return err
}

// addRows adds to a table whose rows the run may not change. It refuses if a row there may be an old version of one of the source's.
// A run that mirrors or follows refuses any row that the source lacks, since the source may have deleted it.
func (m *move) addRows(ctx context.Context, job registry.CarryJob, tx *session.Tx, table extensionTable) error {
	lacks := false
	surplus, err := m.compareRows(ctx, job, tx, table, func([]byte) error { lacks = true; return nil })
	unsure := surplus > 0 && (m.Mirrors || m.Followed || lacks && table.Key == nil)
	if err == nil && lacks && !unsure {
		err = m.copyLacking(ctx, job, tx, table, table.Name.SQL())
	}
	if !session.HasCode(err, "23505") && (err != nil || !unsure) {
		return err
	}
	help := "remove those rows from the target, or " + leaveHelp(table.Name.String())
	if !m.Mirrors && !m.Followed {
		help = "use `--mode sync`, or " + help
	}
	return registry.Refusal{{Help: help, Message: fmt.Sprintf("`%s`, of the extension `%s`, has rows that differ from the source's, and that this run may not change", table.Name, table.Extension)}}
}

// syncExtensionRows makes each table that is the run's own equal to the source's, and adds to the others.
func (m *move) syncExtensionRows(ctx context.Context, job registry.CarryJob, tx *session.Tx) error {
	var deletes, writes []string
	var others []extensionTable
	for i, table := range m.tablesOfRows() {
		if !table.Own {
			others = append(others, table)
			continue
		}
		differs := false
		surplus, err := m.compareRows(ctx, job, tx, table, func([]byte) error { differs = true; return nil })
		if err != nil {
			return err
		} else if !differs && surplus == 0 {
			continue
		}
		wanted := fmt.Sprint("pg_temp.ferry_wanted_", i)
		if _, err := session.Exec(ctx, tx, table.createLike(wanted)); err != nil {
			return err
		}
		if err := copyRows(ctx, tx, table, wanted, func(visit lines) error { return m.eachRow(ctx, job, table, visit) }); err != nil {
			return err
		}
		remove, write := table.makeEqual(wanted)
		deletes, writes = append(deletes, remove), append(writes, write...)
	}
	slices.Reverse(deletes) // a table comes after those that it refers to
	_, err := session.Exec(ctx, tx, append(deletes, writes...)...)
	for i := 0; i < len(others) && err == nil; i++ {
		err = m.addRows(ctx, job, tx, others[i])
	}
	return err
}

// makeEqual returns the statements that give the table the rows of another. A row whose key stays is changed in place, since
// others may refer to it.
func (t extensionTable) makeEqual(wanted string) (remove string, write []string) {
	name := t.Name.SQL()
	// Text compares every type, with no operator on the search path.
	text := func(alias string, columns []string) string {
		qualified := make([]string, len(columns))
		for i, column := range columns {
			qualified[i] = alias + "." + session.Quote(column)
		}
		return "ROW(" + strings.Join(qualified, ", ") + ")::text"
	}
	isUsers, sameKey := "t.ctid IN (SELECT ctid FROM ONLY "+name+" "+t.Condition+")", "false"
	if t.Key != nil {
		sameKey = text("t", t.Key) + " = " + text("w", t.Key)
	}
	if rest := slices.DeleteFunc(slices.Clone(t.Columns), func(column string) bool { return slices.Contains(t.Key, column) }); t.Key != nil && len(rest) > 0 {
		write = append(write, fmt.Sprintf("UPDATE ONLY %s t SET (%s) = %s FROM %s w WHERE %s AND %s AND %s <> %s",
			name, session.QuoteAll(rest), strings.TrimSuffix(text("w", rest), "::text"), wanted, isUsers, sameKey, text("t", rest), text("w", rest)))
	}
	return fmt.Sprintf("DELETE FROM ONLY %s t WHERE %s AND NOT EXISTS (SELECT FROM %s w WHERE %s)", name, isUsers, wanted, sameKey),
		append(write, fmt.Sprintf("%s w WHERE NOT EXISTS (SELECT FROM ONLY %s t WHERE %s)", t.insertFrom(wanted), name, sameKey))
}

func (t extensionTable) createLike(temporary string) string {
	return "CREATE TEMP TABLE " + temporary + " ON COMMIT DROP AS " + t.query() + " WITH NO DATA"
}

func (t extensionTable) insertFrom(temporary string) string {
	return "INSERT INTO " + t.Name.SQL() + " (" + session.QuoteAll(t.Columns) + ") OVERRIDING SYSTEM VALUE SELECT * FROM " + temporary
}
