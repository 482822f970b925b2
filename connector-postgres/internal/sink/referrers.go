package sink

import (
	"context"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// referrer is a table that has a foreign key to a target.
type referrer struct {
	from string
	to   table
	// query finds a row that uses the key. It is empty if the user can't see all of the rows.
	query string
	// enforced is false for a key that is NOT ENFORCED, which lets the rows that it refers to be deleted.
	enforced bool
}

// findReferrers returns the tables that refer to one of tables, and are not among inside.
func findReferrers(ctx context.Context, tx *session.Tx, tables, inside []table) ([]referrer, error) {
	family := func(of []table) string {
		return `(SELECT place, coalesce(relid, to_regclass(wanted))::oid AS member
			FROM unnest(` + owntables.NameArray(namesOf(of)) + `) WITH ORDINALITY AS w(wanted, place) LEFT JOIN pg_partition_tree(to_regclass(wanted)) ON true)`
	}
	results, err := session.Exec(ctx, tx, `SELECT DISTINCT place - 1, conrelid::regclass::text,
			CASE WHEN has_schema_privilege(connamespace, 'USAGE') AND has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)
			THEN format('SELECT 1 FROM %s WHERE num_nulls(%s) = 0 LIMIT 1', conrelid::regclass,
				(SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))) END,
			to_jsonb(k)->>'conenforced' IS DISTINCT FROM 'false'
		FROM `+family(tables)+` family JOIN pg_constraint k ON confrelid = member
		WHERE conrelid NOT IN (SELECT member FROM `+family(inside)+` inside WHERE member IS NOT NULL)
			AND NOT EXISTS (SELECT FROM pg_constraint above WHERE above.oid = k.conparentid AND above.conrelid <> k.conrelid) ORDER BY 1, 2`)
	if err != nil {
		return nil, err
	}
	referrers := make([]referrer, len(results[0].Rows))
	for i, row := range results[0].Rows {
		place, _ := strconv.Atoi(string(row[0])) // the server printed it
		referrers[i] = referrer{from: string(row[1]), to: tables[place], query: string(row[2]), enforced: string(row[3]) == "t"}
	}
	return referrers, nil
}

// inUse leaves out the referrers in which no row uses the key, or whose key is not enforced.
func inUse(ctx context.Context, tx *session.Tx, referrers []referrer) (used []referrer, err error) {
	for _, r := range referrers {
		if !r.enforced {
			continue
		}
		if r.query != "" {
			results, err := session.Exec(ctx, tx, r.query)
			if err != nil {
				return nil, err
			}
			if len(results[0].Rows) == 0 {
				continue
			}
		}
		used = append(used, r)
	}
	return used, nil
}

// lockForDeleting locks tables whose rows will all be deleted, and returns the other tables that have rows which refer to them.
// The lock lets readers in. It keeps out writers, new foreign keys, and new referring rows that a cascade would delete.
func (w *work) lockForDeleting(ctx context.Context, tables []table) ([]referrer, error) {
	if err := w.exec(ctx, "LOCK TABLE "+rowsOf(tables)+" IN EXCLUSIVE MODE"); err != nil {
		return nil, err
	}
	referrers, err := findReferrers(ctx, w.Tx, tables, tables)
	if err == nil {
		referrers, err = inUse(ctx, w.Tx, referrers)
	}
	return referrers, session.Classify(err)
}
