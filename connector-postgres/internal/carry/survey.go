package carry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// survey is what the source's catalog says beyond its dump, as of the same instant.
type survey struct {
	Version    int        `json:"version"`
	Build      string     `json:"build"`
	Stamp      string     `json:"stamp"`
	SearchPath string     `json:"search_path"`
	Objects    []*object  `json:"objects"`
	Relations  []relation `json:"relations"`
	Parts      []*part    `json:"parts"`
	// Definers are the functions and views that run with their owner's rights, where that owner is limited by privileges or policies.
	Definers []address `json:"definers"`
	// LargeObjects counts them by owner, and LargeObjectGrants their grants by grantee.
	LargeObjects      map[string]int64 `json:"large_objects"`
	LargeObjectGrants map[string]int64 `json:"large_object_grants"`
	ExtensionTables   []extensionTable `json:"extension_tables"`
	Replication       []string         `json:"replication"`

	entries []*pgdump.Entry
	dumper  int
	texts   texts
}

// relation is a table, a view or a sequence.
type relation struct {
	OID  uint32               `json:"oid"`
	Name catalog.Name         `json:"name"`
	Kind catalog.RelationKind `json:"kind"`
	// Root is the top of its partition tree, or itself.
	Root      uint32 `json:"root"`
	Populated bool   `json:"populated"`
	Readable  bool   `json:"readable"`
	// OrderedBounds and CasedBounds mean that its partitions' bounds depend on how the database's locale orders text, or cases letters.
	OrderedBounds bool `json:"ordered_bounds"`
	CasedBounds   bool `json:"cased_bounds"`
}

// part is a check or a default, which pg_dump may print within its table or domain.
type part struct {
	address
	Of      address `json:"of"`
	IsCheck bool    `json:"is_check"`
	// Inherited marks a check that only comes with a parent's. Late marks one that must wait for the rows.
	Inherited bool `json:"inherited"`
	Late      bool `json:"late"`
	// Uses has the functions, operators and sequences that it needs, and that its table can do without.
	Uses []address `json:"uses"`
}

