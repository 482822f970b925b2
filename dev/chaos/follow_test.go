//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

var liveFaults = flag.Int("live-faults", 14, "how many faults must hit following and cutover")

// Each move gets this many faults while it follows, and then up to so many in its cutover.
const faultsInFollowing, faultsInCutover = 5, 3

// move is a followed run under live writers, taken through some faults to its cutover.
type move struct {
	t              *testing.T
	random         *rand.Rand
	project        *testkit.Project
	source, target ledger
	proxies        []*proxy
	// The source's servers are its own: a primary with a synchronous standby, or a replica set.
	primary, standby *servers.Postgres
	replicas         *servers.Mongo
	targetServer     *servers.Server

	process *testkit.Process
	// failedOver means that the source has lost its slot, so that the run may stop with exit 8.
	failedOver bool
	// countdown is how many requests go by before the next is held back for a fault.
	countdown atomic.Int64
	strikes   chan strike
}

// liveFault is dealt while a request of the process is held back.
type liveFault struct {
	name string
	deal func(*move, strike)
}

var faultsOfAMove = []liveFault{
	{"kill -9", func(m *move, s strike) {
		m.process.Kill()
		s.let([]verdict{deliver, hangUp}[m.random.IntN(2)])
	}},
	{"reply lost", func(_ *move, s strike) { s.let(loseReply) }},
	{"request delivered late", func(_ *move, s strike) { s.let(deliverLate) }},
	{"connections cut", func(m *move, s strike) {
		for _, p := range m.proxies {
			p.cut()
		}
		s.let(hangUp)
	}},
	{"target restarted", func(m *move, s strike) { m.crash(m.targetServer, s) }},
	{"source restarted", (*move).crashSource},
	{"frozen past its lease", (*move).freeze},
	{"source failed over", (*move).failOver},
}

func newMove(t *testing.T, from, to, state string, random *rand.Rand) *move {
	rig, m := borrowRig(t), &move{t: t, random: random, strikes: make(chan strike, 1)}
	var err error
	if from == postgres {
		m.primary, err = servers.StartPostgres(t.Context(), servers.PostgresOptions{})
		check(t, err)
		t.Cleanup(func() { _ = m.primary.Close() })
		m.standby, err = m.primary.SynchronousStandby(t.Context())
		check(t, err)
		t.Cleanup(func() { _ = m.standby.Close() })
		m.source = newLedger(t, from, m.primary.URL)
	} else {
		m.replicas, err = servers.StartMongo(t.Context(), servers.MongoOptions{Members: 3, CacheGB: 0.25})
		check(t, err)
		t.Cleanup(func() { _ = m.replicas.Close() })
		m.source = newLedger(t, from, m.replicas.URL)
	}
	if to == postgres {
		m.target, m.targetServer = newLedger(t, to, rig.postgres.URL), rig.postgres.Server
	} else {
		m.target, m.targetServer = newLedger(t, to, rig.mongo.URL), rig.mongo.Members[0]
	}
	m.project = testkit.NewProject(t, map[string]string{
		"ferry.yaml":       "version: 1\nname: ledger\n",
		"runtime.yaml":     "runtime: {lease: 2s, state: " + state + "}",
		"connections.yaml": "connections:" + m.source.connection("source", m.reach(m.source)) + m.target.connection("target", m.reach(m.target)),
		"flows/all.yaml":   m.source.create(),
	})
	return m
}

// reach returns a database's URL by way of a proxy. A driver would find its way around one to a replica set.
func (m *move) reach(l ledger) string {
	if l.mongo != nil && l == m.source {
		return l.url()
	}
	m.proxies = append(m.proxies, newProxy(m.t, l.url(), func(r request) verdict {
		if r.text == "" || m.countdown.Add(-1) != 0 {
			return deliver
		}
		s := strike{request: r, verdict: make(chan verdict, 1)}
		return s.awaitVerdict(m.t, m.strikes)
	}))
	return m.proxies[len(m.proxies)-1].url
}

func (m *move) crash(server *servers.Server, s strike) {
	s.let(deliver)
	check(m.t, server.Kill())
	check(m.t, server.Restart(m.t.Context()))
}

func (m *move) crashSource(s strike) {
	switch {
	case m.replicas != nil:
		m.crash(m.replicas.Members[m.random.IntN(len(m.replicas.Members))], s)
	case m.failedOver:
		m.crash(m.standby.Server, s)
	default:
		m.crash(m.primary.Server, s)
	}
}

func (m *move) failOver(s strike) {
	if s.let(deliver); m.replicas == nil {
		m.failedOver = true
		check(m.t, m.primary.FailOver(m.t.Context(), m.standby))
		return
	}
	primary, err := m.replicas.Primary(m.t.Context())
	check(m.t, err)
	check(m.t, primary.Stop())
	_, err = m.replicas.Primary(m.t.Context())
	check(m.t, err)
	check(m.t, primary.Restart(m.t.Context()))
}

// freeze stops the process, with its request still on the way, until another has caught up.
func (m *move) freeze(s strike) {
	frozen := m.process
	m.project.Freeze(frozen)
	m.persist("run", "--id", "move", "--once")
	s.let(deliver)
	frozen.Signal(syscall.SIGCONT)
}

