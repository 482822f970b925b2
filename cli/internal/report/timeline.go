package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// The time axis, in pixels. Flows' names are to its left.
	axisAt, axisWidth = 220, 700
	trackHeight       = 12
	// A flow's attempts are drawn one by one up to these limits, and else merged by the pixel.
	mostMarks, mostTracks = 3000, 16
	mostSetbacks          = 200
)

type timeline struct {
	Height int
	Ticks  []tick
	Lanes  []lane
	// Merged means that some lane does not show its attempts one by one.
	Merged bool
	// Setbacks are the first attempts that did not commit, and AllSetbacks counts them all.
	Setbacks    []attempt
	AllSetbacks int
	Partitions  int
}

// tick is a label at a pixel along an axis.
type tick struct {
	At    int
	Label string
}

type lane struct {
	Name      string
	Y, Height int
	Marks     []mark
}

type mark struct {
	X, Y, Width int
	Outcome     outcome
	Title       string
}

// outcome is what came of an attempt. Where attempts are merged, the greatest shows.
type outcome int

const (
	_ outcome = iota
	committed
	stepDone
	unfinished
	repeated
	failed
)

func (o outcome) String() string {
	return [...]string{"", "committed", "step", "unfinished", "repeated", "failed"}[o]
}

type attempt struct {
	core.AttemptRecord
	Flow              string
	Partition, Number int
	Outcome           outcome
	// step is set if this stands for a step, and not for a partition.
	step string
}

func (a attempt) title() string {
	took := a.Ended.Sub(a.Started).Round(time.Millisecond)
	switch {
	case a.step == "":
		return fmt.Sprintf("partition %d, attempt %d: %s after %s", a.Partition, a.Number, a.Outcome, took)
	case a.Outcome == failed:
		return fmt.Sprintf("%s: failed after %s", a.step, took)
	default:
		return fmt.Sprintf("%s: %s", a.step, took)
	}
}

// stepLanes gives each kind of step a lane, in the order in which the kinds began.
func stepLanes(steps []journal.Step) (names []string, lanes [][]attempt) {
	for _, step := range steps {
		at := slices.Index(names, step.Name)
		if at < 0 {
			at, names, lanes = len(names), append(names, step.Name), append(lanes, nil)
		}
		a := attempt{AttemptRecord: core.AttemptRecord{Started: step.Started, Ended: step.Ended}, Outcome: stepDone, step: strings.TrimSpace(step.Name + " " + step.Subject)}
		if step.Failed {
			a.Outcome = failed
		}
		lanes[at] = append(lanes[at], a)
	}
	return names, lanes
}

func (f Flow) attempts() (all []attempt) {
	for _, partition := range f.passes() {
		for i, record := range partition.Attempts {
			a := attempt{AttemptRecord: record, Flow: f.Name, Partition: partition.Index, Number: i + 1, Outcome: unfinished}
			switch {
			case i < len(partition.Attempts)-1:
				a.Outcome = repeated
			case partition.Status == core.PartitionDone:
				a.Outcome = committed
			case partition.Status == core.PartitionFailed:
				a.Outcome = failed
			}
			if a.Ended.IsZero() {
				a.Ended, a.Cause = a.Started, cmp.Or(a.Cause, "its process has not said how it ended")
			}
			all = append(all, a)
		}
	}
	slices.SortStableFunc(all, func(a, b attempt) int { return a.Started.Compare(b.Started) })
	return all
}

// axis maps times to pixels.
type axis struct{ start, end time.Time }

func (a axis) span() time.Duration { return max(a.end.Sub(a.start), time.Millisecond) }

// pixels returns the range that an attempt covers, which is never empty.
func (a axis) pixels(at attempt) (from, to int) {
	pixel := func(t time.Time) int { return int(axisWidth * t.Sub(a.start).Seconds() / a.span().Seconds()) }
	from = min(pixel(at.Started), axisWidth-1)
	return from, min(max(pixel(at.Ended), from+1), axisWidth)
}

func (a axis) ticks(left, width int) (ticks []tick) {
	const most = 8
	step := time.Millisecond
	for _, factor := range []float64{2, 2.5, 2, 2, 2.5, 2, 2, 2.5, 2, 2, 2.5, 2, 3, 2, 2, 2.5, 2, 3, 2, 2, 3, 2, 2, 7, 4, 13} {
		if a.span()/step <= most {
			break
		}
		step = time.Duration(float64(step) * factor)
	}
	for at := time.Duration(0); at <= a.span(); at += step {
		ticks = append(ticks, tick{left + int(float64(width)*at.Seconds()/a.span().Seconds()), at.String()})
	}
	return ticks
}

func (r *Report) timeline() (t timeline) {
	var scale axis
	// The steps come first, so that they show above a long list of flows.
	names, lanes := stepLanes(r.Steps)
	for _, flow := range r.Flows {
		names, lanes, t.Partitions = append(names, flow.Name), append(lanes, flow.attempts()), t.Partitions+len(flow.Partitions)
	}
	count := 0
	for _, attempts := range lanes {
		for _, a := range attempts {
			if count++; count == 1 || a.Started.Before(scale.start) {
				scale.start = a.Started
			}
			if a.Ended.After(scale.end) {
				scale.end = a.Ended
			}
			if a.Outcome != committed && a.step == "" {
				t.Setbacks = append(t.Setbacks, a)
			}
		}
	}
	slices.SortStableFunc(t.Setbacks, func(a, b attempt) int { return int(b.Outcome - a.Outcome) })
	t.AllSetbacks, t.Setbacks, t.Height = len(t.Setbacks), first(t.Setbacks, mostSetbacks), graphTop
	for i, attempts := range lanes {
		if len(attempts) == 0 {
			continue
		}
		l := lane{Name: names[i], Y: t.Height}
		if count > mostMarks || !l.drawEach(scale, attempts) {
			l.drawMerged(scale, attempts)
			t.Merged = true
		}
		t.Lanes, t.Height = append(t.Lanes, l), t.Height+l.Height+graphSpace
	}
	if count > 0 {
		t.Ticks = scale.ticks(axisAt, axisWidth)
	}
	return t
}

// drawEach puts attempts that overlap on tracks of their own, if there are enough.
func (l *lane) drawEach(scale axis, attempts []attempt) bool {
	var busyUntil []time.Time
	for _, a := range attempts {
		track := slices.IndexFunc(busyUntil, func(end time.Time) bool { return !end.After(a.Started) })
		if track < 0 {
			track, busyUntil = len(busyUntil), append(busyUntil, time.Time{})
		}
		if busyUntil[track] = a.Ended; track == mostTracks {
			return false
		}
		from, to := scale.pixels(a)
		// The gap tells one attempt from the next.
		l.Marks = append(l.Marks, mark{axisAt + from, l.Y + track*trackHeight, max(to-from-1, 2), a.Outcome, a.title()})
	}
	l.Height = len(busyUntil) * trackHeight
	return true
}

func (l *lane) drawMerged(scale axis, attempts []attempt) {
	var worst [axisWidth]outcome
	for _, a := range attempts {
		for x, to := scale.pixels(a); x < to; x++ {
			worst[x] = max(worst[x], a.Outcome)
		}
	}
	l.Marks, l.Height = nil, trackHeight
	for x, o := range worst {
		switch {
		case o == 0:
		case x > 0 && worst[x-1] == o:
			l.Marks[len(l.Marks)-1].Width++
		default:
			l.Marks = append(l.Marks, mark{axisAt + x, l.Y, 1, o, o.String()})
		}
	}
}
