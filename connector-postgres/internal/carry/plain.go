package carry

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// extra is something that a table which the sink creates doesn't bring along.
type extra struct {
	address
	Kind registry.ObjectKind `json:"kind"`
	What string              `json:"what"`
}

// extrasSQL finds what is extra about objects of the types that the sink does create. It takes the roles that things can be handed to.
const extrasSQL = `SELECT json_build_object('class', class::int8, 'oid', oid::int8, 'kind', kind, 'what', what) FROM (
	SELECT c.tableoid, c.oid, kind, what FROM pg_class c, LATERAL (VALUES
		('', 'the partitions or inheritance of', relkind = 'p' OR relhassubclass OR relispartition OR reloftype <> 0),
		('row_security', 'the row security of', relrowsecurity OR relforcerowsecurity),
		('', 'the storage options of', relkind = 'r' AND (reloptions IS NOT NULL OR relreplident <> 'd' OR relam <> 2) OR reltablespace <> 0 OR relpersistence = 'u'
			OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisclustered)
			OR relkind = 'r' AND EXISTS (SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0
				AND (attstorage <> typstorage OR attstattarget >= 0 OR attoptions IS NOT NULL OR to_jsonb(a)->>'attcompression' <> ''))),
		('grants', 'the grants on', relacl IS NOT NULL OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)),
		('owners', 'the owner of', relkind = 'r' AND $1::jsonb ? pg_get_userbyid(relowner))) v(kind, what, has) WHERE c.oid >= 16384 AND has
	UNION ALL SELECT t.tableoid, t.oid, '', '' FROM pg_type t WHERE oid >= 16384 AND NOT EXISTS (SELECT FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
		WHERE relkind = 'r' AND atttypid IN (t.oid, t.typarray))
	UNION ALL SELECT n.tableoid, n.oid, '', '' FROM pg_namespace n WHERE oid >= 16384 AND NOT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relkind = 'r')
	UNION ALL SELECT tableoid, oid, 'grants', 'the grants on' FROM pg_namespace WHERE oid >= 16384 AND nspacl IS NOT NULL
	UNION ALL SELECT 0, 0, 'grants', 'the default privileges' FROM pg_default_acl
	UNION ALL SELECT 0, 0, 'large_objects', 'the large objects' WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
	UNION ALL SELECT 0, 0, 'settings', 'the settings of the database' FROM pg_db_role_setting, unnest(setconfig) pair
		WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()) AND NOT starts_with(pair, 'default_transaction_read_only=')
) e(class, oid, kind, what)`

// beyondTables names what the target would lack if the sink created the tables, with no dump.
func (p *planner) beyondTables(ctx context.Context) (lost []string, err error) {
	var owners []string
	for role, usable := range p.targetSurvey.Roles {
		if usable && role != p.targetSurvey.User {
			owners = append(owners, role)
		}
	}
	var extras []extra
	err = p.source.InTx(ctx, p.reading(""), func(tx *session.Tx) (err error) {
		extras, err = catalog.Query[extra](ctx, tx.Conn, extrasSQL, owners)
		return err
	})
	created := []string{"table", "sequence", "index", "table constraint", "domain constraint", "default value", "type", "schema"}
	kinds := map[string]registry.ObjectKind{
		"function": registry.Functions, "procedure": registry.Functions, "aggregate": registry.Functions, "view": registry.Views,
		"materialized view": registry.Views, "trigger": registry.Triggers, "event trigger": registry.Triggers, "policy": registry.Policies,
	}
	var others []extra
	for _, o := range p.survey.Objects {
		if !slices.Contains(created, o.Type) && o.Name != viewRule {
			others = append(others, extra{address: o.address, Kind: kinds[o.Type]})
		}
	}
	for _, e := range append(others, extras...) {
		switch o := p.objects[e.address]; {
		case e.Class == 0 && !p.covers(e.Kind):
			lost = append(lost, e.What)
		case o == nil, slices.Contains(p.ownSchemas(), o.Schema), o.Type == "schema" && slices.Contains(p.ownSchemas(), o.Name):
		case p.covers(e.Kind, p.names(o)...), o.Relation != 0 && p.covers("", o.Schema+"."+p.relations[o.Relation].Name.Name):
		case e.What == "":
			lost = append(lost, o.String())
		default:
			lost = append(lost, e.What+" "+o.String())
		}
	}
	return slices.Compact(lost), err
}
