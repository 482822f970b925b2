package report

import (
	"context"
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// smallLag is the most lag with which a cutover starts under its default --timeout. It is half of that timeout.
	smallLag = 15 * time.Second
	// lagNoise is how much the lag varies in a run that keeps up. An idle run stores its position only once a second.
	lagNoise = 2 * time.Second
	// rateSpan is how far back the rate looks.
	rateSpan       = 10 * time.Second
	inspectTimeout = 3 * time.Second
)

// Outlook is how an open, followed run stands at this moment.
type Outlook struct {
	// Live means that a process is at work on the run.
	Live    bool    `json:"live"`
	Lag     float64 `json:"lag_seconds"`
	Growing bool    `json:"lag_growing"`
	Rate    float64 `json:"changes_per_second"`
	// Logs are what the sources keep for the run.
	Logs []SourceLog `json:"logs"`
	// Obstacles stand in the way of cutover, or lengthen its pause.
	Obstacles []Obstacle `json:"before_cutover"`
}

// Obstacle is one thing to know before a cutover.
type Obstacle struct {
	Kind string `json:"kind"`
	// Blocks is false if cutover deals with it by itself.
	Blocks bool   `json:"blocks"`
	Text   string `json:"text"`
}

// SourceLog is the log that one source keeps for a run.
type SourceLog struct {
	Connection string `json:"connection"`
	// Name is empty if the source keeps nothing for the run.
	Name     string `json:"name,omitempty"`
	Retained int64  `json:"retained_bytes"`
	// Window, if known, is how many seconds back the source's history reaches.
	Window  float64 `json:"window_seconds,omitempty"`
	Warning string  `json:"warning,omitempty"`
	// Error is why the source could not be asked.
	Error string `json:"error,omitempty"`
}

