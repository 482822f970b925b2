package plan

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// strategiesFor lists the strategies that can carry out a mode, best first.
func strategiesFor(mode core.Mode) []core.Strategy {
	switch mode {
	case core.ModeAppend:
		return []core.Strategy{core.TxnWithState, core.DeletePartitionThenInsert, core.ClaimThenSend}
	case core.ModeUpsert:
		return []core.Strategy{core.TxnWithState, core.UpsertByKey}
	case core.ModeReplace:
		return []core.Strategy{core.StagingSwap}
	case core.ModeSync:
		return []core.Strategy{core.CompareThenWrite}
	default:
		return []core.Strategy{core.TxnWithState, core.DeletePartitionThenInsert, core.UpsertByKey, core.ClaimThenSend}
	}
}

func (p *planner) chooseStrategies(context.Context) {
	for _, flow := range p.Flows {
		c := p.connections.Get(flow.Sink)
		caps := c.Sink.Caps()
		if p.options.ReadOnly {
			p.chooseReading(flow, c)
			continue
		}
		suitable := strategiesFor(flow.Mode)
		best := slices.IndexFunc(suitable, func(s core.Strategy) bool { return slices.Contains(caps.Strategies, s) })
		if best < 0 || !slices.Contains(caps.Modes, flow.Mode) || !slices.Contains(caps.Modes, flow.AskedMode()) {
			p.problems.Add(diag.New(diag.NoStrategy, flow.Config.ModeAt, "the %s sink `%s` can't %s safely", c.Manifest.Type, c.Name, flow.AskedMode()).
				WithHelp("its modes are %s", strings.Trim(fmt.Sprint(caps.Modes), "[]")))
			continue
		}
		flow.Strategy, flow.Fallback = suitable[best], p.fallback(c)
		for _, to := range flow.Config.To {
			if declared := slices.Concat(to.Unique, to.Indexes); len(declared) > 0 && !caps.Indexes {
				p.problems.Add(diag.New(diag.TargetRefused, declared[0][0].At, "the %s sink `%s` can't build `unique` or `indexes`", c.Manifest.Type, c.Name).
					WithHelp("leave them out, and make the target beforehand with its indexes"))
			}
		}
		if flow.Strategy == core.ClaimThenSend {
			p.checkSends(flow)
			continue
		}
		if flow.Strategy == core.CompareThenWrite {
			flow.Fallback = "" // it keeps no progress but the rows themselves
		} else if !c.CommitsWithState() && p.options.RequireExactlyOnce {
			p.problems.Add(diag.New(diag.NotExactlyOnce, flow.Config.Sink.At, "flow `%s` would use %s (%s)", flow.Name, flow.Strategy, flow.Fallback).
				WithHelp("keep the state on the sink, with `state: {backend: %s, connection: %s}` under `runtime:`, if it can hold it", c.Manifest.Type, c.Name))
		}
		if _, readable := c.Sink.(core.ReadBacker); !readable && !p.options.NoVerify {
			p.problems.Add(diag.New(diag.CannotVerify, flow.Config.Sink.At, "the %s connector can't read `%s` back, so the run can't be verified", c.Manifest.Type, c.Name).
				WithHelp("pass --no-verify to run without that proof"))
		}
		if caps.SingleWriter && c.CommitsWithState() && flow.Mode != core.ModeSync && len(flow.Mapping.IDMaps()) > 0 {
			p.problems.Add(diag.New(diag.NoStrategy, flow.Config.Sink.At, "`id_for` can't store its map in `%s` while a partition holds that connection's only write lock", c.Name).
				WithHelp("keep the state elsewhere, such as with `state: {backend: file}`"))
		}
	}
}

// chooseReading picks a mode for planning a comparison, which only reads. A sink may not know of comparisons,
// so it is the mode in which the sink is least likely to refuse a target that has rows.
func (p *planner) chooseReading(flow *Flow, c *connect.Connection) {
	if _, readable := c.Sink.(core.ReadBacker); !readable || c.Sender != nil {
		p.problems.Add(diag.New(diag.CannotVerify, flow.Config.Sink.At, "the %s connector can't read `%s` back, so it can't be compared", c.Manifest.Type, c.Name).
			WithHelp("pick the other flows with --flow"))
		return
	}
	caps := c.Sink.Caps()
	for _, mode := range []core.Mode{core.ModeInsert, core.ModeReplace, core.ModeUpsert, core.ModeSync, core.ModeAppend} {
		if i := slices.IndexFunc(strategiesFor(mode), func(s core.Strategy) bool { return slices.Contains(caps.Strategies, s) }); i >= 0 && slices.Contains(caps.Modes, mode) {
			flow.Mode, flow.Strategy = mode, strategiesFor(mode)[i]
		}
	}
}

// checkSends refuses what a flow into an API can't promise.
func (p *planner) checkSends(flow *Flow) {
	if p.options.RequireExactlyOnce {
		p.problems.Add(diag.New(diag.NotExactlyOnce, flow.Config.Sink.At, "flow `%s` would use %s (%s)", flow.Name, flow.Strategy, flow.Fallback).
			WithHelp("leave out --require-exactly-once: no row is applied twice, but a send may end as unknown"))
	}
	for i, source := range flow.Sources {
		if source.WrittenBy != "" {
			p.problems.Add(diag.New(diag.NoStrategy, flow.Config.From[i].At, "the requests of flow `%s` can't be previewed, since it reads what flow `%s` has yet to write", flow.Name, source.WrittenBy).
				WithHelp("run that flow first, and then preview and run this one, each with --flow"))
		}
	}
}

