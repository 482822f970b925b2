package sink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// serverError shows the server's error in the user's terms, and keeps it as the cause.
type serverError struct {
	message string
	cause   error
}

func (e serverError) Error() string { return e.message }
func (e serverError) Unwrap() error { return e.cause }

func describe(server *pgconn.PgError) string {
	if server.Detail == "" {
		return server.Message
	}
	return server.Message + ": " + strings.TrimSuffix(server.Detail, ".")
}

// isRowsFault reports whether the server refused a row for its values. cast means that the statement did nothing but parse them.
func isRowsFault(server *pgconn.PgError, cast bool) bool {
	switch code := server.Code; {
	case code == "22P04": // the COPY data itself is malformed, which is no record's fault
		return false
	case code == "42501":
		return server.Routine == "ExecWithCheckOptions" // a row security policy
	case code == "42622", code == "21000", code == "P0001", code == "P0004": // too long a name, one key twice, a trigger's RAISE or ASSERT
		return true
	case cast && slices.Contains([]string{"42", "0A", "3F", "XX"}, code[:2]):
		return true
	default:
		return slices.Contains([]string{"22", "23", "44", "54"}, code[:2])
	}
}

// blame classifies an error in writing to the loader's table: it returns a [registry.RowError] if a row's values caused it. column
// is the one at fault, if that is known.
func (l *loader) blame(err error, column string) error {
	if err == nil {
		return nil
	}
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !isRowsFault(server, column != "") {
		return fmt.Errorf("writing to `%s`: %w", l.plan.Spec.Name, session.Classify(err))
	}
	constraint, message := l.Constraints[server.ConstraintName], describe(server)
	if constraint.Shown != "" {
		message = strings.ReplaceAll(message, server.ConstraintName, constraint.Shown)
	}
	bad := &registry.RowError{
		Target: l.plan.Spec.Name,
		Column: cmp.Or(column, server.ColumnName, l.copiedColumn(server.Where), single(constraint.Columns)),
		Err:    serverError{strings.ReplaceAll(message, l.into.Name.Name, l.Name.Name), err},
	}
	switch {
	case server.Code == "21000":
		bad.Duplicate, bad.Err = l.plan.Key, serverError{"two records have the same key", err}
	case server.Code == "23505" && !slices.Contains(constraint.Columns, ""):
		bad.Duplicate = constraint.Columns
	}
	return bad
}

// copiedColumn finds the column in the context of a COPY's error. The server tells it in no other way.
func (l *loader) copiedColumn(context string) string {
	for _, column := range l.sent {
		if strings.HasSuffix(context, ", column "+column.Name) {
			return column.Name
		}
	}
	return ""
}

// blameAny is blame for a check that was deferred, and so may be any target's.
func (a *attempt) blameAny(err error) error {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || len(a.loaders) == 0 {
		return session.Classify(err)
	}
	i := slices.IndexFunc(a.loaders, func(l *loader) bool { return l.into.Name.Name == server.TableName })
	if i < 0 { // a partition, perhaps
		i = slices.IndexFunc(a.loaders, func(l *loader) bool { return l.Constraints[server.ConstraintName].Columns != nil })
	}
	return a.loaders[max(i, 0)].blame(err, "")
}

func single(columns []string) string {
	if len(columns) == 1 {
		return columns[0]
	}
	return ""
}
