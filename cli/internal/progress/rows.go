package progress

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

const (
	// So that hundreds of short phases don't flicker, a phase shows only once it is showAfter old, and the row for
	// steps stays for linger after the last one ends.
	showAfter, linger = 400 * time.Millisecond, time.Second
	// A phase that has not moved for this long has no rate.
	stall = 3 * time.Second
	// rateWindow is about how far back a rate looks.
	rateWindow = 15 * time.Second
	mostRows   = 5
)

// row is a phase as it is shown at one moment.
type row struct {
	name, unit    string
	count, total  int64
	rate          float64
	elapsed, idle time.Duration
}

// rows returns a row for each counted phase, and one for all the steps.
func (b *Board) rows(now time.Time) (rows []row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var steps []*Phase
	for _, phase := range b.phases {
		switch {
		case now.Sub(phase.started) < showAfter:
		case phase.unit == "":
			steps = append(steps, phase)
		case len(rows) < mostRows:
			rows = append(rows, phase.look(now))
		}
	}
	if len(steps) > 0 {
		b.steps, b.stepsSeen = row{name: steps[0].name, elapsed: now.Sub(steps[0].started)}, now
		if len(steps) > 1 {
			b.steps.name += fmt.Sprintf(" and %d more", len(steps)-1)
		}
	}
	if len(steps) > 0 || len(rows) > 0 && now.Sub(b.stepsSeen) < linger {
		rows = append(rows, b.steps)
	}
	for i := range rows {
		rows[i].name = diag.Printable(b.options.Redactor.String(rows[i].name))
	}
	return rows
}

// look updates the phase's rate, and returns its row. The rate starts as the mean, and later gives more weight to
// recent work.
func (p *Phase) look(now time.Time) row {
	count, interval, elapsed := p.count.Load(), now.Sub(p.looked), now.Sub(p.started)
	if interval > 0 {
		weight := min(interval.Seconds()/min(elapsed, rateWindow).Seconds(), 1)
		p.rate += weight * (float64(max(count-p.seen, 0))/interval.Seconds() - p.rate)
	}
	if count != p.seen {
		p.moved = now
	}
	p.seen, p.looked = count, now
	return row{name: p.name, unit: p.unit, count: count, total: p.total, rate: p.rate, elapsed: elapsed, idle: now.Sub(p.moved)}
}

func (r row) stalled() bool { return r.idle >= stall }

// left is the time to go, if there is any telling.
func (r row) left() (time.Duration, bool) {
	if r.stalled() || r.rate < 0.01 || r.count >= r.total {
		return 0, false
	}
	seconds := min(math.Ceil(float64(r.total-r.count)/r.rate), math.MaxInt32)
	return time.Duration(seconds) * time.Second, true
}

func (r row) sentence() string {
	if r.unit == "" {
		return brief(r.elapsed) + " so far"
	}
	parts := []string{humanize.Comma(r.count) + " " + r.unit}
	if r.count < r.total {
		parts[0] += fmt.Sprintf(" (%d%%)", 100*r.count/r.total)
	}
	if r.stalled() {
		parts = append(parts, "none for "+brief(r.idle))
	} else {
		parts = append(parts, humanize.Comma(int64(math.Round(r.rate)))+"/s")
	}
	if left, ok := r.left(); ok {
		parts = append(parts, brief(left)+" left")
	}
	return strings.Join(parts, ", ")
}

func (r row) fields() []any {
	fields := []any{"seconds", int64(r.elapsed.Seconds())}
	if r.unit != "" {
		fields = append(fields, "unit", r.unit, "done", r.count, "total", r.total, "per_second", int64(r.rate))
	}
	if left, ok := r.left(); ok {
		fields = append(fields, "seconds_left", int64(left.Seconds()))
	}
	return fields
}

func brief(d time.Duration) string {
	if d >= time.Hour {
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	}
	return d.Round(time.Second).String()
}
