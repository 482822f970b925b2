package testkit

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	_ "modernc.org/sqlite" // the state file's driver
)

// LockState takes the write lock of the project's state file, between two of a process's writes, and holds it until unlock.
func (p *Project) LockState() (unlock func()) {
	p.t.Helper()
	state, err := sql.Open("sqlite", "file:"+p.stateFile()+"?_txlock=immediate&_pragma=busy_timeout(30000)")
	if err != nil {
		p.t.Fatal(err)
	}
	lock, err := state.BeginTx(p.t.Context(), nil)
	if err != nil {
		p.t.Fatal(errors.Join(err, state.Close()))
	}
	return func() {
		if err := errors.Join(lock.Rollback(), state.Close()); err != nil {
			p.t.Error(err)
		}
	}
}

func (p *Project) stateFile() string { return filepath.Join(p.Dir, ".ferry", "state.db") }

// Freeze stops a process until it gets SIGCONT. With a state file, it picks a moment when the process doesn't hold that file's lock,
// which nobody could take from it.
func (p *Project) Freeze(process *Process) {
	p.t.Helper()
	if _, err := os.Stat(p.stateFile()); err == nil {
		unlock := p.LockState()
		defer unlock()
	}
	process.Signal(syscall.SIGSTOP)
	time.Sleep(50 * time.Millisecond) // the signal takes a moment to reach every thread
}
