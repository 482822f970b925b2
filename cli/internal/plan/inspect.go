package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// inspect reads the targets' records, and sees which have rows.
func (p *planner) inspect(ctx context.Context) {
	var mu sync.Mutex
	p.eachConnection(func(c *connect.Connection) diag.List {
		flows := p.Into(c.Name)
		if len(flows) == 0 || c.Sender != nil || p.options.ReadOnly {
			return nil
		}
		var requests []core.InspectRequest
		for _, flow := range flows {
			for _, to := range flow.Config.To {
				requests = append(requests, core.InspectRequest{Name: to.Name.Value, Count: 1})
			}
		}
		records, seen, err := targets.KeeperOf(c.Sink, p.connections.Store).Inspect(ctx, requests)
		if _, keeps := c.Sink.(core.Keeper); err != nil {
			mu.Lock()
			defer mu.Unlock()
			if !keeps || errors.Is(err, core.ErrNewerFormat) {
				return p.connections.ExplainStore(err)
			}
			p.uninspected.Add(ExplainSink(c, flows, diag.TargetRefused, err)...)
			return nil
		}
		var problems diag.List
		for _, flow := range flows {
			n := len(flow.Addresses)
			flow.noteInspected(records[:n], seen[:n], p.options.Again == nil)
			problems.Add(p.checkAdded(flow)...)
			records, seen = records[n:], seen[n:]
		}
		return problems
	})
	p.syncTogether()
}

// checkAdded refuses a flow that is new to a followed run, and asks to insert into a target with rows. Syncing it would delete them.
func (p *planner) checkAdded(flow *Flow) (problems diag.List) {
	if again := p.options.Again; again == nil || again.Flow(flow.Name) != nil || flow.AskedMode() != core.ModeInsert {
		return nil
	}
	for t, seen := range flow.Seen {
		if name := flow.Config.To[t].Name; seen.Rows > 0 {
			problems.Add(diag.New(diag.TargetRefused, name.At, "`%s` has rows that are not this run's", name.Value).
				WithHelp("empty it; or use `mode: sync` if they may go, or `mode: upsert` to keep them"))
		}
	}
	return problems
}

// noteInspected keeps what was seen of a flow's targets. A sync into empty ones has nothing to compare, and is loaded as an insert.
func (f *Flow) noteInspected(records []targets.Record, seen []targets.Seen, mayLoad bool) {
	f.Records, f.Seen = records, seen
	for i, record := range records {
		f.Planned = append(f.Planned, targets.Planned{Shape: seen[i].Shape, Run: record.Run})
	}
	if mayLoad && f.Mode == core.ModeSync && !slices.ContainsFunc(seen, func(s targets.Seen) bool { return s.ShapeUnknown || s.Rows > 0 }) {
		f.Mode, f.Asked = core.ModeInsert, f.AskedMode()
	}
}

// nameEarlierRuns adds to a sink's refusal of a filled target which run filled it, and how to go on with that. The targets of one
// run share one problem.
func (p *planner) nameEarlierRuns(flows []*Flow, err error) error {
	refusal, refused := errors.AsType[core.Refusal](err)
	if !refused {
		return err
	}
	filled := map[string]targets.Record{}
	for _, flow := range flows {
		for t, record := range flow.Records {
			if record.Run != "" && flow.Mode == core.ModeInsert && flow.Seen[t].Rows > 0 {
				filled[flow.Config.To[t].Name.Value] = record
			}
		}
	}
	var kept core.Refusal
	first, more := map[string]int{}, map[string]int{} // by run
	for _, problem := range refusal {
		if record, ok := filled[problem.Subject]; ok && problem.Column == "" {
			delete(filled, problem.Subject)
			if _, named := first[record.Run]; named {
				more[record.Run]++
				continue
			}
			first[record.Run] = len(kept)
			problem.Help = strings.TrimSuffix(fmt.Sprintf("run %s loaded it: %s\n%s", record.Run, record.WayOn(p.options.Binary), problem.Help), "\n")
		}
		kept = append(kept, problem)
	}
	for run, n := range more {
		kept[first[run]].Message += fmt.Sprintf(", like %d more that the same run loaded", n)
	}
	return kept
}

// checkSnapshots refuses --as-of-start where the run could not read everything in one snapshot of each source.
func (p *planner) checkSnapshots(context.Context) {
	const help = "stop what writes to the source, and leave out --as-of-start"
	refused := map[string]bool{}
	for _, flow := range p.Flows {
		for i, source := range flow.Sources {
			c, at := p.connections.Get(source.Connection), flow.Config.From[i].At
			_, counts := c.Source.(core.SnapshotCounter)
			switch {
			case !p.options.AsOfStart, refused[c.Name]:
			case c.Snapshotter() == nil || !counts:
				refused[c.Name] = true
				p.problems.Add(diag.New(diag.NoSnapshot, at, "--as-of-start needs a snapshot, and `%s` is read without one", c.Name).WithHelp(help))
			case source.WrittenBy != "" || slices.Contains(p.ChangedFor(flow), c.Name):
				p.problems.Add(diag.New(diag.NoSnapshot, at, "--as-of-start needs one snapshot, and flow `%s` reads what the run has yet to write", flow.Name).WithHelp(help))
			}
		}
	}
}