const (
	partUsesSQL = `(SELECT json_agg(json_build_object('class', refclassid::int8, 'oid', refobjid::int8)) FROM pg_depend d
		WHERE classid = p.class AND objid = p.oid AND deptype = 'n'
		AND (refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) OR (SELECT relkind FROM pg_class WHERE oid = refobjid AND refclassid = tableoid) = 'S')
		AND NOT EXISTS (SELECT FROM pg_depend h WHERE (h.refclassid, h.refobjid) = (d.refclassid, d.refobjid) AND ((h.classid, h.objid) = (p.of_class, p.of_oid)
			OR h.classid = 'pg_attrdef'::regclass AND h.objid IN (SELECT g.oid FROM pg_attrdef g
				JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE adrelid = p.of_oid AND attgenerated <> ''))))`

	// A domain's check can't be added once an array, a range or a composite type holds the domain, so it waits only if it has to.
	lateSQL = `EXISTS (SELECT FROM pg_depend d LEFT JOIN pg_operator op ON d.refclassid = op.tableoid AND d.refobjid = op.oid
			JOIN pg_proc f ON f.oid = CASE WHEN d.refclassid = 'pg_proc'::regclass THEN d.refobjid ELSE op.oprcode END
			WHERE d.classid = k.tableoid AND d.objid = k.oid AND (contypid = 0 OR provolatile <> 'i')
			AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = f.tableoid AND objid = f.oid AND deptype = 'e'))
		AND (contypid = 0 OR NOT EXISTS (SELECT FROM pg_depend d LEFT JOIN pg_class c ON d.classid = c.tableoid AND d.objid = c.oid
			WHERE refclassid = 'pg_type'::regclass AND deptype = 'n' AND (refobjid = (SELECT typarray FROM pg_type WHERE oid = contypid)
				OR refobjid = contypid AND (classid = 'pg_type'::regclass OR c.relkind = 'c'))))`

	surveySQL = `SELECT json_build_object('version', current_setting('server_version_num')::int / 10000, 'build', ` + buildSQL + `, 'stamp', %s,
	'search_path', (SELECT reset_val FROM pg_settings WHERE name = 'search_path'), 'objects', ` + objectsSQL + `,
	'relations', (SELECT json_agg(json_build_object('oid', c.oid::int8, 'name', json_build_object('schema', nspname, 'name', relname), 'kind', relkind,
			'root', coalesce(pg_partition_root(c.oid)::oid, c.oid)::int8, 'populated', relispopulated,
			'ordered_bounds', EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = c.oid AND partstrat = 'r' AND 100 = ANY (partcollation)),
			'cased_bounds', EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = c.oid AND (partexprs::text LIKE '%%:inputcollid 100 %%'
				OR EXISTS (SELECT FROM pg_opclass WHERE oid = ANY (partclass) AND opcname = 'citext_ops'))),
			'readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')) ORDER BY c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND relpersistence <> 't'
			AND NOT $1::jsonb ? nspname AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')),
	'parts', (SELECT json_agg(json_build_object('class', class::int8, 'oid', oid::int8, 'of', json_build_object('class', of_class::int8, 'oid', of_oid::int8),
			'is_check', is_check, 'inherited', inherited, 'late', late, 'uses', ` + partUsesSQL + `) ORDER BY oid)
		FROM (SELECT tableoid, oid, CASE WHEN contypid = 0 THEN 'pg_class' ELSE 'pg_type' END::regclass::oid, greatest(conrelid, contypid), true, NOT conislocal, ` + lateSQL + `
				FROM pg_constraint k WHERE contype = 'c' AND oid >= 16384
			UNION ALL SELECT d.tableoid, d.oid, 'pg_class'::regclass, adrelid, false, false, false
				FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE attgenerated = ''
		) p(class, oid, of_class, of_oid, is_check, inherited, late)),
	'definers', (SELECT json_agg(json_build_object('class', class::int8, 'oid', oid::int8)) FROM (
		SELECT f.tableoid, f.oid FROM pg_proc f JOIN pg_roles o ON o.oid = proowner WHERE prosecdef AND NOT rolsuper
		UNION SELECT v.tableoid, v.oid FROM pg_class v JOIN pg_roles o ON o.oid = v.relowner JOIN pg_rewrite w ON ev_class = v.oid
			JOIN pg_depend d ON d.classid = w.tableoid AND d.objid = w.oid JOIN pg_class t ON t.tableoid = refclassid AND t.oid = refobjid
			WHERE v.relkind IN ('v', 'm') AND t.relrowsecurity AND NOT rolsuper AND NOT rolbypassrls AND (t.relforcerowsecurity OR NOT pg_has_role(v.relowner, t.relowner, 'USAGE'))
			AND NOT EXISTS (SELECT FROM pg_options_to_table(v.reloptions) WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::bool END)) d(class, oid)),
	'large_objects', (SELECT json_object_agg(pg_get_userbyid(lomowner), n) FROM (SELECT lomowner, count(*) n FROM pg_largeobject_metadata GROUP BY 1) o),
	'large_object_grants', (SELECT json_object_agg(CASE WHEN grantee = 0 THEN 'public' ELSE pg_get_userbyid(grantee) END, n)
		FROM (SELECT grantee, count(DISTINCT oid) n FROM pg_largeobject_metadata, aclexplode(lomacl) WHERE grantee <> lomowner GROUP BY 1) g),
	'extension_tables', (SELECT json_agg(json_build_object('extension', extname, 'name', json_build_object('schema', nspname, 'name', relname),
			'sequence', relkind = 'S', 'condition', condition,
			'key', (SELECT json_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
				WHERE indrelid = c.oid AND indisunique AND indpred IS NULL AND indexprs IS NULL
				GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull AND attgenerated = '') ORDER BY indisprimary DESC, indexrelid LIMIT 1),
			'columns', (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')) ORDER BY e.oid, place)
		FROM pg_extension e, unnest(extconfig, extcondition) WITH ORDINALITY u(member, condition, place)
		JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'S')),
	'replication', (SELECT json_agg(name ORDER BY name) FROM (SELECT 'the publication ` + "`' || pubname || '`" + `' FROM pg_publication WHERE NOT starts_with(pubname, 'ferry_')
		UNION ALL SELECT 'the subscription ` + "`' || subname || '`" + `' FROM pg_subscription
			WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())) r(name)))`
)

// ownSchemas are those that hold ferry's state, and nothing of the user's.
func (r route) ownSchemas() (schemas []string) {
	for _, schema := range []string{r.from.StateSchema, r.settings.StateSchema} {
		if schema != r.source.Schema {
			schemas = append(schemas, schema)
		}
	}
	return schemas
}

