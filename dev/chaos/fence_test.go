//go:build unix

package chaos

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// These leave nothing to chance: each fails if one safeguard is taken out of ferry.

// oneAtATime has a few large partitions loaded one after another.
func (s *shop) oneAtATime() {
	runtime := strings.NewReplacer("workers: 3", "workers: 1", "partition_rows: 12", "partition_rows: 80", ", source_rows_per_sec: 400", "")
	s.project.Write(map[string]string{"runtime.yaml": runtime.Replace(s.files()["runtime.yaml"])})
}

// gate holds a process back between its first lease and the sink's lock on that partition.
type gate struct {
	leased, reached atomic.Bool
	opened          chan struct{}
	open            func()
	// silenced keeps the process from renewing its ownership, and so from learning that it has lost it,
	// until its transaction at the gate has ended.
	silenced atomic.Bool
}

func (s *shop) newGate() *gate {
	g := &gate{opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	s.t.Cleanup(g.open)
	var target *proxy
	_, target = s.connect(func(r request) verdict {
		switch {
		case strings.Contains(r.text, "set epoch = epoch + 1"):
			g.leased.Store(true)
		case strings.Contains(r.text, "SET LOCAL lock_timeout") && g.leased.Load() && !g.reached.Swap(true):
			<-g.opened
		case strings.Contains(r.text, "owners set expires") && g.silenced.Load():
			return hangUp
		case r.via == target && (r.stores || r.text == "ROLLBACK"):
			g.silenced.Store(false)
		}
		return deliver
	})
	return g
}

// Both processes have a lease on one partition, and the older reaches the sink first. Only the epoch tells them apart.
func TestSupersededLeaseCommitsNothing(t *testing.T) {
	t.Parallel()
	for _, s := range []scenario{
		{postgres, postgres, "insert", "target", "TxnWithState"},
		{postgres, postgres, "insert", "source", "DeletePartitionThenInsert"},
	} {
		t.Run(s.strategy, func(t *testing.T) {
			shop := newShop(t, s)
			shop.oneAtATime()
			oldGate := shop.newGate()
			old := shop.project.Start("run")
			old.Await("the first lease", oldGate.reached.Load)
			oldGate.silenced.Store(true)
			pause(1000)

			newGate := shop.newGate()
			// Its gate is at another port.
			successor := takeOver(shop.project, old.RunID(), func(*testkit.Process) bool { return newGate.reached.Load() }, "--accept-changes")
			oldGate.open()
			result := old.Wait()
			shop.target.postgres.Want("SELECT (SELECT count(*) FROM orders) + (SELECT count(*) FROM events)", "0")
			result.WantExit(exitRefused)

			newGate.open()
			shop.checkResult(successor.Wait().WantExit(0).RunID())
		})
	}
}

// With the state in a file, only the sink's receipt can tell that a commit took place.
func TestCommitThatFerryNeverHeardOfIsNotRepeated(t *testing.T) {
	t.Parallel()
	shop := newShop(t, scenario{postgres, postgres, "insert", "file", "DeletePartitionThenInsert"})
	shop.oneAtATime()
	var commits atomic.Int64
	shop.connect(func(r request) verdict {
		if r.stores && commits.Add(1)%2 == 1 {
			return loseReply
		}
		return deliver
	})
	result := shop.project.Run("run").WantOutput("trying again")
	shop.target.postgres.Want("SELECT count(*) FROM orders", strconv.Itoa(orderCount-1))
	shop.checkResult(result.WantExit(0).RunID())
}

// storingEvents picks, in MongoDB, the writes that no key would refuse if they came late.
func storingEvents(_ *trial, r request) bool {
	return r.stores && (r.command == nil || strings.HasPrefix(r.text, "insert events"))
}

func TestProcessThatWakesAfterTheEndChangesNothing(t *testing.T) {
	t.Parallel()
	wakeLate := &fault{name: "frozen until the end", at: storingEvents, deal: func(tr *trial, s strike) bool {
		frozen := tr.process
		tr.project.Freeze(frozen)
		pause(1000)
		tr.process = takeOver(tr.project, frozen.RunID(), ended)
		frozen.Signal(syscall.SIGCONT)
		pause(500) // it learns meanwhile that it has lost the run
		s.let(deliver)
		frozen.Wait().WantExit(exitRefused)
		tr.project.Run("status", frozen.RunID()).WantExit(0).WantOutput("verified")
		return true
	}}
	for _, s := range []scenario{
		{postgres, postgres, "insert", "target", "TxnWithState"},
		{postgres, mongo, "insert", "file", "UpsertByKey"},
	} {
		t.Run(s.sink, func(t *testing.T) {
			tr := newTrial(t, s, nil, []trap{{fault: wakeLate}})
			if tr.oneAtATime(); len(tr.play()) != 1 {
				t.Error("the process was never frozen")
			}
		})
	}
}

// Nobody is left to take back a write that reaches MongoDB after its process was killed and its partition redone.
func TestResumeRemovesAWriteThatCameAfterTheEnd(t *testing.T) {
	t.Parallel()
	arriveLate := &fault{name: "write after the end", at: storingEvents, deal: func(tr *trial, s strike) bool {
		tr.kill()
		tr.project.Run("resume", tr.run).WantExit(0)
		s.let(deliver)
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); pause(10) {
			if len(tr.target.rows("events", "kind")) > eventCount {
				return true
			}
		}
		return false
	}}
	tr := newTrial(t, scenario{postgres, mongo, "insert", "file", "UpsertByKey"}, nil, []trap{{fault: arriveLate}})
	if tr.oneAtATime(); len(tr.play()) != 1 {
		t.Error("no write came late")
	}
}
