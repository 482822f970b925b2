package carry

import (
	"fmt"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
)

// The catalogs whose OIDs the code needs. They are the same in every version.
const (
	pgClass = 1259
	pgType  = 1247
)

// address is an object's catalog and row in one database.
type address struct {
	Class uint32 `json:"class"`
	OID   uint32 `json:"oid"`
}

// identity names an object in any database, as pg_identify_object does.
type identity struct {
	Type     string `json:"type"`
	Identity string `json:"identity"`
}

func (i identity) String() string {
	return fmt.Sprintf("the %s `%s`", strings.TrimPrefix(i.Type, "table "), i.Identity)
}

// object is something that a user has made in a database.
type object struct {
	address
	identity
	Schema string `json:"schema"`
	Name   string `json:"name"`
	// Relation is the table or view that it is, or that it is a part of.
	Relation uint32 `json:"relation"`
	// Facts is a summary of the definition that must be equal on both servers. It leaves out expressions, which servers print
	// differently. Of a function's body it covers only the ASCII characters, which every encoding has.
	Facts string `json:"facts"`
}

const (
	relationFactsSQL = `CASE WHEN relkind IN ('i', 'I') THEN (SELECT concat_ws(' ', indisunique, indnatts) FROM pg_index WHERE indexrelid = c.oid)
		ELSE concat_ws(' ', relkind, relpersistence, relispartition, relrowsecurity, relforcerowsecurity, relispopulated,
			(SELECT left(encode(sha256(textsend(string_agg(concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, attgenerated), ',' ORDER BY attname::text COLLATE "C"))), 'hex'), 16)
			FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)) END`

	// objectsSQL lists the objects of the database as JSON, without the members of extensions.
	objectsSQL = `(SELECT json_agg(json_build_object('class', class::int8, 'oid', o.oid::int8, 'type', i.type, 'identity', i.identity,
		'schema', n.nspname, 'name', o.name, 'relation', relation::int8, 'facts', facts))
	FROM (
		SELECT tableoid, oid, relnamespace, relname, coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = c.oid), c.oid),
			CASE WHEN c.oid >= 16384 THEN ` + relationFactsSQL + ` END FROM pg_class c WHERE relkind NOT IN ('t', 'c')
		UNION ALL SELECT tableoid, oid, pronamespace, proname, 0, concat_ws(' ', prosecdef, provolatile, left(encode(sha256(textsend(regexp_replace(prosrc, '[^[:ascii:]]+', '', 'g'))), 'hex'), 16)) FROM pg_proc
		UNION ALL SELECT tableoid, oid, typnamespace, typname, 0, (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
			FROM pg_type t WHERE typarray <> 0 AND (typrelid = 0 OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')
		UNION ALL SELECT tableoid, oid, connamespace, conname, conrelid, concat_ws(' ', contype, convalidated, condeferrable) FROM pg_constraint
		UNION ALL SELECT tableoid, oid, 0, (SELECT attname FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum), adrelid, NULL FROM pg_attrdef
		UNION ALL SELECT tableoid, oid, 0, tgname, tgrelid, concat_ws(' ', tgenabled, tgtype) FROM pg_trigger WHERE NOT tgisinternal OR tgconstraint = 0
		UNION ALL SELECT tableoid, oid, 0, rulename, ev_class, ev_enabled::text FROM pg_rewrite
		UNION ALL SELECT tableoid, oid, 0, polname, polrelid, concat_ws(' ', polcmd, polpermissive) FROM pg_policy
		UNION ALL SELECT tableoid, oid, stxnamespace, stxname, 0, NULL FROM pg_statistic_ext
		UNION ALL SELECT tableoid, oid, oprnamespace, oprname, 0, NULL FROM pg_operator
		UNION ALL SELECT tableoid, oid, opcnamespace, opcname, 0, NULL FROM pg_opclass
		UNION ALL SELECT tableoid, oid, opfnamespace, opfname, 0, NULL FROM pg_opfamily
		UNION ALL SELECT tableoid, oid, collnamespace, collname, 0, NULL FROM pg_collation
		UNION ALL SELECT tableoid, oid, connamespace, conname, 0, NULL FROM pg_conversion
		UNION ALL SELECT tableoid, oid, cfgnamespace, cfgname, 0, NULL FROM pg_ts_config
		UNION ALL SELECT tableoid, oid, dictnamespace, dictname, 0, NULL FROM pg_ts_dict
		UNION ALL SELECT tableoid, oid, prsnamespace, prsname, 0, NULL FROM pg_ts_parser
		UNION ALL SELECT tableoid, oid, tmplnamespace, tmplname, 0, NULL FROM pg_ts_template
		UNION ALL SELECT tableoid, oid, 0, nspname, 0, NULL FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')
		UNION ALL SELECT tableoid, oid, 0, extname, 0, NULL FROM pg_extension
		UNION ALL SELECT tableoid, oid, 0, lanname, 0, NULL FROM pg_language
		UNION ALL SELECT tableoid, oid, 0, amname, 0, NULL FROM pg_am
		UNION ALL SELECT tableoid, oid, 0, evtname, 0, evtenabled::text FROM pg_event_trigger
		UNION ALL SELECT tableoid, oid, 0, fdwname, 0, NULL FROM pg_foreign_data_wrapper
		UNION ALL SELECT tableoid, oid, 0, srvname, 0, NULL FROM pg_foreign_server
		UNION ALL SELECT 'pg_user_mapping'::regclass, umid, 0, concat(usename, '@', srvname)::name, 0, NULL FROM pg_user_mappings
		UNION ALL SELECT tableoid, oid, 0, NULL, 0, NULL FROM pg_cast
		UNION ALL SELECT tableoid, oid, 0, NULL, 0, NULL FROM pg_transform
	) o(class, oid, namespace, name, relation, facts)
	LEFT JOIN pg_class r ON r.oid = relation LEFT JOIN pg_namespace n ON n.oid = coalesce(r.relnamespace, namespace), pg_identify_object(class, o.oid, 0) i
	WHERE (o.oid >= 16384 OR class = 'pg_namespace'::regclass AND o.name = 'public') AND (n.nspname IS NULL OR n.nspname !~ '^pg_(toast|temp)')
		AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = class AND objid = o.oid AND deptype = 'e'))`

	// buildSQL is equal on two servers that take the same DDL.
	buildSQL = `concat_ws(' ', version(), getdatabaseencoding(), (SELECT sum(hashtext(collname)) FROM pg_collation WHERE collnamespace = 'pg_catalog'::regnamespace))`
)

