package sqlitestate_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

func open(t *testing.T, path string) registry.StateStore {
	store, closeStore := sqlitestate.OpenFile(path)
	t.Cleanup(func() { check(t, closeStore()) })
	return store
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantRuns(t *testing.T, store registry.StateStore, want int) {
	t.Helper()
	if runs, err := store.Runs(t.Context()); err != nil || len(runs) != want {
		t.Fatalf("got %d runs and the error %v, want %d runs", len(runs), err, want)
	}
}

func TestOnlyAWriteCreatesTheFile(t *testing.T) {
	t.Parallel()
	root, odd := t.TempDir(), "é 100%25 #&'"
	if runtime.GOOS != "windows" {
		odd += `?mode=memory:"\`
	}
	path := filepath.Join(root, odd, odd)
	reader := open(t, path)
	wantRuns(t, reader, 0)
	if entries, _ := os.ReadDir(root); len(entries) > 0 {
		t.Fatalf("reading created %s", entries[0].Name())
	}

	check(t, open(t, path).CreateRun(t.Context(), "run", nil))
	wantRuns(t, reader, 1)
	for name, want := range map[string]os.FileMode{filepath.Dir(path): 0o700, path: 0o600, path + "-wal": 0o600} {
		info, err := os.Stat(name)
		check(t, err)
		if got := info.Mode().Perm(); got != want && runtime.GOOS != "windows" {
			t.Errorf("%s has the mode %o, want %o", name, got, want)
		}
	}
}

func TestALockedFileCanBeReadButNotWritten(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "state.db")
	store := open(t, path)
	check(t, store.CreateRun(t.Context(), "run", nil))
	other, err := sql.Open("sqlite", path+"?_txlock=exclusive")
	check(t, err)
	defer other.Close()
	frozen, err := other.Begin()
	check(t, err)

	wantRuns(t, open(t, path), 1)
	err = store.CreateRun(t.Context(), "next", nil)
	if registry.KindOf(err) != registry.Transient || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want a transient error that names the file", err)
	}
	check(t, frozen.Rollback())
	check(t, store.CreateRun(t.Context(), "next", nil))
}

func TestAnotherKindOfFileIsLeftAlone(t *testing.T) {
	t.Parallel()
	path, text := filepath.Join(t.TempDir(), "notes"), strings.Repeat("not a database\n", 100)
	check(t, os.WriteFile(path, []byte(text), 0o600))
	err := open(t, path).CreateRun(t.Context(), "run", nil)
	if err == nil || registry.KindOf(err) != registry.Permanent || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want a permanent error that names the file", err)
	}
	if after, _ := os.ReadFile(path); string(after) != text {
		t.Error("the file was changed")
	}
}
