package carry

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// extensionTable is a table or a sequence in which an extension keeps its users' data.
type extensionTable struct {
	Extension string       `json:"extension"`
	Name      catalog.Name `json:"name"`
	Sequence  bool         `json:"sequence,omitempty"`
	Columns   []string     `json:"columns,omitempty"`
	// Condition is a WHERE clause that leaves out the extension's own rows, or empty.
	Condition string `json:"condition,omitempty"`
	// Key has the columns of a unique index that takes no nulls, if there is one.
	Key []string `json:"key,omitempty"`
	// Own means that the run may change all of the users' rows: the target had none, or the run is a sync or a replace, and the
	// target had none when a carry first filled it.
	Own bool `json:"own,omitempty"`
	// Rows is how many the source had when the run was planned.
	Rows int64 `json:"rows,omitempty"`
}

func (t extensionTable) query() string {
	return "SELECT " + session.QuoteAll(t.Columns) + " FROM ONLY " + t.Name.SQL() + " " + t.Condition
}

// planData picks the data that no flow copies.
func (p *planner) planData(ctx context.Context, earlier history) error {
	var left []string
	for _, table := range p.survey.ExtensionTables {
		i := slices.IndexFunc(p.items, func(it *item) bool { return it.Type == "EXTENSION" && it.Title == table.Extension })
		if i < 0 || p.items[i].left != "" {
			continue
		}
		if p.covers("", table.Name.Schema+"."+table.Name.Name) {
			left = append(left, "`"+table.Name.String()+"`")
			continue
		}
		targetHas := false
		if table.Own = p.Fresh && !p.items[i].present || p.Mirrors && earlier.done[table.ownMark()]; !table.Own && !p.Compared && !table.Sequence {
			rows, err := countData(ctx, p.target, table)
			if table.Own, targetHas = err == nil && rows == 0, rows > 0; err != nil && !isUnreadable(err) {
				return err
			}
		}
		var err error
		switch table.Rows, err = countData(ctx, p.source, table); {
		case session.HasCode(err, "42501"):
			p.refuse("grant SELECT on it in the source, or "+leaveHelp(table.Name.String()), "this role may not read `%s`, of the extension `%s`", table.Name, table.Extension)
			continue
		case err != nil:
			return err
		case table.Rows > 0:
			p.details.ExtensionTables = append(p.details.ExtensionTables, table)
			p.trialOnly = append(p.trialOnly, trialItem(table, p.items[i]))
		case p.Followed, p.Mirrors && earlier.done[keyOf(rowsDraft(table).CarryStep)]: // it may get some, or has lost them all
			p.details.ExtensionTables = append(p.details.ExtensionTables, table)
		case !table.Sequence:
			p.EmptyTables = append(p.EmptyTables, table)
		}
		if targetHas && p.Followed && p.request.Again == nil {
			if err := p.refuseSurplus(ctx, table); err != nil {
				return err
			}
		}
	}
	for _, table := range p.tablesOfRows() {
		p.plan.Entities = append(p.plan.Entities, table.Name.String())
	}
	p.plan.Except("extension_tables_left_behind", "table of an extension left behind", "tables of extensions left behind", left)
	return p.planLargeObjects(ctx)
}

// isUnreadable reports whether a database lacks an extension's table as the source has it, or hides it from this role.
func isUnreadable(err error) bool { return session.HasCode(err, "42P01", "3F000", "42703", "42501") }

// countData counts the users' rows in a table. A sequence has one once it has been used.
func countData(ctx context.Context, db *session.DB, table extensionTable) (rows int64, err error) {
	query := table.query()
	if table.Sequence {
		query = "SELECT FROM " + table.Name.SQL() + " WHERE is_called"
	}
	err = db.InTx(ctx, session.Mode{ReadOnly: true, UserPath: true}, func(tx *session.Tx) error {
		return tx.QueryRow(ctx, "SELECT count(*) FROM ("+query+") data").Scan(&rows)
	})
	return rows, err
}

