package carry

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// script is the SQL that makes one item.
type script struct {
	What string `json:"what"`
	// Leave is the entry of `leave_behind` that would spare it.
	Leave string   `json:"leave,omitempty"`
	SQL   []string `json:"sql"`
	// Secret means that the statements are stored without their constants, which are read from the source when they are needed.
	Secret bool `json:"secret,omitempty"`
}

func (s script) hasSecrets() bool { return s.Secret }

var mayBeSecret = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|://`)

// holdsSecrets reports whether the item's options or value may include a password.
func (it *item) holdsSecrets() bool {
	return it.Type == "USER MAPPING" || slices.Contains([]string{"SERVER", "FOREIGN DATA WRAPPER", "FOREIGN TABLE", setting}, it.Type) &&
		slices.ContainsFunc(it.Statements, mayBeSecret.MatchString)
}

// withoutConstants empties every string constant.
func withoutConstants(sql string) string {
	for _, token := range slices.Backward(pgdump.Scan(sql)) {
		if strings.HasSuffix(token.Text, "'") {
			sql = sql[:token.Start] + "''" + sql[token.End():]
		}
	}
	return sql
}

// scriptOf returns an item's script. One that is to be stored has no secrets.
func (s *schema) scriptOf(it *item, stored bool) script {
	made := script{What: it.String(), Leave: s.leaveEntry(it), Secret: stored && it.holdsSecrets()}
	statements := it.Statements
	for _, option := range [][3]string{{"default_tablespace", it.Tablespace, ""}, {"default_table_access_method", it.Method, "heap"}} {
		if name, value, usual := option[0], option[1], option[2]; value != "" && value != usual {
			set := "SET LOCAL " + name + " = "
			statements = slices.Concat([]string{set + session.Literal(value)}, statements, []string{set + session.Literal(usual)})
		}
	}
	for _, sql := range statements {
		if made.Secret {
			sql = withoutConstants(sql)
		}
		made.SQL = append(made.SQL, sql)
	}
	return made
}

// restoreSecrets dumps the source again, and gives the scripts back the constants that they were stored without.
func (m *move) restoreSecrets(ctx context.Context, scripts []script) error {
	surveyed, err := m.describeSource(ctx, m.reading(""))
	if err != nil {
		return err
	}
	whole := map[string]string{}
	for _, it := range newSchema(surveyed, m.Database).items {
		for i := 0; i < len(it.Statements) && it.holdsSecrets(); i++ {
			whole[withoutConstants(it.Statements[i])] = it.Statements[i]
		}
	}
	for _, s := range scripts {
		for i := 0; i < len(s.SQL) && s.Secret; i++ {
			if s.SQL[i] = whole[s.SQL[i]]; s.SQL[i] == "" {
				return registry.Refusal{{Message: s.What + " has changed in the source since the run began", Help: "undo the run, and start a new one"}}
			}
		}
	}
	return nil
}

// scriptsPerTrip bounds what is sent again after a failure.
const scriptsPerTrip = 200

// try runs scripts until the server refuses one, and takes that one back. It returns how many were made, and the refusal.
func (d *details) try(ctx context.Context, tx *session.Tx, scripts []script) (made int, refused *pgconn.PgError, err error) {
	for made < len(scripts) && refused == nil && err == nil {
		var more int
		more, refused, err = send(ctx, tx, scripts[made:min(made+scriptsPerTrip, len(scripts))])
		made += more
		if err != nil || refused == nil || refused.Where == "" || !session.HasCode(refused, "42883", "42P01", "42704") {
			continue
		}
		// A function that the script calls may need the source's search path, so try again with that. The first try runs without it, so
		// that none of the user's objects can shadow a built-in one that the script names.
		again := script{SQL: slices.Concat(
			[]string{"SELECT set_config('search_path', " + session.Literal("pg_catalog, "+d.SearchPath) + ", true)"},
			scripts[made].SQL, []string{"SET LOCAL search_path = pg_catalog"})}
		more, refused, err = send(ctx, tx, []script{again})
		made += more
	}
	return made, refused, err
}

