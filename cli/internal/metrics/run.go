package metrics

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/progress"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

const (
	// readEvery bounds the load that scrapes put on the databases.
	readEvery = time.Second
	// readTimeout bounds a read of the state store. Together with the time to ask the sources about their logs, it
	// stays under the ten seconds that Prometheus gives a scrape.
	readTimeout = 3 * time.Second
)

// runCollector gives the metrics of the run that a command is about, once there is one.
type runCollector struct {
	board   *progress.Board
	watched atomic.Pointer[watch]
}

// watch is what was last read of a run. It has a journal of its own, so it shares no memory with the run's work.
type watch struct {
	run         string
	connections *connect.Set

	mu      sync.Mutex
	readAt  time.Time
	current bool
	// journal and accounts are nil until a read has succeeded.
	journal  *journal.Journal
	accounts map[string]*journal.Account
	logs     []report.SourceLog
}

// Describe is empty, since which metrics there are depends on the run.
func (*runCollector) Describe(chan<- *prometheus.Desc) {}

func (c *runCollector) Collect(to chan<- prometheus.Metric) {
	w := c.watched.Load()
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.readAt) >= readEvery {
		w.current = w.read() == nil
		w.readAt = time.Now()
	}
	// If the store is down the last figures stay, and the lag goes on growing.
	out := output(to)
	out.gauge("state_up", "1 if the state store answered. Otherwise the run's figures are the last that it gave.", oneIf(w.current))
	if w.journal == nil {
		return
	}
	loaded := w.collectLoad(out)
	if w.journal.Plan.Follow {
		w.collectFollowing(out)
	}
	out.labelled("phase", "1 for the phase that the run is in.", "phase", strings.ReplaceAll(w.phase(loaded, c.board), " ", "_"), 1)
}

func (w *watch) read() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	w.logs = nil
	j := w.journal
	if j == nil || j.Refresh(ctx) != nil { // it fails too if the run was planned anew
		if j, err = journal.Open(ctx, w.connections.Store, w.run); err != nil {
			return err
		}
	}
	accounts, err := j.Accounts(ctx)
	if err == nil {
		w.journal, w.accounts, w.logs = j, accounts, report.InspectLogs(context.Background(), w.connections, j)
	}
	return err
}

func (w *watch) phase(loaded bool, board *progress.Board) string {
	switch {
	case board.Has("verifying"):
		return "verifying"
	case w.journal.Plan.Follow:
		return string(w.journal.Following.Phase)
	case loaded:
		return "finishing"
	default:
		return string(journal.PhaseLoading)
	}
}

// collectLoad also reports whether every flow is loaded.
func (w *watch) collectLoad(out output) (loaded bool) {
	var sum report.Counts
	var estimate, deadLetters, repeats int64
	partitions := map[core.PartitionStatus]int{}
	loaded = true
	for _, flow := range w.journal.Plan.Flows {
		account := w.accounts[flow.Name]
		sum.Read += account.Read
		sum.Written += account.Written
		sum.Filtered += account.Filtered
		sum.Rejected += account.RejectedByLoad()
		estimate, deadLetters, loaded = estimate+flow.MainSource().Entity.Rows, deadLetters+account.Rejected, loaded && account.Complete()
		load, _ := account.Split()
		for _, partition := range load {
			partitions[partition.Status]++
		}
		for _, partition := range account.Partitions {
			repeats += int64(max(len(partition.Attempts)-1, 0))
		}
	}
	out.gauge("records_estimated", "The sources' estimate of the records to load.", float64(estimate))
	out.counter("records_read_total", "Records read by the load's committed partitions.", sum.Read)
	out.counter("records_written_total", "Records written by the load's committed partitions.", sum.Written)
	out.counter("records_filtered_total", "Records filtered out by the load's committed partitions.", sum.Filtered)
	out.counter("records_rejected_total", "Records rejected by the load's committed partitions.", sum.Rejected)
	out.gauge("dead_letters", "Rejected records that are not mended yet.", float64(deadLetters))
	out.counter("partition_retries_total", "Attempts at partitions after their first.", repeats)
	for _, status := range []core.PartitionStatus{core.PartitionPending, core.PartitionLeased, core.PartitionDone, core.PartitionFailed} {
		out.labelled("partitions", "Partitions by their state.", "state", string(status), float64(partitions[status]))
	}
	return loaded
}

func (w *watch) collectFollowing(out output) {
	state := w.journal.Following
	out.counter("rounds_total", "Rounds that stored a position.", state.Rounds)
	out.counter("changes_total", "Changes from the sources' logs that are applied.", state.Changes)
	out.gauge("verified", "1 if a verification has passed, and still holds.", oneIf(report.StillVerified(w.journal)))
	if !state.Phase.Ended() {
		out.gauge("lag_seconds", "The time since the moment up to which every change is applied.", report.Lag(w.journal, time.Now()).Seconds())
	}
	var retained int64
	for _, log := range w.logs {
		if retained += log.Retained; log.Error != "" {
			return // a part of the sum would look like good news
		}
	}
	if w.logs != nil {
		out.gauge("retained_log_bytes", "The log that the sources keep for the run. Absent while one of them doesn't answer.", float64(retained))
	}
}

// output takes the metrics of one scrape.
type output chan<- prometheus.Metric

func (o output) counter(name, help string, value int64) {
	o <- prometheus.MustNewConstMetric(prometheus.NewDesc("ferry_"+name, help, nil, nil), prometheus.CounterValue, float64(value))
}

func (o output) gauge(name, help string, value float64) {
	o <- prometheus.MustNewConstMetric(prometheus.NewDesc("ferry_"+name, help, nil, nil), prometheus.GaugeValue, value)
}

func (o output) labelled(name, help, label, labelValue string, value float64) {
	o <- prometheus.MustNewConstMetric(prometheus.NewDesc("ferry_"+name, help, []string{label}, nil), prometheus.GaugeValue, value, labelValue)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
