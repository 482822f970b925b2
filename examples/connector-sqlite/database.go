package sqlite

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	modernc "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/ferry-migrate/ferry/registry"
)

// opener connects to a file that exists. For a missing one it returns the error of os.Stat, by
// which the sink and the state backend know to create it when they first write.
type opener struct {
	path   string
	create bool
}

func (opener) Driver() driver.Driver { return &modernc.Driver{} }

func (o opener) Connect(context.Context) (driver.Conn, error) {
	if _, err := os.Stat(o.path); err != nil && !o.create {
		return nil, err
	}
	uri := url.URL{
		Scheme: "file",
		Path:   "/" + strings.TrimPrefix(filepath.ToSlash(o.path), "/"),
		// Without _dqs=0, SQLite would read a quoted column that is missing as a string.
		RawQuery: "_dqs=0&_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=synchronous(full)&_pragma=fullfsync(on)",
	}
	return o.Driver().Open(uri.String())
}

// database is what the source and the sink share.
type database struct {
	pool *sql.DB
	path string
}

// Locate gives one address to every spelling of a file and a table.
func (db database) Locate(_ context.Context, name string) (string, error) {
	path, err := filepath.EvalSymlinks(db.path)
	if errors.Is(err, fs.ErrNotExist) {
		path, err = filepath.EvalSymlinks(filepath.Dir(db.path))
		path = filepath.Join(path, filepath.Base(db.path))
	}
	return "sqlite:" + path + "#" + fold(name), db.classify(err)
}

// classify sorts a driver's error, once, so that the engine knows what to do about it.
func (db database) classify(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return registry.Classify(registry.Unreachable, fmt.Errorf("the SQLite file can't be opened: %w", err))
	}
	failure, ok := errors.AsType[*modernc.Error](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("`%s`: %w", db.path, err)
	switch failure.Code() & 0xff {
	case codes.SQLITE_BUSY, codes.SQLITE_LOCKED:
		return registry.Classify(registry.Transient, err)
	case codes.SQLITE_CANTOPEN, codes.SQLITE_NOTADB:
		return registry.Classify(registry.Unreachable, err)
	}
	return err
}

// querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// collect runs a query, and scans each row into the fields of a new T.
func collect[T any](ctx context.Context, q querier, fields func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		if err := rows.Scan(fields(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

// quote makes a list of names, which stay names whatever they hold.
func quote(names ...string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ", ")
}

// fold spells a name as SQLite compares it: only ASCII letters lose their case.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}