// judge fails the test if a command has ended in a way that no fault excuses, and mends what a failover has broken.
func (m *move) judge(result testkit.Result) {
	switch said := result.Stderr; {
	case strings.Contains(said, "F0803") || strings.Contains(said, "took over"):
		pause(300)
	case result.Exit == exitRefused && m.failedOver:
		m.t.Log(m.project.Run("resume", "move", "--once", "--accept-changes").Exit, "from accepting the failover")
	case result.Exit == exitRefused, result.Exit == 7 && !strings.Contains(said, "cutover is not finished"):
		m.t.Fatal(result)
	case result.Exit > 0:
		m.t.Log(result)
	}
}

// persist repeats a command until it succeeds.
func (m *move) persist(args ...string) testkit.Result {
	for began := time.Now(); ; {
		result := m.project.Run(args...)
		if result.Exit == 0 || time.Since(began) > time.Minute {
			return result.WantExit(0)
		}
		m.judge(result)
	}
}

// deal runs a command until a fault strikes at one of its next requests. It reports false if the command succeeds first.
func (m *move) deal(f liveFault, within int, args ...string) bool {
	for {
		if m.process == nil {
			m.process = m.project.Start(args...)
		}
		// Before it has taken the run, a fault would only end the command.
		m.process.Await("its taking the run", func() bool { return ended(m.process) || tookRun.MatchString(m.process.SoFar().Stdout) })
		m.countdown.Store(1 + m.random.Int64N(int64(within)))
		select {
		case s := <-m.strikes:
			m.t.Logf("%s, in %s, at %.70q", f.name, args[0], s.text)
			f.deal(m, s)
			s.let(deliver)
			return true
		case <-m.process.Exited():
		}
		if m.countdown.Swap(0) <= 0 {
			(<-m.strikes).let(deliver) // it came too late
		}
		result := m.process.Wait()
		if m.process = nil; result.Exit == 0 && args[0] == "cutover" {
			return false
		}
		m.judge(result)
	}
}

var tookRun = regexp.MustCompile(`(?m)^run \w+$`)

// play returns the faults that it dealt. next picks them.
func (m *move) play(stateInFile bool, next func() liveFault) (dealt []string) {
	pick := func(cuttingOver bool) liveFault {
		for {
			// Nobody can take a state file's lock from a frozen process, and a source has only one standby.
			switch f := next(); {
			case f.name == "frozen past its lease" && (stateInFile || cuttingOver):
			case f.name == "source failed over" && m.primary != nil && (m.failedOver || cuttingOver):
			default:
				return f
			}
		}
	}
	writers := m.source.startPayers()
	m.process = m.project.Start("run", "--id", "move", "--follow")
	m.process.RunID()
	for range faultsInFollowing {
		f := pick(false)
		m.deal(f, 120, "run", "--id", "move", "--follow")
		dealt = append(dealt, f.name+" while following")
	}
	if m.process != nil {
		m.process.Kill()
	}
	m.process = nil
	m.persist("run", "--id", "move", "--once")
	cutover := []string{"cutover", "move", "--yes"}
	for range faultsInCutover {
		f := pick(true)
		if !m.deal(f, 150, cutover...) {
			break
		}
		dealt = append(dealt, f.name+" in cutover")
	}
	if m.process != nil {
		m.judge(m.process.Wait())
	}
	m.persist(cutover...).WantOutput("the application may move", "\nverified:")
	pause(200) // the writers go on trying
	writers.wantMoved(m.source, m.target)
	m.persist("cutover", "move", "--reopen")
	return dealt
}

func TestFollowingSurvivesFaults(t *testing.T) {
	t.Parallel()
	const onTarget, inFile = "{backend: postgres, connection: target}", "{backend: file}"
	scenarios := [][3]string{
		{postgres, postgres, onTarget}, {mongo, mongo, inFile}, {postgres, postgres, inFile}, {mongo, postgres, onTarget}, {postgres, mongo, inFile}, {postgres, postgres, onTarget},
	}
	var mu sync.Mutex
	var turn, moves, promised atomic.Int64
	hits, total := map[string]int{}, 0
	next := func() liveFault { return faultsOfAMove[int(turn.Add(1))%len(faultsOfAMove)] }
	var playing sync.WaitGroup
	for range lanes {
		playing.Go(func() {
			for promised.Load() < int64(*liveFaults) && !t.Failed() {
				promised.Add(faultsInFollowing + faultsInCutover)
				number := moves.Add(1)
				s := scenarios[int(number-1)%len(scenarios)]
				t.Run(fmt.Sprintf("%d-%s-%s", number, s[0], s[1]), func(t *testing.T) {
					dealt := newMove(t, s[0], s[1], s[2], rand.New(rand.NewPCG(*seed, uint64(number)))).play(s[2] == inFile, next)
					promised.Add(int64(len(dealt) - faultsInFollowing - faultsInCutover))
					mu.Lock()
					defer mu.Unlock()
					for _, name := range dealt {
						hits[name]++
						total++
					}
				})
			}
		})
	}
	playing.Wait()
	for _, name := range slices.Sorted(maps.Keys(hits)) {
		fmt.Printf("%5d  %s\n", hits[name], name)
	}
	fmt.Printf("%5d  faults hit following and cutover, in %d moves with seed %d\n", total, moves.Load(), *seed)
}
