package source

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// mark notes how a table stood at one moment, so that a later query can prove that it has not changed. A row is
// unchanged if the transaction that wrote it had ended by then, which its xmin shows even after freezing. Nothing else
// may have changed that decides how a stored row reads, which the fingerprint shows.
type mark struct {
	// Horizon is a 64-bit transaction id. Every transaction below it that could write to this database had ended.
	Horizon     uint64 `json:"horizon"`
	Fingerprint string `json:"fingerprint"`
}

// elsewhereSQL lists the transactions in progress in other databases, which can't write to this one.
// It runs before the horizon is taken, so that one which ends meanwhile is still known.
const elsewhereSQL = `SELECT ARRAY(SELECT transactionid::text FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted AND datname <> current_database())`

// horizonSQL gives the id of the oldest transaction in progress that is not in $1. The ids of savepoints are always
// above their transaction's, so they are covered too. A standby's snapshot lists no transactions, so there it gives the
// oldest of all.
const horizonSQL = `SELECT CASE WHEN pg_is_in_recovery() THEN pg_snapshot_xmin(now)::text::int8 ELSE least(pg_snapshot_xmax(now)::text::int8,
		(SELECT min(running::text::int8) FROM pg_snapshot_xip(now) running WHERE running::xid::text <> ALL ($1::text[]))) END
	FROM pg_current_snapshot() now`

// fingerprintSQL digests all else that decides what is read from the table t.oid, whose columns are
// made of the types t.types. It is null if no proof is possible. Catalog rows count by their own xmin,
// so a change that was taken back shows too.
//
// A server that has restarted or crashed, or is another one, may have given out the same transaction ids
// again. A crash keeps the postmaster, but resets the statistics. Citus keeps rows, and so ids, on other servers.
const fingerprintSQL = `(WITH RECURSIVE tree(oid, attached) AS (
		SELECT t.oid, '' UNION ALL SELECT inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = tree.oid
		WHERE (SELECT relkind FROM pg_class WHERE oid = t.oid) = 'p')
	SELECT sha256(convert_to(concat_ws('|',
		extract(epoch FROM pg_postmaster_start_time()), extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), current_setting('lc_monetary'),
		string_agg(concat_ws(' ', c.oid, pg_relation_filenode(c.oid), attached), ',' ORDER BY c.oid),
		ARRAY(SELECT xmin::text FROM pg_attribute WHERE attnum > 0
			AND attrelid = ANY (t.oid || ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (t.types))) ORDER BY attrelid, attnum),
		ARRAY(SELECT xmin::text FROM pg_enum WHERE enumtypid = ANY (t.types) ORDER BY oid),
		ARRAY(SELECT xmin::text FROM pg_extension WHERE t.types <> '{}' ORDER BY oid)), 'UTF8'))
	FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) c
	HAVING bool_and(relkind = 'p' OR relkind IN ('r', 'm') AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap'))
		AND NOT row_security_active(t.oid) AND NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus'))`

// firstUserOID is where the server's own tables end. It updates some of those in place.
const firstUserOID = 16384

// provable reports whether a mark can prove anything about the table. It can't if this role can't read the rows' xmin,
// or if some value is computed when it is read.
func (t table) provable() bool {
	computed := wire.PrintsNames(t.Relation)
	for _, column := range t.Columns {
		computed = computed || column.Generated == "v"
		column.Type.Walk(func(part *catalog.Type) { computed = computed || part.Name.Name == "aclitem" })
	}
	return t.isStored() && t.Can.Select && t.OID >= firstUserOID && !computed
}

// subjectSQL is the values of t.oid and t.types, for [fingerprintSQL].
func (t table) subjectSQL() string {
	var types []string
	for _, column := range t.Columns {
		column.Type.Walk(func(part *catalog.Type) {
			if !part.BuiltIn() {
				types = append(types, fmt.Sprint(part.OID))
			}
		})
	}
	return fmt.Sprintf("'%d'::oid, '{%s}'::oid[]", t.OID, strings.Join(types, ","))
}

