package engine

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// RunsDir has a directory for each run, inside the work directory.
const RunsDir = "runs"

// WorkDir holds the reports, the scratch files and perhaps the state.
type WorkDir struct {
	// Path is absolute.
	Path string
	// Chosen means that the user named it, so it may hold files of theirs.
	Chosen bool
}

// Make makes the work directory, private to the user and ignored by git, and one inside it.
func (w WorkDir) Make(inside ...string) (string, error) {
	_, err := os.Stat(w.Path)
	isNew := errors.Is(err, fs.ErrNotExist)
	dir := filepath.Join(w.Path, filepath.Join(inside...))
	// Git should go on seeing the user's own files.
	if err = os.MkdirAll(dir, 0o700); err == nil && (isNew || !w.Chosen) {
		err = os.WriteFile(filepath.Join(w.Path, ".gitignore"), []byte("*\n"), 0o600)
	}
	if err != nil {
		return "", diag.List{diag.NotWritten("the work directory", err)[0].WithHelp("name another with --work-dir")}
	}
	return dir, nil
}

// ofRun holds a run's reports and scratch files.
func (w WorkDir) ofRun(run string) string { return filepath.Join(w.Path, RunsDir, run) }

// rowLists holds the lists of a followed run's rows, which only an undo reads.
func (w WorkDir) rowLists(run string) string { return filepath.Join(w.ofRun(run), "rows") }

// temporary names a scratch directory for a command that has no run. It is in the system's temporary directory, unless the user
// chose a work directory.
func (w WorkDir) temporary(purpose string) string {
	parent := w.Path
	if !w.Chosen {
		parent = os.TempDir()
	}
	return filepath.Join(parent, "ferry-"+purpose+"-"+rand.Text())
}
