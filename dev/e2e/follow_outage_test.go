package e2e

import (
	"strings"
	"testing"
)

func TestFollowingWaitsForASourceThatRefusesConnections(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	f.target.Exec("ALTER DATABASE " + f.source.Name + " ALLOW_CONNECTIONS false")
	allow := func() { f.target.Exec("ALTER DATABASE " + f.source.Name + " ALLOW_CONNECTIONS true") }
	defer allow()
	f.target.Exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '" + f.source.Name + "'")
	process.Await("two refusals", func() bool { return strings.Count(process.SoFar().Stderr, "not currently accepting connections") >= 2 })
	allow()
	f.source.Pool.Reset()
	f.source.Exec("UPDATE t SET v = 'after' WHERE id = 3")
	process.Await("the write", func() bool { return f.target.Text("SELECT v FROM t WHERE id = 3") == "after" })
	f.Run("cutover", run, "--yes").WantExit(0)
	process.Wait().WantExit(0)
}
