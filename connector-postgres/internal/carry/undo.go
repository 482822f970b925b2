package carry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// outsidersSQL lists what depends on the objects in the parameter, and is neither one of them nor a part of one. DROP CASCADE
// would take it along.
const outsidersSQL = `WITH RECURSIVE ours(class, oid) AS (
		SELECT (o->>'class')::oid, (o->>'oid')::oid FROM json_array_elements($1::json) o
		UNION SELECT classid, objid FROM ours JOIN pg_depend ON refclassid = class AND refobjid = oid WHERE deptype <> 'n')
	SELECT to_json(format('%s depends on %s', pg_describe_object(classid, objid, objsubid), min(pg_describe_object(refclassid, refobjid, 0))))
	FROM ours JOIN pg_depend ON refclassid = class AND refobjid = oid
	WHERE deptype = 'n' AND (classid, objid) NOT IN (TABLE ours) GROUP BY classid, objid, objsubid`

// dropSQL drops an object with all that needs it. It is empty for one that goes with its table or its type.
func dropSQL(o identity) string {
	what := strings.ToUpper(o.Type)
	switch o.Type {
	case "index", "table constraint", "domain constraint", "default value", "trigger", "rule", "policy", "user mapping", "transform":
		return ""
	case "statistics object":
		what = "STATISTICS"
	case "foreign-data wrapper":
		what = "FOREIGN DATA WRAPPER"
	}
	return "DROP " + what + " IF EXISTS " + o.Identity + " CASCADE"
}

// made returns the run's progress, and those of its objects that exist, the last one first. The progress is nil if the run has
// made nothing. It refuses if dropping them would drop something else.
func (m *move) made(ctx context.Context, run string) (a *progress, objects []*object, err error) {
	if !m.Fresh {
		return nil, nil, nil
	}
	err = m.target.InTx(ctx, m.reading(""), func(tx *session.Tx) error {
		if a, err = m.stepLog.progressOf(ctx, tx, run); err != nil || a == nil || a.Done == nil {
			return err
		}
		all, err := listObjects(ctx, tx)
		if err != nil {
			return err
		}
		there := map[identity]*object{}
		for _, o := range all {
			there[o.identity] = o
		}
		var addresses []address
		for _, want := range slices.Backward(m.Objects) {
			if o := there[want.identity]; o != nil && !want.Present {
				objects, addresses = append(objects, o), append(addresses, o.address)
			}
		}
		outsiders, err := catalog.Query[string](ctx, tx.Conn, outsidersSQL, addresses)
		var refusal registry.Refusal
		for _, outsider := range outsiders {
			refusal = append(refusal, registry.Problem{Message: "the run did not make all that would go with its schema: " + outsider, Help: "remove what depends on it first"})
		}
		if err == nil && refusal != nil {
			return refusal
		}
		return err
	})
	return a, objects, err
}

// PlanUndo implements [registry.Carry].
func (m *move) PlanUndo(ctx context.Context, job registry.CarryJob) (lines []string, err error) {
	a, objects, err := m.made(ctx, job.Run)
	if err != nil || a == nil || a.Done == nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, o := range objects {
		if dropSQL(o.identity) != "" {
			counts[o.Type]++
		}
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprintf("%s (%d)", kind, counts[kind]))
	}
	if kinds != nil {
		lines = append(lines, "drop the carried schema: "+strings.Join(kinds, ", "))
	}
	if m.LargeObjects != nil {
		lines = append(lines, "remove the large objects that the run made")
	}
	if m.Restore != nil {
		lines = append(lines, "put back the settings, default privileges and schemas' grants that the run changed")
	}
	for _, table := range m.ExtensionTables {
		if slices.ContainsFunc(m.Objects, func(o expected) bool {
			return o.Present && o.Type == "extension" && strings.Trim(o.Identity, `"`) == table.Extension
		}) {
			lines = append(lines, fmt.Sprintf("leave `%s` as it is, since its extension was there before", table.Name))
		}
	}
	return lines, nil
}

// Undo implements [registry.Carry]. It deletes the run's step log last, so that it can be repeated after a crash.
func (m *move) Undo(ctx context.Context, job registry.CarryJob) error {
	if a, _, err := m.made(ctx, job.Run); err != nil || a == nil {
		return err
	}
	run := session.Literal(job.Run)
	commit := func(statements ...string) (more bool, err error) {
		tx, _, err := m.stepLog.own.Begin(ctx, owntables.Request{Confirm: asOwner, Mode: m.mode(), Locks: []owntables.Lock{runLock(job.Run)}})
		if err != nil {
			return false, err
		}
		defer tx.Rollback(ctx)
		results, err := session.Exec(ctx, tx, append(statements, "COMMIT")...)
		return err == nil && results[0].CommandTag.RowsAffected() > 0, session.Classify(err)
	}
	// From here on no step can commit, and no other run can take the schema for whole.
	if _, err := commit("UPDATE "+m.stepLog.runs()+" SET holder = NULL WHERE run = "+run,
		fmt.Sprintf("INSERT INTO %s VALUES (%s, 'undo', '%s') ON CONFLICT DO NOTHING", m.stepLog.steps(), run, owed)); err != nil {
		return err
	}
	a, objects, err := m.made(ctx, job.Run) // a step may have ended meanwhile
	if err != nil || a == nil {
		return err
	}
	var drops []string
	for _, o := range objects {
		// An identity column's sequence can't be dropped before its table, so every sequence waits.
		if drop := dropSQL(o.identity); drop != "" && o.Type != "sequence" {
			drops = append(drops, drop)
		}
	}
	for _, o := range objects {
		if o.Type == "sequence" {
			drops = append(drops, dropSQL(o.identity))
		}
	}
	const dropsPerCommit = 20 // each locks what goes with it
	for chunk := range slices.Chunk(drops, dropsPerCommit) {
		if _, err := commit(chunk...); err != nil {
			return err
		}
	}
	for more := m.LargeObjects != nil; more && err == nil; {
		more, err = commit(fmt.Sprintf(`WITH page AS (DELETE FROM %[1]s WHERE (run, step) =
				(SELECT run, step FROM %[1]s WHERE run = %[2]s AND large_objects IS NOT NULL LIMIT 1) RETURNING large_objects)
			SELECT (SELECT count(lo_unlink(oid)) FROM pg_largeobject_metadata WHERE oid = ANY (large_objects)) FROM page`, m.stepLog.steps(), run))
	}
	if err != nil {
		return err
	}
	last := []string{"DELETE FROM " + m.stepLog.steps() + " WHERE run = " + run, "DELETE FROM " + m.stepLog.runs() + " WHERE run = " + run}
	for i := 0; a.Done != nil && i < len(m.Restore); i++ {
		// The schema that default privileges were for may have gone with the rest.
		last = append(last, "DO "+session.Literal("BEGIN EXECUTE "+session.Literal(m.Restore[i])+"; EXCEPTION WHEN invalid_schema_name THEN END"))
	}
	_, err = commit(last...)
	return err
}
