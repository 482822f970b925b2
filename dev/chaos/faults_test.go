//go:build unix

package chaos

import (
	"regexp"
	"strings"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// fault is one kind of thing that goes wrong.
type fault struct {
	name string
	// fits says which scenarios it can happen in. Nil means all.
	fits func(scenario) bool
	// at picks the requests at which it can strike, and spread is how many of them it may let go by.
	at     func(*trial, request) bool
	spread int
	// phase means that it belongs to a step before or after the load.
	phase bool
	// deal reports whether it hit a live run.
	deal func(*trial, strike) bool
}

func allFaults() []*fault {
	intoPostgres := func(s scenario) bool { return s.sink == postgres }
	replacing := func(s scenario) bool { return s.mode == "replace" }
	preparing := toTarget(`CREATE TABLE "|UPDATE \S*sink_records SET turn = turn \+ 1, prepared|^create (orders|items|events|_ferry_staging)|^update _ferry_targets`)
	indexing := toTarget(`^ALTER TABLE .* ADD CONSTRAINT|^ANALYZE`)
	publishing := toTarget(`DELETE FROM (ONLY )?"public"|^renameCollection`)
	verifying := toTarget(`SELECT pg_table_size|^find (orders|items|events) .*"batchSize"`)
	return []*fault{
		{name: "kill -9 while preparing", phase: true, deal: kill, at: preparing, spread: 1},
		{name: "kill -9 while indexing", phase: true, deal: kill, at: indexing, spread: 1, fits: intoPostgres},
		{name: "kill -9 while publishing", phase: true, deal: kill, at: publishing, spread: 1, fits: replacing},
		{name: "kill -9 while verifying", phase: true, deal: kill, at: verifying, spread: 1},
		{name: "frozen while preparing", phase: true, deal: freeze, at: preparing, spread: 1},
		{name: "frozen while publishing", phase: true, deal: freeze, at: publishing, spread: 1, fits: replacing},
		{name: "kill -9 while loading", deal: killSoon, at: loading, spread: 4},
		{name: "kill -9 at a commit", deal: kill, at: storing, spread: 2},
		{name: "kill -9 at any request", deal: kill, at: func(_ *trial, r request) bool { return r.text != "" }, spread: 80},
		{name: "two resumes at once", deal: resumeTwice, at: loading, spread: 4},
		{name: "frozen past its lease", deal: freeze, at: loading, spread: 4},
		{name: "frozen just before a commit", deal: freeze, at: storing, spread: 2},
		{name: "connections cut", deal: cutConnections, at: loading, spread: 4},
		{name: "reply to a commit lost", deal: rule(loseReply), at: storing, spread: 2},
		{name: "commit in flight after a cut", deal: rule(deliverLate), at: storing, spread: 2},
		{name: "PostgreSQL restarted", deal: restartPostgres, at: storing, spread: 2, fits: func(s scenario) bool { return s.uses(postgres) }},
		{name: "MongoDB restarted", deal: restartMongo, at: storing, spread: 2, fits: func(s scenario) bool { return s.uses(mongo) }},
		{name: "source's backends ended", deal: endBackends, at: storing, spread: 2, fits: func(s scenario) bool { return s.source == postgres }},
		{name: "cursor killed", deal: killCursor, at: fetching, spread: 2, fits: func(s scenario) bool { return s.source == mongo }},
	}
}

func toTarget(pattern string) func(*trial, request) bool {
	wanted := regexp.MustCompile(pattern)
	return func(tr *trial, r request) bool { return r.via == tr.targetProxy && wanted.MatchString(r.text) }
}

func storing(_ *trial, r request) bool { return r.stores }

func loading(_ *trial, r request) bool { return r.stores || strings.HasPrefix(r.text, "COPY ") }

// fetching waits for the first write, since before a run has begun a failure just ends the command.
func fetching(tr *trial, r request) bool {
	return r.via == tr.sourceProxy && strings.HasPrefix(r.text, "getMore ") && tr.stored.Load() > 0
}

func pause(milliseconds int) { time.Sleep(time.Duration(milliseconds) * time.Millisecond) }

func rule(v verdict) func(*trial, strike) bool {
	return func(_ *trial, s strike) bool {
		s.let(v)
		return true
	}
}

// kill leaves it to chance whether the server still gets the request.
func kill(tr *trial, s strike) bool {
	defer s.let([]verdict{deliver, hangUp}[tr.random.IntN(2)])
	return tr.kill()
}

func killSoon(tr *trial, s strike) bool {
	s.let(deliver)
	pause(tr.random.IntN(60))
	return tr.kill()
}

func resumeTwice(tr *trial, s strike) bool {
	if !kill(tr, s) {
		return false
	}
	first, second := tr.project.Start("resume", tr.run), tr.project.Start("resume", tr.run)
	select {
	case <-first.Exited():
	case <-second.Exited():
		first, second = second, first
	}
	if first.Wait().Exit == 0 && second.Wait().Exit != 0 {
		first, second = second, first
	}
	if tr.process = second; first.Wait().Exit == 0 {
		return false // one finished before the other came
	}
	first.Wait().WantExit(exitRefused).WantOutput("F0803")
	return true
}

// freeze stops the process, with its request still on the way, until another has done some of its work.
func freeze(tr *trial, s strike) bool {
	frozen := tr.process
	tr.run = frozen.RunID()
	tr.project.Freeze(frozen)
	pause(1000)
	before := tr.stored.Load()
	tr.process = takeOver(tr.project, tr.run, func(*testkit.Process) bool { return tr.stored.Load() >= before+3 })
	s.let(deliver)
	frozen.Signal(syscall.SIGCONT)
	frozen.Wait().WantExit(exitRefused).WantOutput("took over")
	return true
}

func cutConnections(tr *trial, s strike) bool {
	if tr.random.IntN(2) == 0 {
		tr.sourceProxy.cut()
	}
	tr.targetProxy.cut()
	s.let(hangUp)
	return true
}

func restartPostgres(tr *trial, s strike) bool { return tr.restart(tr.rig.postgres.Server, s) }

func restartMongo(tr *trial, s strike) bool { return tr.restart(tr.rig.mongo.Members[0], s) }

// restart crashes a server just as a commit is sent.
func (tr *trial) restart(server *servers.Server, s strike) bool {
	s.let(deliver)
	check(tr.t, server.Kill())
	hit := !ended(tr.process)
	check(tr.t, server.Restart(tr.t.Context()))
	return hit
}

// endBackends takes the source's snapshot and its reads.
func endBackends(tr *trial, _ strike) bool {
	return tr.source.postgres.Text(`SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'ferry'`) != "0"
}

func killCursor(tr *trial, s strike) bool {
	var reply struct {
		Killed []int64 `bson:"cursorsKilled"`
	}
	command := bson.D{{Key: "killCursors", Value: s.command.Lookup("collection")}, {Key: "cursors", Value: bson.A{s.command.Lookup("getMore")}}}
	check(tr.t, tr.source.mongo.Database.RunCommand(tr.t.Context(), command).Decode(&reply))
	return len(reply.Killed) > 0
}
