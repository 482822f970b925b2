package sqlitestate

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state"
)

// OpenFile returns a store in a file of its own, and a function that closes it. It does no I/O,
// and reading creates nothing: the first write makes the file and its directory, private to the
// user. Other processes can read the store while one writes.
func OpenFile(path string) (store registry.StateStore, closeStore func() error) {
	path, err := filepath.Abs(path)
	// As a URI, a path may hold any character. On Windows it gains a slash before its drive.
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=rw"}
	pool, openErr := sql.Open("sqlite", uri.String())
	err = errors.Join(err, openErr)

	connect := func(ctx context.Context) (*sql.Conn, error) {
		if err != nil {
			return nil, err
		}
		if _, err := os.Stat(path); err != nil {
			return nil, err
		}
		return pool.Conn(ctx)
	}
	store, _ = state.Open(newDialect(connect, "`"+path+"`", `pragma journal_mode = wal;`))
	if openErr != nil {
		return store, func() error { return nil }
	}
	pool.SetMaxIdleConns(maxIdle)
	return store, pool.Close
}

// maxIdle keeps enough connections that workers seldom open one, which reads the schema anew.
const maxIdle = 8

// create makes an empty database. SQLite gives its other files the same permissions.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Only a new file may be opened here: closing one drops the process's locks on it.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}
