package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	keylessEvents = `CREATE TABLE events (v text); ALTER TABLE events REPLICA IDENTITY FULL; INSERT INTO events VALUES ('FIRST');`
	// spoilEvents makes the target store something other than it is sent.
	spoilEvents = `CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = upper(NEW.v); RETURN NEW; END';
		CREATE TRIGGER spoil BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION spoil(); ALTER TABLE events ENABLE ALWAYS TRIGGER spoil`
)

// cutOverWithLastEvent starts a cutover, and commits an event once that has compared the targets, and is installing its fence.
func (f *liveFixture) cutOverWithLastEvent(run, event string, flags ...string) testkit.Result {
	writer := dbBegin(f.t, f.source, "INSERT INTO events VALUES ('"+event+"')")
	cutover := f.Start(append([]string{"cutover", run, "--yes"}, flags...)...)
	cutover.Await("the fence", func() bool { return f.source.Text("SELECT count(*) FROM pg_proc WHERE proname = 'fence'") == "1" })
	dbMust(f.t, writer.Commit(f.t.Context()))
	return cutover.Wait()
}

func TestCutoverReadsBackRowsWithNoKey(t *testing.T) {
	runsEach(t, map[string]bool{"written earlier": false, "written last": true}, func(t *testing.T, last bool) {
		f := newLiveFixture(t, liveTable+keylessEvents, liveCopy("t"), liveCopy("events"))
		run := f.once()
		if f.target.Exec(spoilEvents); last {
			f.cutOverWithLastEvent(run, "quiet", "--timeout", "10m").WantExit(7).WantOutput("`events` does not match")
		} else {
			f.source.Exec("INSERT INTO events VALUES ('quiet')")
			f.Run("cutover", run, "--yes").WantExit(7).WantOutput("`events` does not match")
		}
		f.wantWritable(true)
	})
}

func TestTheVerdictCountsRowsWithNoKeyThatTakeTooLongToReadBack(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable+keylessEvents, liveCopy("t"), liveCopy("events"))
	run := f.once()
	f.source.Exec("INSERT INTO events SELECT generate_series(1, 2500)")
	f.catchUp(run)
	// At this rate the comparison takes over a tenth of the timeout.
	f.Write(map[string]string{"runtime.yaml": "runtime: {source_rows_per_sec: 1000, " + runsLedger + "}"})
	f.cutOverWithLastEvent(run, "last", "--timeout", "10s").WantExit(0).WantOutput("verified, except: 1 flow with no key was compared before the last changes")
	f.wantEqual("events")
}