// send is try in one round trip.
func send(ctx context.Context, tx *session.Tx, scripts []script) (made int, refused *pgconn.PgError, err error) {
	var batch pgconn.Batch
	for _, s := range scripts {
		for _, sql := range slices.Concat([]string{"SAVEPOINT script"}, s.SQL, []string{"RELEASE script"}) {
			batch.ExecParams(catalog.WithRawBytes(sql), nil, nil, nil, nil)
		}
	}
	results, err := session.Results(tx.PgConn().ExecBatch(ctx, &batch))
	if err == nil {
		return len(scripts), nil, nil
	}
	for _, result := range results {
		if result.CommandTag.String() == "RELEASE" {
			made++
		}
	}
	refused, answered := errors.AsType[*pgconn.PgError](err)
	if !answered || tx.PgConn().IsClosed() || registry.KindOf(session.Classify(err)) != registry.Permanent {
		return made, nil, err
	}
	_, err = session.Exec(ctx, tx, "ROLLBACK TO script", "RELEASE script")
	return made, refused, err
}

// run runs the scripts of a step. A failure before the load is a refusal.
func (m *move) run(ctx context.Context, tx *session.Tx, scripts []script, beforeLoad bool) error {
	made, refused, err := m.try(ctx, tx, scripts)
	switch {
	case err != nil || refused == nil:
		return err
	case beforeLoad:
		return registry.Refusal{scripts[made].problem(refused, "")}
	}
	return fmt.Errorf("%s: %w", scripts[made].What, serverError{refused, scripts[made].Secret})
}

// serverError shows the server's detail, which names the key at fault, unless it may hold a secret.
type serverError struct {
	*pgconn.PgError
	secret bool
}

func (e serverError) Unwrap() error { return e.PgError }

func (e serverError) Error() string {
	if e.Detail == "" || e.secret {
		return e.Message
	}
	return e.Message + " (" + strings.TrimSuffix(e.Detail, ".") + ")"
}

// problem explains why the target won't have the script. remedy is for a cause that is no privilege or extension.
func (s script) problem(refused *pgconn.PgError, remedy string) registry.Problem {
	switch {
	case refused.Code == "42501":
		remedy = "connect to the target as a role that may make it"
	case strings.HasPrefix(s.What, "the extension"):
		remedy = "install the extension on the target's server"
	}
	remedies := slices.DeleteFunc([]string{remedy, leaveHelp(s.Leave)}, func(help string) bool { return help == "" || help == leaveHelp("") })
	return registry.Problem{
		Message: fmt.Sprintf("the target refuses %s: %s", s.What, serverError{refused, s.Secret}), Help: strings.Join(remedies, ", or "),
	}
}

// foreignKey names one, with the flow's target that has it.
type foreignKey struct {
	Table  string `json:"table"`
	Name   string `json:"name"`
	Target string `json:"target,omitempty"`
}

// addForeignKey leaves a key that has orphans NOT VALID, so that it holds for new rows.
func (m *move) addForeignKey(ctx context.Context, tx *session.Tx, w work) ([]registry.Problem, error) {
	key, add := w.ForeignKey, w.Scripts[0].SQL[0]
	drop := "ALTER TABLE " + key.Table + " DROP CONSTRAINT IF EXISTS " + quote(key.Name)
	w.Scripts[0].SQL = slices.Insert(w.Scripts[0].SQL, 0, drop)
	err := m.run(ctx, tx, w.Scripts, false)
	orphan, ok := errors.AsType[serverError](err)
	if !ok || orphan.Code != "23503" {
		return nil, err
	}
	fate := "is left NOT VALID"
	if made, _, err := send(ctx, tx, []script{{SQL: []string{drop, add + " NOT VALID"}}}); err != nil {
		return nil, err
	} else if made == 0 { // before version 18, a partitioned table's can't be
		fate = "can't be added"
	}
	return []registry.Problem{{
		Subject: key.Target, Help: "add the missing rows or mend the orphans, then resume",
		Message: fmt.Sprintf("the foreign key `%s` of `%s` %s: %s", key.Name, key.Table, fate, strings.TrimSuffix(orphan.Detail, ".")),
	}}, nil
}