// stampSQL digests the places and versions of the rows in the catalogs that pg_dump reads. Any DDL changes it.
func stampSQL() string {
	// Closing a fence replaces its function, which must not cost a dump while writes are stopped.
	const fences = "(SELECT f.oid FROM pg_proc f JOIN pg_namespace n ON n.oid = pronamespace WHERE proname = 'fence' AND starts_with(nspname, '" + catalog.OwnPrefix + "'))"
	unfenced := map[string]string{"proc": " WHERE oid NOT IN " + fences, "depend": " WHERE classid <> 'pg_proc'::regclass OR objid NOT IN " + fences}
	var sums []string
	for name := range strings.FieldsSeq(`class attribute attrdef type enum range constraint index inherits partitioned_table proc aggregate trigger rewrite
		policy statistic_ext sequence operator opclass opfamily amop amproc collation conversion ts_config ts_config_map ts_dict ts_parser ts_template
		namespace extension language am event_trigger foreign_data_wrapper foreign_server foreign_table cast transform default_acl description seclabel depend`) {
		sums = append(sums, "(SELECT sum(hashtext(xmin::text) + hashtid(ctid)::int8) FROM pg_"+name+unfenced[name]+")")
	}
	return "md5(concat_ws(' ', " + strings.Join(sums, ", ") + `, (SELECT sum(umid::int8) FROM pg_user_mappings),
		(SELECT sum(hashtext(xmin::text)) FROM pg_db_role_setting WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()))))`
}
