package server

import (
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

func TestBatchesStretchOnlyForAFarServerAndAQuickReader(t *testing.T) {
	const near, far = 200 * time.Microsecond, 40 * time.Millisecond
	for name, c := range map[string]struct {
		ahead, from       int
		waited, roundTrip time.Duration
		want              int
	}{
		"near":            {8 << 20, 1, 0, near, 1},
		"far":             {8 << 20, 1, 0, far, 16},
		"fairly near":     {8 << 20, 1, 0, 3 * time.Millisecond, 3},
		"small budget":    {1 << 20, 1, 0, far, 2},
		"no leave":        {0, 1, 0, far, 1},
		"reader slows up": {8 << 20, 16, time.Second, far, 1},
	} {
		pace, stretch := PaceFor(registry.BatchLimits{Rows: 1000, Bytes: 512 << 10, Ahead: c.ahead}, 100), c.from
		for range 10 {
			stretch = pace.stretch(stretch, c.waited, c.roundTrip)
		}
		if stretch != c.want {
			t.Errorf("%s: batches are %d times their usual size, want %d", name, stretch, c.want)
		}
	}
}
