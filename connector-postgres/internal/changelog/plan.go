package changelog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// oldestVersion is the first whose pgoutput gives values in binary form.
const oldestVersion = 14

// server is what following needs to know of a server and a role.
type server struct {
	Version  int    `json:"version"`
	Role     string `json:"role"`
	Database string `json:"database"`
	Standby  bool   `json:"standby"`
	ReadOnly bool   `json:"read_only"`
	WALLevel string `json:"wal_level"`
	// Slots is how many there may be, and Taken how many others have.
	Slots     int  `json:"slots"`
	Taken     int  `json:"taken"`
	Replicate bool `json:"replicate"`
	Create    bool `json:"create"`
	// Withheld are the functions that the role may not call.
	Withheld  []string `json:"withheld"`
	Unlimited bool     `json:"unlimited"`
	// AnyStandby means that a stream would count as a synchronous standby.
	AnyStandby bool `json:"any_standby"`
}

const anyStandbySQL = `strpos(current_setting('synchronous_standby_names'), '*') > 0`

// serverSQL knows that Amazon's servers grant a role in place of the REPLICATION attribute.
const serverSQL = `SELECT json_build_object('version', current_setting('server_version_num')::int / 10000,
	'role', current_user, 'database', current_database(), 'standby', pg_is_in_recovery(),
	'read_only', current_setting('default_transaction_read_only')::bool, 'wal_level', current_setting('wal_level'),
	'slots', current_setting('max_replication_slots')::int, 'taken', (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1::json->>0),
	'replicate', (SELECT bool_or(rolname = current_user AND (rolsuper OR rolreplication) OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')) FROM pg_roles),
	'create', has_database_privilege(current_database(), 'CREATE'),
	'withheld', (SELECT json_agg(oid::regprocedure ORDER BY oid) FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')
		AND proname IN ('pg_create_logical_replication_slot', 'pg_drop_replication_slot', 'pg_replication_slot_advance', 'pg_logical_slot_peek_binary_changes',
			'pg_logical_emit_message', 'pg_export_snapshot', 'pg_current_wal_lsn', 'pg_current_wal_insert_lsn', 'pg_current_wal_flush_lsn', 'pg_walfile_name')),
	'unlimited', current_setting('max_slot_wal_keep_size') = '-1', 'any_standby', ` + anyStandbySQL + `)`

// PlanLog implements [registry.Follower].
func (f *Follower) PlanLog(ctx context.Context, log registry.Log) ([]registry.Coverage, error) {
	p, err := f.plan(ctx, log)
	if err != nil {
		return nil, err
	}
	coverages := make([]registry.Coverage, len(log.Entries))
	var first *registry.Coverage
	for _, t := range p.tables {
		for _, i := range t.entries {
			if coverages[i] = t.coverage(p.survey.Tables[t.OID], p.server.Version); first == nil && coverages[i].Level != registry.NotLogged {
				first = &coverages[i]
			}
		}
	}
	if first != nil {
		first.Warnings = f.warnings(ctx, p)
	}
	return coverages, nil
}

// logPlan is a log that the server can give.
type logPlan struct {
	name   logName
	server server
	tables []*table
	scope  scope
	survey *survey
}

func (f *Follower) plan(ctx context.Context, log registry.Log) (p logPlan, err error) {
	if p.name, err = f.nameOf(ctx, log.Run); err != nil {
		return p, err
	}
	if p.tables, p.scope, err = f.tablesOf(p.name, log); err != nil {
		return p, err
	}
	servers, err := describe[server](ctx, f.db, serverSQL, []logName{p.name})
	if err != nil {
		return p, err
	}
	if p.survey, err = f.surveyNow(ctx, p.scope); err != nil {
		return p, err
	}
	p.server = servers[0]
	refusal := p.server.problems()
	for _, t := range p.tables {
		if changes := t.changes(p.survey); len(changes) > 0 {
			refusal = append(refusal, changes...)
		} else if facts := p.survey.Tables[t.OID]; t.level(facts, p.server.Version) != registry.NotLogged {
			refusal = append(refusal, t.notOwned(facts, session.Quote(p.server.Role))...)
		}
	}
	if len(refusal) > 0 {
		return p, refusal
	}
	return p, nil
}

