package changelog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// This file finds the tables to fence. Those that the catalog shows behind the log's entities must be fenced. Those that a
// function reads or a carry copies are fenced where that is possible. The engine reads their data again as a cutover ends, so
// it finds a write to an unfenced one.

// fenced is a relation whose writing would change what the run reads.
type fenced struct {
	OID   uint32               `json:"oid"`
	Name  catalog.Name         `json:"name"`
	Kind  catalog.RelationKind `json:"kind"`
	Owned bool                 `json:"owned"`
	// Done means that the table already has the trigger, enabled.
	Done bool `json:"done"`
	// Subscription names a subscription that writes to the table, if any. Its writes fire no statement triggers.
	Subscription string `json:"subscription"`
	// Within has the table and those that it is a partition of. It is empty if the table is not partitioned, and no partition.
	Within []catalog.Name `json:"within"`
}

// fencedSQL adds the parents of the tables that are read, since a statement fires only the triggers of the table that it names.
var fencedSQL = `WITH RECURSIVE written(oid) AS (
		SELECT r.oid FROM (SELECT value::oid FROM json_array_elements_text($1::json->'tables')) start(oid), LATERAL (` + catalog.ReachedSQL + `
			SELECT oid FROM reached WHERE class = 'pg_class'::regclass) r
		UNION SELECT inhparent FROM written JOIN pg_inherits ON inhrelid = written.oid)
	SELECT json_build_object('oid', c.oid::int8, 'name', ` + nameOfSQL("c") + `, 'kind', relkind, 'owned', pg_has_role(relowner, 'USAGE'),
		'done', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = ($1::json->>'name')::name AND tgenabled = 'A'),
		'within', (SELECT json_agg(` + nameOfSQL("above") + `) FROM pg_partition_ancestors(c.oid) JOIN pg_class above ON above.oid = relid),
		'subscription', (SELECT min(subname::text) FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid WHERE srrelid = c.oid AND subenabled))
	FROM written JOIN pg_class c USING (oid) WHERE relkind IN ('r', 'p', 'f', 'm') AND c.oid >= 16384 ORDER BY c.oid`

// reached returns the relations that the catalog ties to some others, except the run's targets and their partitions.
func (g gate) reached(ctx context.Context, log registry.Log, from []uint32) ([]fenced, error) {
	if len(from) == 0 {
		return nil, nil
	}
	tables, err := describe[fenced](ctx, g.db, fencedSQL, scope{Name: g.name, Tables: from})
	if len(log.Targets) == 0 {
		return tables, err
	}
	isTarget := func(name catalog.Name) bool {
		address, failure := g.db.Locate(ctx, name.String())
		err = cmp.Or(err, failure)
		return slices.Contains(log.Targets, address)
	}
	tables = slices.DeleteFunc(tables, func(t fenced) bool { return isTarget(t.Name) || slices.ContainsFunc(t.Within, isTarget) })
	return tables, err
}

// required returns the tables that must have the fence.
func (g gate) required(ctx context.Context, log registry.Log) ([]fenced, error) {
	_, asked, err := g.tablesOf(g.name, log)
	if err != nil {
		return nil, err
	}
	tables, err := g.reached(ctx, log, asked.Tables)
	return slices.DeleteFunc(tables, func(t fenced) bool { return t.Kind == catalog.MaterializedView }), err
}

// obstacle says why the fence would not hold on a table, or returns nil.
func (t fenced) obstacle() *registry.Problem {
	switch {
	case t.Kind == catalog.ForeignTable:
		return &registry.Problem{
			Message: fmt.Sprintf("`%s` is a foreign table, and no fence here stops those who write its rows", t.Name),
			Help:    "stop the writers yourself, and pass --no-fence",
		}
	case t.Subscription != "":
		return &registry.Problem{
			Message: fmt.Sprintf("the subscription `%s` writes to `%s`, and no fence stops a subscription", t.Subscription, t.Name),
			Help:    "run `ALTER SUBSCRIPTION " + session.Quote(t.Subscription) + " DISABLE` first",
		}
	case !t.Owned && !t.Done:
		return &registry.Problem{Message: fmt.Sprintf("only the owner of `%s` may fence it", t.Name), Help: ownerHelp(t.Name, "…")}
	}
	return nil
}

func refuseUnfenceable(tables []fenced) error {
	var refusal registry.Refusal
	for _, t := range tables {
		if problem := t.obstacle(); problem != nil {
			refusal = append(refusal, *problem)
		}
	}
	if refusal == nil {
		return nil
	}
	return refusal
}