// describeSource surveys and dumps it. If the error is [pgdump.Missing], the survey lacks only the dump.
func (r route) describeSource(ctx context.Context, mode session.Mode) (*survey, error) {
	tx, _, err := r.source.Begin(ctx, mode)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx)
	var programs pgdump.Programs
	found, version := make(chan error, 1), session.Version(tx.PgConn())
	go func() {
		var err error
		programs, err = pgdump.Find(ctx, cmp.Or(r.from.Programs, r.settings.Programs), version)
		found <- err
	}()
	s, err := queryOne[*survey](ctx, tx, fmt.Sprintf(surveySQL, stampSQL()), r.ownSchemas())
	if missing := <-found; err != nil || missing != nil {
		return s, session.Classify(cmp.Or(err, missing))
	}
	if s.texts, err = describeTexts(ctx, tx); err != nil {
		return nil, session.Classify(err)
	}
	s.dumper = programs.Version
	script, err := programs.Dump(ctx, tx.Detach(), r.ownSchemas())
	if err != nil && ctx.Err() == nil {
		return s, dumpFailed{err}
	}
	text := string(script)
	if err == nil && s.texts.encoding != "" { // only the server knows every encoding; bytes that are no characters come marked
		err = r.source.InTx(ctx, mode, func(tx *session.Tx) (err error) {
			text, err = queryOne[string](ctx, tx, "SELECT to_json(convert_from(decode($1::json #>> '{}', 'base64'), getdatabaseencoding()))", script)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	if s.entries, err = pgdump.Parse(text); err != nil {
		return s, dumpFailed{err}
	}
	s.dropOwn()
	return s, nil
}

// dumpFailed is an error of pg_dump's own.
type dumpFailed struct{ error }

func (d dumpFailed) Unwrap() error { return d.error }

func isMissing(err error) bool { return errors.As(err, new(pgdump.Missing)) }

// targetSurvey is what the target has and allows.
type targetSurvey struct {
	Version   int       `json:"version"`
	Build     string    `json:"build"`
	Database  string    `json:"database"`
	User      string    `json:"user"`
	Superuser bool      `json:"superuser"`
	ReadOnly  bool      `json:"read_only"`
	Objects   []*object `json:"objects"`
	// Roles says of each role whether the user can act as it, and hand things over to it.
	Roles       map[string]bool `json:"roles"`
	Tablespaces []string        `json:"tablespaces"`
	// Locks is how many the server has room for.
	Locks int `json:"locks"`
	// Shared describes the schemas and extensions, by type and name. A carry uses those that are there.
	Shared map[string]shared `json:"shared"`
	// Extensions are those that the server can install.
	Extensions        []string `json:"extensions"`
	DefaultPrivileges bool     `json:"default_privileges"`
	LargeObjects      bool     `json:"large_objects"`
	// Settings has the database's own, as `name=value`, by role or "".
	Settings map[string][]string `json:"settings"`

	texts texts
}

type shared struct {
	Owned bool `json:"owned"`
	// Restore puts back the owner, the comment and the grants that it has now.
	Restore []string `json:"restore"`
}

const targetSurveySQL = `SELECT json_build_object('version', current_setting('server_version_num')::int / 10000, 'build', ` + buildSQL + `,
	'database', current_database(), 'user', current_user, 'superuser', current_setting('is_superuser')::bool,
	'read_only', pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool, 'objects', ` + objectsSQL + `,
	'roles', (SELECT json_object_agg(rolname, pg_has_role(oid, 'USAGE')
		AND pg_has_role(oid, CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END)) FROM pg_roles),
	'tablespaces', (SELECT json_agg(spcname) FROM pg_tablespace WHERE has_tablespace_privilege(oid, 'CREATE')),
	'locks', current_setting('max_locks_per_transaction')::int * (current_setting('max_connections')::int + current_setting('max_prepared_transactions')::int),
	'shared', (SELECT json_object_agg(key, json_build_object('owned', pg_has_role(owner, 'USAGE'), 'restore', restore)) FROM (
		SELECT 'schema ' || nspname, nspowner, ARRAY[format('ALTER SCHEMA %I OWNER TO %I', nspname, pg_get_userbyid(nspowner)),
				format('COMMENT ON SCHEMA %I IS %L', nspname, obj_description(oid, 'pg_namespace'))]
			|| ARRAY(SELECT format('GRANT %s ON SCHEMA %I TO %s%s', privilege_type, nspname, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
				CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) FROM aclexplode(coalesce(nspacl, acldefault('n', nspowner))))
			FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
		UNION ALL SELECT 'extension ' || extname, extowner, ARRAY[format('COMMENT ON EXTENSION %I IS %L', extname, obj_description(oid, 'pg_extension'))]
			FROM pg_extension) s(key, owner, restore)),
	'extensions', (SELECT json_agg(name) FROM pg_available_extensions), 'default_privileges', EXISTS (SELECT FROM pg_default_acl),
	'large_objects', EXISTS (SELECT FROM pg_largeobject_metadata),
	'settings', (SELECT json_object_agg(CASE WHEN setrole = 0 THEN '' ELSE pg_get_userbyid(setrole) END, setconfig) FROM pg_db_role_setting
		WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())))
FROM (SELECT $1::json) unused`

// facts returns what objects are like, by their identities.
func facts(objects []*object) map[identity]string {
	all := make(map[identity]string, len(objects))
	for _, o := range objects {
		all[o.identity] = o.Facts
	}
	return all
}

func listObjects(ctx context.Context, tx *session.Tx) ([]*object, error) {
	return queryOne[[]*object](ctx, tx, "SELECT "+objectsSQL+" FROM (SELECT $1::json) unused", nil)
}
