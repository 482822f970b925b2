//go:build unix

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const exitRefused = 8

// trial is one run, taken through some faults to its end.
type trial struct {
	*shop
	random                   *rand.Rand
	sourceProxy, targetProxy *proxy
	// process is the one that should be working on the run, and run its id once that is known.
	process *testkit.Process
	run     string

	strikes chan strike
	// stored counts the requests that stored rows.
	stored atomic.Int64

	mu    sync.Mutex
	traps []trap
	// disarmed is set while a fault is being dealt, so that no other trap springs.
	disarmed bool
}

// trap waits for the request at which to deal a fault, and first lets so many go by.
type trap struct {
	*fault
	skip int
}

// strike is a request that is held back until its fault has been dealt.
type strike struct {
	request
	fault   *fault
	verdict chan verdict
}

// let tells the proxy what to do with the request. Only the first call counts.
func (s strike) let(v verdict) {
	select {
	case s.verdict <- v:
	default:
	}
}

func newTrial(t *testing.T, s scenario, random *rand.Rand, traps []trap) *trial {
	tr := &trial{shop: newShop(t, s), random: random, traps: traps, strikes: make(chan strike, 1)}
	tr.sourceProxy, tr.targetProxy = tr.connect(tr.judge)
	return tr
}

func (tr *trial) judge(r request) verdict {
	if r.stores {
		defer tr.stored.Add(1)
	}
	s := strike{request: r, fault: tr.spring(r), verdict: make(chan verdict, 1)}
	if s.fault == nil {
		return deliver
	}
	return s.awaitVerdict(tr.t, tr.strikes)
}

// awaitVerdict hands the strike to the test, and holds its request until the test has decided what becomes of it.
func (s strike) awaitVerdict(t *testing.T, strikes chan<- strike) verdict {
	strikes <- s
	select {
	case v := <-s.verdict:
		return v
	case <-t.Context().Done():
		return hangUp
	}
}

// spring returns the fault that is due at a request, if any. Those of the load take turns.
func (tr *trial) spring(r request) *fault {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	next := slices.IndexFunc(tr.traps, func(t trap) bool { return !t.phase })
	for i, t := range tr.traps {
		if tr.disarmed || !t.phase && i != next || !t.at(tr, r) {
			continue
		}
		if tr.traps[i].skip--; t.skip == 0 {
			tr.traps, tr.disarmed = slices.Delete(tr.traps, i, i+1), true
			return t.fault
		}
	}
	return nil
}

// play runs the trial to its end, checks the result, and returns the faults that hit a live run.
func (tr *trial) play() (hits []string) {
	tr.start()
	for {
		select {
		case s := <-tr.strikes:
			hit := s.fault.deal(tr, s)
			s.let(deliver)
			tr.t.Logf("%s (hit: %t), after %d writes, at %.60q", s.fault.name, hit, tr.stored.Load(), s.text)
			if hit {
				hits = append(hits, s.fault.name)
			}
			if tr.disarm(false); tr.process == nil {
				tr.start()
			}
		case <-tr.process.Exited():
			tr.disarm(true)
			tr.checkResult(tr.process.Wait().WantExit(0).RunID())
			return hits
		}
	}
}

func (tr *trial) disarm(disarmed bool) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.disarmed = disarmed
}

func (tr *trial) start() {
	if tr.run == "" {
		tr.process = tr.project.Start("run")
	} else {
		tr.process = tr.project.Start("resume", tr.run)
	}
}

// kill is kill -9. It reports whether that ended a process with a run to resume.
func (tr *trial) kill() bool {
	result := tr.process.Kill()
	if result.Exit != -1 {
		return false // it had ended, and play will see how
	}
	if tr.process = nil; tr.run == "" && result.Stdout != "" {
		tr.run = result.RunID()
	} else if tr.run == "" {
		// It may have died between storing the run and printing its id. The run of an earlier
		// process may be listed too, stored by a request that arrived after its death.
		if listed := testkit.JSONLines[struct{ Run string }](tr.project, "status"); len(listed) > 0 {
			tr.run = listed[0].Run
		}
	}
	return tr.run != ""
}

// takeOver resumes a run whose process has gone silent, as soon as its ownership has lapsed.
func takeOver(project *testkit.Project, run string, working func(*testkit.Process) bool, flags ...string) *testkit.Process {
	for {
		process := project.Start(append([]string{"resume", run}, flags...)...)
		process.Await("it took over or was refused", func() bool { return ended(process) || working(process) })
		if !ended(process) || process.Wait().Exit != exitRefused {
			return process
		}
		if !strings.Contains(process.Wait().Stderr, "F0803") {
			return process // waiting won't mend it
		}
		pause(300)
	}
}

func ended(process *testkit.Process) bool {
	select {
	case <-process.Exited():
		return true
	default:
		return false
	}
}
