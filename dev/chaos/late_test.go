//go:build unix

package chaos

import (
	"fmt"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// arranging matches the requests with which the MongoDB sink prepares and publishes a target.
var arranging = regexp.MustCompile(`^(create |createIndexes |drop |renameCollection |update _ferry_targets )`)

// MongoDB has no lock that would make a resume wait for the last request of a killed process. So
// each such request is made to land between the resume's look at the target and each of its changes.
func TestResumeOutlivesARequestThatWasOnItsWay(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"insert", "replace"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			cases := 0
			for held, more := int64(1), true; more; held++ {
				more = false
				for before, landed := int64(1), true; landed; before++ {
					t.Run(fmt.Sprintf("%d-before-%d", held, before), func(t *testing.T) {
						landed = false
						landed = landLate(t, mode, held, before)
					})
					if landed {
						more, cases = true, cases+1
					}
				}
			}
			if cases < 3 {
				t.Errorf("a request landed late in only %d cases", cases)
			}
		})
	}
}

// landLate kills a run at its nth change, and lets that through just before the resume's mth.
// It reports whether they both made so many.
func landLate(t *testing.T, mode string, nth, mth int64) bool {
	shop := newShop(t, scenario{postgres, mongo, mode, "file", ""})
	shop.project.Write(map[string]string{
		"runtime.yaml":    "runtime: {state: {backend: file}}",
		"flows/shop.yaml": "flows: [{name: events, from: source.events, sink: target, mode: " + mode + ", to: {events: {columns: {kind: kind}}}}]",
	})
	var changes atomic.Int64
	land := make(chan struct{})
	shop.connect(func(r request) verdict {
		if !arranging.MatchString(r.text) {
			return deliver
		}
		switch changes.Add(1) {
		case nth:
			select {
			case <-land:
				return loseReply
			case <-t.Context().Done():
				return hangUp
			}
		case nth + mth:
			close(land)
			pause(100)
		}
		return deliver
	})
	killed := shop.project.Start("run")
	killed.Await("the change", func() bool { return ended(killed) || changes.Load() >= nth })
	if changes.Load() < nth {
		killed.Wait().WantExit(0)
		return false
	}
	killed.Kill()
	shop.project.Run("resume", testkit.JSONLines[struct{ Run string }](shop.project, "status")[0].Run).WantExit(0)
	shop.sameLines("events", shop.wantRows(nil)["events"], shop.target.rows("events", "kind"))
	return changes.Load() >= nth+mth
}