// InspectLogs asks a run's sources what they keep for it. It doesn't wait long for one that is down.
func InspectLogs(ctx context.Context, connections *connect.Set, j *journal.Journal) []SourceLog {
	if !j.Plan.Follow {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	logs := j.Plan.Logs(j.Run)
	inspected := make([]SourceLog, len(logs))
	var asking sync.WaitGroup
	for i, log := range logs {
		asking.Go(func() {
			var state core.LogState
			err := diag.Guard(func() (err error) {
				if c := connections.Get(log.Connection); c != nil {
					if source, ok := c.Source.(core.Follower); ok {
						state, err = source.InspectLog(ctx, log.Log)
						return err
					}
				}
				return fmt.Errorf("no flow of the config reads `%s` any more", log.Connection)
			})
			inspected[i] = SourceLog{Connection: log.Connection, Name: state.Name, Retained: state.Retained, Window: state.Window.Seconds(), Warning: state.Warning}
			if err != nil {
				inspected[i].Error = err.Error()
			}
		})
	}
	asking.Wait()
	return inspected
}

// Lag returns the longest time that a change can have waited to be applied. Before the first round, that is the age
// of the run.
func Lag(j *journal.Journal, now time.Time) time.Duration {
	since := j.Following.AsOf
	if since.IsZero() {
		since = j.Header.Started
	}
	return max(now.Sub(since), 0) // the process that follows may have another clock
}

// overdue reports whether the lag is now clearly higher than at the last sample, which means that the current round
// is slow or stuck.
func overdue(samples []journal.LagSample, lag time.Duration) bool {
	return len(samples) == 0 || lag > samples[len(samples)-1].Lag+lagNoise
}

// rising reports whether the lag rose twice in a row. One rise may be a backlog that has just been cleared.
func rising(samples []journal.LagSample) bool {
	n := len(samples)
	return n >= 3 && samples[n-1].Lag > samples[n-2].Lag+lagNoise/2 && samples[n-2].Lag > samples[n-3].Lag+lagNoise/2
}

// rate is the changes applied in a second, over the samples that lead up to end.
func rate(samples []journal.LagSample, end time.Time) float64 {
	from, last := samples[0], samples[len(samples)-1]
	for _, sample := range samples {
		if end.Sub(sample.At) >= rateSpan {
			from = sample
		}
	}
	if !end.After(from.At) {
		return 0
	}
	return math.Round(10*float64(last.Changes-from.Changes)/end.Sub(from.At).Seconds()) / 10
}

// LookAhead adds the outlook of a followed run. breaches are its dead letters that break an error policy.
func (r *Report) LookAhead(j *journal.Journal, live bool, logs []SourceLog, breaches diag.List, now time.Time) {
	samples, lag := j.Following.Samples, Lag(j, now)
	stalled := !live || overdue(samples, lag)
	o := &Outlook{Live: live, Lag: lag.Round(time.Millisecond).Seconds(), Growing: stalled || rising(samples), Logs: logs, Obstacles: []Obstacle{}}
	if live && len(samples) > 0 {
		if !stalled {
			now = samples[len(samples)-1].At
		}
		o.Rate = rate(samples, now)
	}
	add := func(kind string, blocks bool, format string, args ...any) {
		o.Obstacles = append(o.Obstacles, Obstacle{kind, blocks, fmt.Sprintf(format, args...)})
	}
	f := r.Following
	if f.Phase == journal.PhaseFencing && !live {
		add("cutover_stopped", true, "a cutover was cut short, and the source may still refuse writes; repeat `cutover`, or `resume` to give it up")
	} else if r.Status == journal.Failed {
		add("failed", true, "the run has stopped on an error; `resume` goes on, or says why it can't")
	}
	switch {
	case !f.Phase.HasRounds():
		add("not_loaded", true, "the load is not finished")
	case !r.Verified && r.Verification != nil && !r.Verification.Passed():
		add("verification_failed", true, "verification has failed; `verify` names the keys that differ")
	case !r.Verified && !j.Following.Verified:
		add("not_verified", false, "the run is not verified yet; cutover verifies it first")
	}
	for _, log := range logs {
		if log.Error != "" {
			add("source_down", true, "`%s` does not answer", log.Connection)
		} else if log.Warning != "" {
			add("log_at_risk", false, "warning: in `%s`, %s", log.Connection, log.Warning)
		}
	}
	for _, breach := range breaches {
		add("dead_letters", true, "%s", breach.Message)
	}
	if f.Phase.HasRounds() && lag > smallLag {
		add("lag", false, "the lag is %s; cutover catches up first, and refuses unless a round takes under half of its --timeout", seconds(o.Lag))
	}
	for _, flow := range j.Plan.Flows {
		if flow.SyncedAtCutover() {
			add("synced_at_cutover", false, "flow `%s` is synced while writes are stopped: %s", flow.Name, flow.Coverage.Reason)
		}
	}
	f.Outlook = o
}

func (l SourceLog) sentence() string {
	switch {
	case l.Error != "":
		return fmt.Sprintf("`%s` could not be asked: %s", l.Connection, l.Error)
	case l.Name != "":
		return fmt.Sprintf("`%s` keeps %s for %s", l.Connection, humanize.IBytes(uint64(max(l.Retained, 0))), l.Name)
	case l.Window > 0:
		return fmt.Sprintf("the history of `%s` reaches back %s", l.Connection, seconds(l.Window))
	default:
		return fmt.Sprintf("`%s` keeps nothing for this run", l.Connection)
	}
}

// write prints the phase, and the outlook if there is one.
func (f *Following) write(w io.Writer, most int) {
	line := func(label, text string) { _, _ = fmt.Fprintf(w, "%-9s %s\n", label+":", diag.Printable(text)) }
	o := f.Outlook
	if o == nil {
		line("phase", string(f.Phase))
		return
	}
	phase, trend := string(f.Phase), "not growing"
	if !o.Live {
		phase += ", but no process is at work on it; `resume` starts one"
	}
	if o.Growing {
		trend = "growing"
	}
	line("phase", phase)
	line("lag", seconds(o.Lag)+", "+trend)
	line("rate", humanize.CommafWithDigits(o.Rate, 1)+" changes a second")
	for _, log := range o.Logs {
		line("log", log.sentence())
	}
	standing := "ready"
	for _, obstacle := range o.Obstacles {
		if obstacle.Blocks {
			standing = "blocked"
			break
		}
		standing = "possible, but"
	}
	if f.Phase == journal.PhaseFencing && o.Live {
		standing = "under way"
	}
	line("cutover", standing)
	for _, obstacle := range first(o.Obstacles, most) {
		_, _ = fmt.Fprintln(w, "  -", diag.Printable(obstacle.Text))
	}
	if left := len(o.Obstacles) - most; left > 0 {
		_, _ = fmt.Fprintf(w, "  … and %s more, which -v lists\n", humanize.Comma(int64(left)))
	}
}
