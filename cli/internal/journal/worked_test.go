package journal

import (
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/core"
)

func TestTheTimeWorkedLeavesOutEachPause(t *testing.T) {
	start := time.Date(2030, 1, 2, 3, 0, 0, 0, time.UTC)
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	j := &Journal{Header: Header{Started: start, Ended: at(2)}}
	want := func(what string, end time.Time, seconds float64) {
		t.Helper()
		if got := j.Header.WorkedUntil(end); got.Seconds() != seconds {
			t.Errorf("%s: %s, want %vs", what, got, seconds)
		}
	}
	j.Header.resume(at(100))
	want("resumed", at(101), 3)
	want("with its earlier end put back", at(2), 2)
	want("killed before any work", j.LastActive(nil, nil), 2)

	attempts := []core.AttemptRecord{{Started: at(101), Ended: at(103)}, {Started: at(104)}}
	j.Header.Ended = j.LastActive(map[string]*Account{"t": {Partitions: []core.PartitionState{{Attempts: attempts}}}}, []Step{{Ended: at(101)}})
	j.Header.resume(at(1000))
	want("killed and resumed", at(1001), 7)
}