// Mark implements [registry.Prover], with one query for all the entities.
func (s *Source) Mark(ctx context.Context, entities []registry.Entity) ([]json.RawMessage, error) {
	if err := s.awaitReplay(ctx); err != nil {
		return nil, err
	}
	marks := make([]json.RawMessage, len(entities))
	var subjects []string
	for i, entity := range entities {
		t, err := s.tableOf(entity)
		if err != nil {
			return nil, err
		}
		if t.provable() {
			subjects = append(subjects, fmt.Sprintf("(%d, %s)", i, t.subjectSQL()))
		}
	}
	if len(subjects) == 0 {
		return marks, nil
	}
	rows, err := queryText(ctx, s.db, session.Mode{ReadOnly: true}, elsewhereSQL)
	if err == nil {
		rows, err = s.db.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{
			SQL:    "SELECT place, (" + horizonSQL + "), encode(" + fingerprintSQL + ", 'hex') FROM (VALUES " + strings.Join(subjects, ", ") + ") t(place, oid, types)",
			Params: [][]byte{[]byte(rows[0][0])},
		})
	}
	if session.Withheld(err) {
		return marks, nil
	} else if err != nil {
		return nil, fmt.Errorf("noting how the source stands: %w", err)
	}
	for _, row := range rows {
		if row[2] == "" {
			continue
		}
		horizon, err := strconv.ParseUint(row[1], 10, 64)
		if err == nil {
			marks[int(number(row[0]))], err = json.Marshal(mark{horizon, row[2]})
		}
		if err != nil {
			return nil, err
		}
	}
	return marks, nil
}

// Prove implements [registry.Prover], with one scan and, on a primary, one round trip.
func (s *Source) Prove(ctx context.Context, entity registry.Entity, stored json.RawMessage) (registry.Proof, error) {
	t, err := s.tableOf(entity)
	if err != nil {
		return registry.Proof{}, err
	}
	unchanged := "false"
	if m := (mark{}); json.Unmarshal(stored, &m) == nil && m.Fingerprint != "" {
		unchanged = t.unchangedSQL(m)
	}
	for {
		standby := s.standby.Load()
		if standby {
			if err := s.awaitReplay(ctx); err != nil {
				return registry.Proof{}, err
			}
		}
		count, more, err := t.count(ctx, s.db, t.mode(), unchanged, "pg_is_in_recovery()")
		if err != nil {
			return registry.Proof{}, err
		}
		if standby || more[1] != "t" {
			return registry.Proof{Count: count, Unchanged: more[0] == "t"}, nil
		}
		s.standby.Store(true)
	}
}

// unchangedSQL is an aggregate over the table's rows.
func (t table) unchangedSQL(m mark) string {
	return "count(*) FILTER (WHERE " + m.newerSQL() + ") = 0 AND " + t.markHoldsSQL(m)
}

// newerSQL is true of a row that may have been written since the mark. One with a negative age was frozen before the ids last wrapped around.
func (m mark) newerSQL() string {
	return fmt.Sprintf("(age(xmin) <= (SELECT age('%d'::xid)) AND age(xmin) >= 0)", uint32(m.Horizon))
}

// markHoldsSQL is true if the rows that are not newer than the mark are as they were. An xmin has only 32 bits, so its age
// is right only while the horizon is under 2^31 transactions old; the limit here leaves room for those in progress.
func (t table) markHoldsSQL(m mark) string {
	return fmt.Sprintf("pg_snapshot_xmax(pg_current_snapshot())::text::int8 - %d BETWEEN 0 AND 1 << 30 AND %s = %s", m.Horizon, t.fingerprintSQL(), session.Literal(m.Fingerprint))
}

func (t table) fingerprintSQL() string {
	return "(SELECT encode(" + fingerprintSQL + ", 'hex') FROM (SELECT " + t.subjectSQL() + ") t(oid, types))"
}

// Count implements [registry.Counter].
func (s *Source) Count(ctx context.Context, entity registry.Entity) (int64, error) {
	proof, err := s.Prove(ctx, entity, nil)
	return proof.Count, err
}

// CountIn implements [registry.SnapshotCounter].
func (s *Source) CountIn(ctx context.Context, entity registry.Entity, snapshot string) (int64, error) {
	t, err := s.tableOf(entity)
	if err != nil {
		return 0, err
	}
	count, _, err := t.count(ctx, s.db, t.join(t.mode(), snapshot))
	return count, blameSnapshot(snapshot, err)
}

// count counts the table's rows, and gives the values of further expressions as text.
func (t table) count(ctx context.Context, db *session.DB, mode session.Mode, more ...string) (int64, []string, error) {
	selected := strings.Join(append([]string{"count(*)"}, more...), ", ")
	rows, err := db.Texts(ctx, mode, session.Query{SQL: "SELECT " + selected + " FROM " + t.from() + t.where(), Check: t.sameTable()})
	if err != nil {
		return 0, nil, fmt.Errorf("counting `%s`: %w", t.entity, err)
	}
	count, err := strconv.ParseInt(rows[0][0], 10, 64)
	return count, rows[0][1:], err
}
