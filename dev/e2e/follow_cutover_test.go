package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// liveWriter adds one to rows of liveCounters, until it is stopped or refused.
type liveWriter struct {
	acknowledged atomic.Int64
	stopped      atomic.Bool
	refusal      error
	done         sync.WaitGroup
}

const liveCounters = `CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t (n) SELECT 0 FROM generate_series(1, 2000);`

// write changes ten rows in each transaction, so that a hundred of them make a thousand writes.
func (f *liveFixture) write() *liveWriter {
	w := &liveWriter{}
	w.done.Go(func() {
		for i := 0; !w.stopped.Load() && w.refusal == nil; i++ {
			_, w.refusal = f.source.Pool.Exec(f.t.Context(), `WITH added AS (INSERT INTO t (n) VALUES (1))
				UPDATE t SET n = n + 1 WHERE id > $1 AND id <= $1 + 9`, 100+i*37%1800)
			if w.refusal == nil {
				w.acknowledged.Add(10)
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	f.t.Cleanup(w.stop)
	return w
}

func (w *liveWriter) stop() {
	w.stopped.Store(true)
	w.done.Wait()
}

func (f *liveFixture) wantWritable(writable bool) {
	f.t.Helper()
	if _, err := f.source.Pool.Exec(f.t.Context(), "UPDATE t SET id = id WHERE id = 1"); (err == nil) != writable {
		f.t.Fatalf("a write to the source gave %v", err)
	}
}

func TestCutoverKeepsEveryAcknowledgedWrite(t *testing.T) {
	runsEach(t, map[string]bool{"with a follower": true, "with none": false}, func(t *testing.T, followed bool) {
		f := newLiveFixture(t, liveCounters, liveCopy("t"))
		w := f.write()
		process := f.Start("run", "--follow")
		run := awaitFollowing(process)
		if !followed {
			process.Signal(syscall.SIGINT)
			process.Wait().WantOutput("replication slot", "ferry resume "+run)
		}
		f.Run("cutover", run).WantExit(2).WantOutput("--yes")
		f.wantWritable(true)
		f.Run("cutover", run, "--yes").WantExit(0).WantOutput("the application may move", "\nverified:")
		if w.done.Wait(); followed {
			process.Wait().WantExit(0).WantOutput("the application may move")
		}
		f.target.Want("SELECT sum(n) = "+fmt.Sprint(w.acknowledged.Load())+", nextval('t_id_seq') > max(id) FROM t", "t|t")
		f.wantEqual("t")
		f.wantSlots("0")
		f.Run("cutover", run, "--yes").WantExit(0)
		f.Run("verify", run).WantExit(0)
		f.wantWritable(false)
		f.Run("cutover", run, "--reopen").WantExit(0)
		f.wantWritable(true)
		f.Run("cutover", run, "--yes").WantExit(8).WantOutput("reopened")
	})
}

func TestVerificationUnderWritesFindsOnlyWhatIsWrong(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters, liveCopy("t"))
	w := f.write()
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	for range 3 {
		f.Run("verify", run).WantExit(0)
	}
	f.target.Exec("UPDATE t SET n = -1 WHERE id = 7; DELETE FROM t WHERE id = 8; INSERT INTO t VALUES (-9, 0)")
	f.Run("verify", run).WantExit(7)
	if found := strings.Join(f.Report(run).Findings(), ", "); found != "different 7, extra -9, missing 8" {
		t.Errorf("verification found %s", found)
	}
	f.Run("cutover", run, "--yes").WantExit(7)
	process.Kill()
	f.Run("resume", "--once", "--accept-changes", run).WantExit(0)
	if w.stop(); w.refusal != nil {
		t.Errorf("the application's write failed: %v", w.refusal)
	}
	f.Run("cutover", run, "--yes").WantExit(0)
	f.wantEqual("t")
}

func TestCutoverGivesUpAtItsTimeout(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	f.Run("cutover", run, "--yes", "--timeout", "1ns").WantExit(6)
	f.wantWritable(true)
	f.source.Exec("UPDATE t SET v = 'after' WHERE id = 3")
	process.Await("the write", func() bool { return f.target.Text("SELECT v FROM t WHERE id = 3") == "after" })
	f.Run("cutover", run, "--yes").WantExit(0)
	process.Wait().WantExit(0)
}

// stallCutover returns a cutover that has closed the fence, and waits to set the target's sequence.
func (f *liveFixture) stallCutover(run string, flags ...string) (cutover *testkit.Process, release func()) {
	f.t.Helper()
	f.source.Exec("INSERT INTO t (n) VALUES (0)")
	release = dbHold(f.t, f.target, "ALTER SEQUENCE t_id_seq CACHE 1")
	cutover = f.Start(append([]string{"cutover", run, "--yes"}, flags...)...)
	cutover.Await("setting the sequence", func() bool {
		return f.target.Text("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 't_id_seq'::regclass") != "0"
	})
	return cutover, release
}

func TestWithNoFenceAWriteFailsTheCutover(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters, liveCopy("t"))
	run := f.once()
	cutover, release := f.stallCutover(run, "--no-fence")
	f.source.Exec("UPDATE t SET n = 5 WHERE id = 3")
	release()
	cutover.Wait().WantExit(6).WantOutput("written to during the cutover")
	f.Run("cutover", run, "--yes", "--no-fence").WantExit(0)
	f.wantEqual("t")
	f.wantWritable(true)
}

func TestADeadCutoversFenceCanBeLifted(t *testing.T) {
	runsEach(t, map[string]string{
		"reopen": "cutover RUN --reopen", "resume": "resume RUN --once", "undo": "undo RUN --yes --force", "clean": "clean --yes", "repeat": "cutover RUN --yes",
	}, func(t *testing.T, command string) {
		f := newLiveFixture(t, liveCounters, liveCopy("t"))
		run := f.once()
		cutover, release := f.stallCutover(run)
		cutover.Kill()
		release()
		f.wantWritable(false)
		f.Run(strings.Fields(strings.Replace(command, "RUN", run, 1))...).WantExit(0)
		f.wantWritable(command != "cutover RUN --yes")
	})
}

func TestTheVerdictCountsAnExpectationThatChangesMayHaveBroken(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, strings.Replace(liveCopy("t"), "sink:", "expect: {all_there: count(t) = 50}, sink:", 1))
	run := f.once()
	f.source.Exec("DELETE FROM t WHERE id = 1")
	f.Run("cutover", run, "--yes").WantExit(0).WantOutput("verified, except: 1 expectation was checked before the last changes")
	f.Run("verify", run).WantExit(7).WantOutput("all_there")
	wantEachOnce(t, f.Run("clean", "--yes").WantExit(0), "lift the fence", "`ferry_follow_"+run)
	f.wantWritable(true)
}