// level is the level at which a table is followed from now on.
func (t *table) level(facts *tableFacts, version int) registry.CoverageLevel {
	if len(t.wanted) == 0 {
		return registry.NotLogged
	}
	return t.coverage(facts, version).Level
}

func (t *table) notOwned(facts *tableFacts, role string) (problems registry.Refusal) {
	for _, leaf := range facts.Leaves {
		if !leaf.Owned {
			problems = append(problems, registry.Problem{
				Subject: t.entity.Name,
				Message: fmt.Sprintf("only the owner of `%s` may publish its changes", leaf.Name),
				Help:    ownerHelp(leaf.Name, role),
			})
		}
	}
	return problems
}

func ownerHelp(table session.Name, role string) string {
	return fmt.Sprintf("connect as its owner or a member of that role, or run `ALTER TABLE %s OWNER TO %s`", table.SQL(), role)
}

func (s server) problems() (problems registry.Refusal) {
	need := func(met bool, message, help string) {
		if !met {
			problems = append(problems, registry.Problem{Message: message, Help: help})
		}
	}
	role := session.Quote(s.Role)
	need(s.Version >= oldestVersion, fmt.Sprintf("following needs PostgreSQL %d or later, and the source is version %d", oldestVersion, s.Version),
		"upgrade the source, or stop its writers and run without `--follow`")
	need(!s.Standby, "the source is a standby, which can't be followed", "connect to its primary")
	need(s.WALLevel == "logical", fmt.Sprintf("the source's `wal_level` is `%s`, and following needs `logical`", s.WALLevel),
		"run `ALTER SYSTEM SET wal_level = logical`, and restart the server; a managed service has a parameter for it")
	need(s.Taken < s.Slots, fmt.Sprintf("the source has no free replication slot: %d of %d are taken", s.Taken, s.Slots),
		fmt.Sprintf("drop one that is not needed, or run `ALTER SYSTEM SET max_replication_slots = %d` and restart the server", s.Taken+4))
	need(s.Replicate, fmt.Sprintf("the role `%s` may not use replication slots", s.Role),
		fmt.Sprintf("run `ALTER ROLE %s REPLICATION`, or on RDS and Aurora `GRANT rds_replication TO %[1]s`", role))
	need(s.Create, fmt.Sprintf("the role `%s` may not create publications", s.Role),
		fmt.Sprintf("run `GRANT CREATE ON DATABASE %s TO %s`", session.Quote(s.Database), role))
	need(!s.ReadOnly, "the source's transactions are read-only, so no publication can be made",
		fmt.Sprintf("run `ALTER ROLE %s SET default_transaction_read_only = off`", role))
	need(len(s.Withheld) == 0, fmt.Sprintf("the role `%s` may not call some functions that following needs", s.Role),
		fmt.Sprintf("run `GRANT EXECUTE ON FUNCTION %s TO %s`", strings.Join(s.Withheld, ", "), role))
	return problems
}

func (f *Follower) warnings(ctx context.Context, p logPlan) []registry.Problem {
	warnings := []registry.Problem{{
		Message: "while a table is followed, dropping its primary key or replica identity makes its updates and deletes fail",
		Help:    "make such a change before the run, or after cutover",
	}}
	if p.server.Unlimited {
		warnings = append(warnings, registry.Problem{
			Message: "the source keeps its log for as long as the run has not read it, which could fill its disk",
			Help:    "set a limit, as in `ALTER SYSTEM SET max_slot_wal_keep_size = '100GB'`",
		})
	}
	const polling = ", so each round will read the last half minute of the source's log again"
	if p.server.AnyStandby {
		return append(warnings, registry.Problem{
			Message: "under `*` in `synchronous_standby_names`, commits could wait for a replication connection of ferry's" + polling,
			Help:    "name the standbys in that setting",
		})
	}
	conn, err := f.connectForStream(ctx, p.name)
	if err != nil {
		if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
			err = refused
		}
		return append(warnings, registry.Problem{
			Message: fmt.Sprintf("the source takes no replication connection (%v)%s", err, polling),
			Help:    "connect to the server itself and not to a pooler such as PgBouncer, and leave room in `max_wal_senders`",
		})
	}
	_ = conn.Close(ctx) // it was only a trial
	return warnings
}