// toInstall returns all the tables to fence, and names the writes that the fence won't stop. It reads whole views, so it is
// not for the pause.
func (g gate) toInstall(ctx context.Context, log registry.Log) (tables []fenced, unfenced []string, err error) {
	tables, err = g.required(ctx, log)
	if err = cmp.Or(err, refuseUnfenceable(tables)); err != nil {
		return nil, nil, err
	}
	read, err := g.alsoRead(ctx, log)
	if err != nil {
		return nil, nil, err
	}
	others, err := g.reached(ctx, log, read)
	for _, t := range others {
		switch {
		case slices.ContainsFunc(tables, func(known fenced) bool { return known.OID == t.OID }):
		case t.Kind == catalog.MaterializedView:
			unfenced = append(unfenced, fmt.Sprintf("a refresh of `%s`", t.Name))
		case t.obstacle() != nil:
			unfenced = append(unfenced, fmt.Sprintf("a write to `%s`", t.Name))
		default:
			tables = append(tables, t)
		}
	}
	if log.WholeSchema {
		unfenced = append(unfenced, "a write to a carried large object")
	}
	return tables, unfenced, err
}

// alsoRead returns the tables that a carry copies, and all the relations behind the entities that are read indirectly.
func (g gate) alsoRead(ctx context.Context, log registry.Log) ([]uint32, error) {
	names := make([]string, len(log.Carried))
	for i, carried := range log.Carried {
		name, err := g.db.Resolve(carried)
		if err != nil {
			return nil, err
		}
		names[i] = name.SQL()
	}
	oids, err := describe[uint32](ctx, g.db, "SELECT oid::int8 FROM json_array_elements_text($1::json) JOIN pg_class ON oid = to_regclass(value)", names)
	if err != nil {
		return nil, err
	}
	indirect, err := g.indirectReads(ctx, log)
	for i := 0; i < len(indirect) && err == nil; i++ {
		var locked []uint32
		for _, entry := range indirect[i].entries { // each may have its own fields and filters
			if locked, err = g.lockedByReading(ctx, log.Entries[entry].Entity); err != nil {
				break
			}
			oids = append(oids, locked...)
		}
		oids = append(oids, indirect[i].OID)
	}
	return oids, err
}

// indirectSQL picks the relations that depend on a materialized view, or on a function whose body is only text. No trigger stops a
// REFRESH, and the catalog can't tell which tables such a function reads.
const indirectSQL = `SELECT start.oid::int8
	FROM (SELECT oid FROM json_array_elements_text($1::json) JOIN pg_class ON oid = value::oid WHERE relkind IN ('v', 'm') OR relrowsecurity) start
	WHERE EXISTS (` + catalog.ReachedSQL + ` SELECT FROM reached r
		WHERE r.class = 'pg_class'::regclass AND (SELECT relkind = 'm' FROM pg_class WHERE oid = r.oid)
			OR r.class = 'pg_proc'::regclass AND (SELECT prosqlbody IS NULL FROM pg_proc WHERE oid = r.oid))`

// indirectReads returns the log's entities that can change with no write to a required table.
func (g gate) indirectReads(ctx context.Context, log registry.Log) ([]*table, error) {
	tables, asked, err := g.tablesOf(g.name, log)
	if err != nil {
		return nil, err
	}
	oids, err := describe[uint32](ctx, g.db, indirectSQL, asked.Tables)
	return slices.DeleteFunc(tables, func(t *table) bool { return !slices.Contains(oids, t.OID) }), err
}

// lockedByReading computes an entity's rows, and returns the relations that this has locked, which are those that it read.
// If the server refuses the query, it returns none and no error, since the part of the entity that the flow reads may still work.
func (f *Follower) lockedByReading(ctx context.Context, entity registry.Entity) (oids []uint32, _ error) {
	mode, scan, err := f.settings.Scan(entity)
	if err != nil {
		return nil, err
	}
	mode.Settings = append(mode.Settings, [2]string{"max_parallel_workers_per_gather", "0"}) // a worker's locks are its own
	tx, results, err := f.db.Begin(ctx, mode, scan, "SELECT relation FROM pg_locks WHERE locktype = 'relation' AND pid = pg_backend_pid()")
	if _, answered := errors.AsType[*pgconn.PgError](err); answered && registry.KindOf(err) == registry.Permanent {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("finding the tables behind `%s`: %w", entity.Name, err)
	}
	defer tx.Rollback(ctx)
	for _, row := range results[1].Rows {
		oid, err := strconv.ParseUint(string(row[0]), 10, 32)
		if err != nil {
			return nil, err
		}
		oids = append(oids, uint32(oid))
	}
	return oids, nil
}
