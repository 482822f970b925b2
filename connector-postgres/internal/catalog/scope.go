package catalog

import (
	"fmt"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// OwnPrefix begins the name of all that ferry makes in a source in order to follow it: slots, publications,
// and a fence's schema and triggers. They are no part of the user's schema.
const OwnPrefix = "ferry_follow_"

// ListedSQL is the condition that the relation c, in the schema n, is the user's own and no partition.
const ListedSQL = `NOT c.relispartition
	AND NOT starts_with(n.nspname, 'pg_') AND n.nspname <> 'information_schema'
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')`

// ReachedSQL is a WITH clause for all that reading the relation start.oid reaches: a view's rule, policies, the functions
// and operators whose needs the catalog knows, and child tables. The relation itself is read without
// the tables that merely inherit from it.
const ReachedSQL = `WITH RECURSIVE reached(class, oid) AS (
		SELECT 'pg_class'::regclass::oid, start.oid
		UNION SELECT next.* FROM reached r LEFT JOIN pg_class c ON r.class = c.tableoid AND c.oid = r.oid, LATERAL (
			SELECT tableoid, oid FROM pg_rewrite WHERE c.relkind = 'v' AND ev_class = c.oid AND ev_type = '1'
			UNION ALL SELECT tableoid, oid FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND (c.oid <> start.oid OR row_security_active(c.oid))
			UNION ALL SELECT c.tableoid, inhrelid FROM pg_inherits WHERE inhparent = c.oid AND (c.oid <> start.oid OR c.relkind = 'p')
			UNION ALL SELECT refclassid, refobjid FROM pg_depend WHERE c.oid IS NULL AND classid = r.class AND objid = r.oid
				AND refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass)) next)`

// Selected returns the column that a selection takes, whole and in typed or native form.
func (r *Relation) Selected(selection registry.Selection) (*Column, error) {
	if len(selection.Path) == 1 && (selection.Form == registry.FormTyped || selection.Form == registry.FormNative) {
		if column := r.Column(selection.Path[0]); column != nil {
			return column, nil
		}
	}
	return nil, fmt.Errorf("`%s` is not a whole column of `%s`, in typed or native form", strings.Join(selection.Path, "."), r.Name)
}

// RemoveRepeatsSQL deletes all but one of the rows with each key. It is for a followed load of a key that is unique in the source.
// There, a duplicate is one record that moved between the reads of two partitions. It doesn't matter which copy stays, since the
// first round writes that record again.
func RemoveRepeatsSQL(rows string, key []string) string {
	return "DELETE FROM " + rows + " r USING (SELECT tableoid, ctid, row_number() OVER (PARTITION BY " + session.QuoteAll(key) + ") FROM " +
		rows + ") t(rel, tid, place) WHERE t.place > 1 AND r.ctid = t.tid AND r.tableoid = t.rel"
}