// fallback says why a sink can't commit rows and progress together, if it can't.
func (p *planner) fallback(c *connect.Connection) string {
	switch holder := p.cfg.Runtime.State.Connection.Value; {
	case c.CommitsWithState():
		return ""
	case c.Sender != nil:
		return "an API has no transactions"
	case holder == "":
		return fmt.Sprintf("state store is a file, not on %q", c.Name)
	case holder != c.Name:
		return fmt.Sprintf("state store is on %q, not %q", holder, c.Name)
	default:
		return fmt.Sprintf("the %s sink can't commit with the state", c.Manifest.Type)
	}
}

func (p *planner) planTargets(ctx context.Context) {
	p.eachConnection(func(c *connect.Connection) diag.List {
		flows := p.Into(c.Name)
		var specs []core.TargetSpec
		for _, flow := range flows {
			for t, spec := range flow.Mapping.Targets() {
				spec.Strategy, spec.LeaveBehind = flow.Strategy, p.LeaveBehind
				spec.Mode, spec.ReadOnly, spec.RowSecurity = flow.Mode, p.options.ReadOnly, len(p.rowSecurityOf(flow)) > 0
				spec.Followed, spec.References = p.Follow, p.declaredReferences(flow, t)
				if flow.Records != nil {
					spec.Inherited = flow.Records[t].OwedOn(flow.Seen[t].Shape)
				}
				spec.Carried = p.carries(c.Name, spec.Name)
				specs = append(specs, spec)
			}
		}
		if len(specs) == 0 {
			return nil
		}
		merged, places, problems := p.mergeSpecs(specs)
		if problems != nil {
			return problems
		}
		targets, err := c.Sink.Plan(ctx, merged)
		if err != nil {
			return ExplainSink(c, flows, diag.TargetRefused, p.nameEarlierRuns(flows, err))
		}
		targets = planOfEachSpec(targets, specs, places)
		var warnings diag.List
		for _, flow := range flows {
			flow.Targets, targets = targets[:len(flow.Addresses)], targets[len(flow.Addresses):]
			for _, target := range flow.Targets {
				for _, warning := range target.Warnings {
					warnings.Add(diagnoseTargetWarning(flow, target.Spec.Name, warning)...)
				}
				warnings.Add(checkLabels(flow, target)...)
			}
		}
		return warnings
	})
	if !p.problems.HasErrors() {
		p.problems.Add(p.uninspected...)
	}
	p.adviseSync()
}

// IsAbsent reports whether a target does not exist. A sink has no call for that, so it is asked to plan a small target of the same name.
func IsAbsent(ctx context.Context, sink core.Sink, like core.TargetSpec) (bool, error) {
	plans, err := sink.Plan(ctx, []core.TargetSpec{{
		Name: like.Name, Flow: like.Flow, Mode: like.Mode, Strategy: like.Strategy,
		Columns: []core.ColumnSpec{{Name: "id", Type: core.Type{Kind: core.KindText}}}, Key: []string{"id"},
	}})
	return err == nil && !plans[0].Exists, err
}

// ExplainSink shows each problem of a sink's refusal at the target or column that it is about.
func ExplainSink(c *connect.Connection, flows []*Flow, code diag.Code, err error) diag.List {
	return explain(c, err, code, func(problem core.Problem) diag.Position { return targetPlace(flows, problem) })
}

// Place is where a flow's config has a column, or else its target, or else the flow.
func Place(flow *Flow, target, column string) diag.Position {
	if at := targetPlace([]*Flow{flow}, core.Problem{Subject: target, Column: column}); at.File != "" {
		return at
	}
	return flow.Config.Name.At
}

func targetPlace(flows []*Flow, problem core.Problem) diag.Position {
	for _, flow := range flows {
		for _, target := range flow.Config.To {
			if target.Name.Value != problem.Subject {
				continue
			}
			for _, column := range target.Columns {
				if column.Star == nil && column.Name.Value == problem.Column {
					return column.Name.At
				}
			}
			return target.Name.At
		}
	}
	return diag.Position{}
}

func (p *planner) bind(context.Context) {
	for _, flow := range p.Flows {
		p.problems.Add(flow.bind(p.connections)...)
		flow.noteMasks()
	}
}

func (f *Flow) bind(connections *connect.Set) (problems diag.List) {
	sources := map[string]core.Source{}
	for _, source := range f.Sources {
		sources[source.Connection] = connections.Get(source.Connection).Source
	}
	f.Program, problems = f.Mapping.Bind(f.Targets, sources)
	return problems
}

// checkCaps refuses a cap under which some partition could never start.
func (p *planner) checkCaps(context.Context) {
	for _, c := range p.connections.All {
		most := 0
		for _, flow := range p.Flows {
			most = max(most, flow.Holds()[c.Name])
			if slices.ContainsFunc(flow.Sources, func(s Source) bool { return s.Connection == c.Name }) {
				most = max(most, 1)
			}
		}
		if least := most + c.Reserved(); c.Max < least {
			p.problems.Add(diag.New(diag.CapTooLow, c.CapAt, "`%s` needs at least %d connections, and is capped at %d", c.Name, least, c.Max).
				WithHelp("a partition holds %d at once, and the state store, a snapshot and `id_for` keep %d more there", most, c.Reserved()))
		}
	}
}
