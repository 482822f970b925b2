package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/examples/connector-rest/fakeapi"
)

// apiSize is small unless FERRY_API_FULL is set.
func apiSize() (rows, kills int) {
	if os.Getenv("FERRY_API_FULL") != "" {
		return 10_000, 50
	}
	return 600, 4
}

// sendThroughKills loses one reply in fifty, and kills the process as the API takes a new row, with
// other sends at every stage. It returns the run once a process has come to its end.
func (f *apiFixture) sendThroughKills(wantExit int) string {
	rows, kills := apiSize()
	var mu sync.Mutex
	random, seen, drops, due := rand.New(rand.NewPCG(1, 2)), map[string]bool{}, 0, make(chan struct{}, kills+1)
	f.onSend(func(w http.ResponseWriter, request fakeapi.Request, serve func(http.ResponseWriter)) {
		mu.Lock()
		isNew, drop, apply := !seen[request.Body], random.IntN(50) == 0, random.IntN(2) == 0
		if seen[request.Body] = true; isNew && len(seen)%(rows/(kills+2)) == 0 && len(due) == 0 {
			due <- struct{}{}
		}
		if drop {
			drops++
		}
		held := len(due) > 0
		mu.Unlock()
		if held {
			time.Sleep(20 * time.Millisecond) // so that a busy test still kills before the rows run out
		}
		if drop {
			apiDrop(serve, apply)
		}
		serve(w)
	})
	process := f.runtime(fmt.Sprintf("partition_rows: %d", rows/7)).Start("run", "--approve", f.preview())
	run := process.RunID()
	for range kills {
		process.Await("the next kill", func() bool { return len(due) > 0 })
		process.Kill().WantExit(-1)
		<-due
		process = f.Start("resume", run)
	}
	process.Wait().WantExit(wantExit)
	f.api.Intercept(nil)
	mu.Lock()
	defer mu.Unlock()
	f.t.Logf("%d rows, %d kills, %d lost replies, %d sends", rows, kills, drops, len(f.sent()))
	return run
}

func TestAPIKillsAndLostRepliesApplyNoRowTwice(t *testing.T) {
	rows, _ := apiSize()
	apiOnEachBackend(t, rows, func(t *testing.T, f *apiFixture) {
		run := f.sendThroughKills(6)
		bodies := map[string]bool{}
		for _, request := range f.sent() {
			if bodies[request.Body] {
				t.Errorf("%s was sent twice", request.Body)
			}
			bodies[request.Body] = true
		}
		created, sends := f.created(), f.sends(run)
		unknown := map[bool][]string{}
		for _, send := range sends {
			if send.State == "unknown" {
				unknown[created[send.Key] > 0] = append(unknown[created[send.Key] > 0], send.Key)
			} else if send.State != "sent" || created[send.Key] != 1 || send.Object != send.Key {
				t.Errorf("%+v was applied %d times", send, created[send.Key])
			}
		}
		if len(sends) != rows {
			t.Errorf("%d rows are accounted for, of %d", len(sends), rows)
		}
		t.Logf("unknown: %d applied, %d not", len(unknown[true]), len(unknown[false]))
		f.Run(append([]string{"resolve", run, "--sent"}, unknown[true]...)...).WantExit(0)
		f.Run(append([]string{"resolve", run, "--not-sent"}, unknown[false]...)...).WantExit(0)
		f.Run("resume", run).WantExit(0)
		f.wantMirrored()
	})
}

func TestAPIIdempotencyKeysLeaveNoRowUnknown(t *testing.T) {
	rows, _ := apiSize()
	apiOnEachBackend(t, rows, func(t *testing.T, f *apiFixture) {
		run := f.options(apiKeys).sendThroughKills(0)
		settled := map[string]int{}
		for _, send := range f.sends(run) {
			settled[send.State+" by "+send.By]++
		}
		if t.Log(settled); settled["sent by idempotency key"] == 0 || settled["sent by idempotency key"]+settled["sent by response"] != rows {
			t.Errorf("the rows ended as %v", settled)
		}
		f.wantMirrored()
	})
}

func TestAPISendsRunSideBySideUpToTheLimit(t *testing.T) {
	const limit = 12
	rows, _ := apiSize()
	apiOnEachBackend(t, rows, func(t *testing.T, f *apiFixture) {
		var inFlight atomic.Int64
		var first, last atomic.Pointer[time.Time]
		full, filled := make(chan struct{}), sync.Once{}
		f.onSend(func(w http.ResponseWriter, _ fakeapi.Request, serve func(http.ResponseWriter)) {
			now := time.Now()
			first.CompareAndSwap(nil, &now)
			last.Store(&now)
			if n := inFlight.Add(1); n > limit {
				t.Errorf("%d sends are under way", n)
			} else if n == limit {
				// A send beyond the limit would come while the first are held.
				filled.Do(func() { time.AfterFunc(50*time.Millisecond, func() { close(full) }) })
			}
			select {
			case <-full:
			case <-time.After(time.Minute):
				t.Error("the sends never reached the limit")
			}
			inFlight.Add(-1)
			serve(w)
		})
		f.options(fmt.Sprint("concurrency: ", limit)).runtime(fmt.Sprintf("partition_rows: %d", rows/7))
		process := f.Run("run", "--approve", f.preview()).WantExit(0).State
		f.wantMirrored()
		t.Logf("%.0f sends a second, with %v of CPU time", float64(rows)/last.Load().Sub(*first.Load()).Seconds(), process.UserTime()+process.SystemTime())
	})
}