// trialItem returns an item by which a trial tries the right to write an extension's table.
func trialItem(table extensionTable, extension *item) *item {
	sql := "INSERT INTO " + table.Name.SQL() + " (" + session.QuoteAll(table.Columns) + ") OVERRIDING SYSTEM VALUE " + table.query() + " LIMIT 0"
	if table.Sequence {
		sql = "SELECT 1 / has_sequence_privilege(" + session.Literal(table.Name.SQL()) + ", 'UPDATE')::int"
	}
	rows := &object{identity: identity{"data of", table.Name.String()}, Schema: table.Name.Schema, Name: table.Name.Name}
	return &item{Entry: pgdump.Entry{Class: pgClass, Statements: []string{sql}}, object: rows, needs: []*item{extension}}
}

// lines passes on each row that COPY TO writes. The server sends a row at a time.
type lines func(row []byte) error

func (l lines) Write(row []byte) (int, error) { return len(row), l(row) }

// compareRows visits the source's rows that the target lacks, in COPY's text form, and counts those that only the target has.
func (m *move) compareRows(ctx context.Context, job registry.CarryJob, target *session.Tx, table extensionTable, visit lines) (surplus int, err error) {
	copyOut, there := "COPY ("+table.query()+") TO STDOUT", map[[sha256.Size]byte]int{}
	_, err = target.PgConn().CopyTo(ctx, lines(func(row []byte) error {
		there[sha256.Sum256(row)]++
		surplus++
		return nil
	}), copyOut)
	if err != nil {
		return 0, err
	}
	err = m.eachRow(ctx, job, table, func(row []byte) error {
		if sum := sha256.Sum256(row); there[sum] > 0 {
			there[sum]--
			surplus--
			return nil
		}
		return visit(row)
	})
	return surplus, err
}

// eachRow visits the source's rows, in COPY's text form.
func (m *move) eachRow(ctx context.Context, job registry.CarryJob, table extensionTable, visit lines) error {
	return m.inSource(ctx, job, func(tx *session.Tx) error {
		_, err := tx.PgConn().CopyTo(ctx, visit, "COPY ("+table.query()+") TO STDOUT")
		return err
	})
}

// copyLacking writes the rows that the target lacks into a table: the extension's, or a temporary one.
func (m *move) copyLacking(ctx context.Context, job registry.CarryJob, tx *session.Tx, table extensionTable, into string) error {
	return copyRows(ctx, tx, table, into, func(visit lines) error {
		_, err := m.compareRows(ctx, job, tx, table, visit)
		return err
	})
}

// copyRows writes the rows that read visits.
func copyRows(ctx context.Context, tx *session.Tx, table extensionTable, into string, read func(lines) error) error {
	const batchBytes = 1 << 20
	var batch bytes.Buffer
	flush := func() error {
		_, err := tx.PgConn().CopyFrom(ctx, &batch, "COPY "+into+" ("+session.QuoteAll(table.Columns)+") FROM STDIN")
		return err
	}
	err := read(func(row []byte) error {
		if batch.Write(row); batch.Len() < batchBytes {
			return nil
		}
		return flush()
	})
	if err == nil && batch.Len() > 0 {
		err = flush()
	}
	if err != nil {
		return fmt.Errorf("copying the rows of `%s`: %w", table.Name, err)
	}
	return nil
}

// setSequences gives sequences the positions that the source's have now, which is after every row was read.
// One that the sink has moved further, for the values that a flow computed, stays there.
func (m *move) setSequences(ctx context.Context, tx *session.Tx, sequences []catalog.Name) error {
	if len(sequences) == 0 {
		return nil
	}
	var reads, writes []string
	for _, name := range sequences {
		reads = append(reads, "SELECT last_value, is_called::text FROM "+name.SQL())
	}
	err := m.source.InTx(ctx, session.Mode{ReadOnly: true}, func(source *session.Tx) error {
		results, err := session.Exec(ctx, source, reads...)
		for i, result := range results {
			writes = append(writes, strings.NewReplacer("@last", string(result.Rows[0][0]), "@called", string(result.Rows[0][1])).Replace(
				"SELECT setval(seqrelid, '@last', @called) FROM pg_sequence, (SELECT '@last'::numeric) source(position), ")+sequences[i].SQL()+
				" WHERE seqrelid = "+session.Literal(sequences[i].SQL())+"::regclass AND (NOT is_called OR (position - last_value) * seqincrement > 0)")
		}
		return err
	})
	if err == nil {
		_, err = session.Exec(ctx, tx, writes...)
	}
	return err
}
