package target

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// Events is a set of the kinds of change, with the bits of pg_trigger.tgtype.
type Events int

// The kinds of change.
const (
	Insert Events = 4 << iota
	Delete
	Update
	Truncate
)

// Hooks are the triggers, rules and publications that react when the rows of a table or its partitions change. The same query also
// reads the two other facts that such a change depends on.
type Hooks struct {
	Triggers []Hook `json:"triggers"`
	Rules    []Hook `json:"rules"`
	// Unpublishable are the publications that make the server refuse updates or deletes, because the table has no suitable replica
	// identity.
	Unpublishable []Hook `json:"unpublishable"`
	CanTruncate   bool   `json:"can_truncate"`
	// Relations counts the tables and indexes, each of which a change locks.
	Relations int `json:"relations"`
}

// Hook is a trigger, a rule or a publication.
type Hook struct {
	Name string `json:"name"`
	On   Events `json:"on"`
	// Table is the oid of the table or partition that has the trigger or rule.
	Table uint32 `json:"table"`
	// Enabled is "O" as usual, "D" never, "R" in replica mode, or "A" always.
	Enabled string `json:"enabled"`
}

// Firing names the triggers and rules that react to any of the events, and whose [Hook].Enabled is one of those given.
func (e Hooks) Firing(events Events, enabled ...string) []string {
	return hookNames(slices.Concat(e.Triggers, e.Rules), events, enabled...)
}

func hookNames(hooks []Hook, events Events, enabled ...string) (names []string) {
	for _, r := range hooks {
		if r.On&events != 0 && slices.Contains(enabled, r.Enabled) && !slices.Contains(names, r.Name) {
			names = append(names, r.Name)
		}
	}
	return names
}

// DescribeHooks is [catalog.Describe] for the hooks of tables that exist.
func DescribeHooks(ctx context.Context, conn *pgx.Conn, names []catalog.Name) ([]Hooks, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return catalog.Query[Hooks](ctx, conn, hooksSQL(session.Version(conn.PgConn())), names)
}

// publishesSQL is the condition that the publication p has a table, given the oids of the table and those above it.
func publishesSQL(version int, lineage, namespaces string) string {
	sql := "p.puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY (" + lineage + "))"
	if version >= 15 {
		sql += " OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid IN (" + namespaces + "))"
	}
	return "(" + sql + ")"
}

const publicationSQL = "json_build_object('name', pubname, 'enabled', 'A', 'on', 8 * pubdelete::int + 16 * pubupdate::int)"

func hooksSQL(version int) string {
	// A row filter may use only the identity's columns, and a column list must have all of them.
	misfit := "false"
	if version >= 15 {
		misfit = `EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = leaf.oid AND (
			prattrs IS NOT NULL AND (leaf.relreplident = 'f' OR NOT identity <@ prattrs::int2[]) OR leaf.relreplident <> 'f'
			AND NOT ARRAY(SELECT used[1]::int2 FROM regexp_matches(prqual::text, ':varattno (\d+)', 'g') used) <@ identity))`
	}
	return `SELECT json_build_object(
		'triggers', (SELECT json_agg(json_build_object('name', tgname, 'table', tgrelid::int8, 'enabled', tgenabled, 'on', tgtype & 60) ORDER BY tgname)
			FROM pg_trigger WHERE tgrelid = ANY (family) AND NOT tgisinternal AND NOT starts_with(tgname, '` + catalog.OwnPrefix + `')),
		'rules', (SELECT json_agg(json_build_object('name', rulename, 'table', ev_class::int8, 'enabled', ev_enabled,
			'on', CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 WHEN '4' THEN 8 ELSE 0 END) ORDER BY rulename) FROM pg_rewrite WHERE ev_class = c.oid),
		'unpublishable', (SELECT json_agg(` + publicationSQL + ` ORDER BY pubname) FROM pg_publication p, pg_class leaf,
			LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(leaf.oid)) || leaf.oid,
				(SELECT indkey::int2[] FROM pg_index WHERE indrelid = leaf.oid AND indimmediate AND indisvalid
					AND (indisprimary AND leaf.relreplident = 'd' OR indisreplident AND leaf.relreplident = 'i'))) known(lineage, identity)
			WHERE leaf.oid = ANY (family) AND leaf.relkind = 'r' AND leaf.relpersistence = 'p'
				AND ` + publishesSQL(version, "lineage", "SELECT relnamespace FROM pg_class WHERE oid = ANY (lineage)") + `
				AND (identity IS NULL AND leaf.relreplident <> 'f' OR ` + misfit + `)),
		'can_truncate', has_table_privilege(c.oid, 'TRUNCATE'),
		'relations', (SELECT sum(1 + (SELECT count(*) FROM pg_index WHERE indrelid = member)) FROM unnest(family) member))
	FROM json_array_elements($1::json) WITH ORDINALITY AS w(wanted, place)
	LEFT JOIN LATERAL (SELECT oid, relkind FROM pg_class WHERE relname = (wanted->>'name')::name
		AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = (wanted->>'schema')::name) LIMIT 1) c ON true,
	LATERAL (SELECT CASE WHEN c.relkind = 'p' THEN ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) ELSE ARRAY[c.oid] END) tree(family)
	ORDER BY place`
}

// limits is what the server has room for, and what it will do with new tables.
type limits struct {
	// Locks is how many objects all transactions together can be sure to lock.
	Locks int `json:"locks"`
	// Publications has, by schema, those that will publish a table that is created there.
	Publications map[string][]Hook `json:"publications"`
}

func describeLimits(ctx context.Context, conn *pgx.Conn, schemas []string) (limits, error) {
	rows, err := catalog.Query[limits](ctx, conn, `SELECT json_build_object(
		'locks', current_setting('max_locks_per_transaction')::int8 * (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int),
		'publications', (SELECT json_object_agg(schema, (SELECT json_agg(`+publicationSQL+`) FROM pg_publication p
			WHERE `+publishesSQL(session.Version(conn.PgConn()), "'{}'", "SELECT oid FROM pg_namespace WHERE nspname = schema")+`))
			FROM json_array_elements_text($1::json) schema))`, schemas)
	if err != nil {
		return limits{}, err
	}
	return rows[0], nil
}
