package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Log is what a run follows in one connection.
type Log struct {
	core.Log
	Connection string
	// Uses has, for each entry, the flow and the place among its sources that it is for.
	Uses []LogUse
}

// LogUse is one of a flow's sources.
type LogUse struct {
	Flow   *Flow
	Source int
}

// Logs returns a log for each connection that has a source which the run itself doesn't write.
func (p *Plan) Logs(run string) (logs []Log) {
	for _, c := range p.Connections {
		log := Log{Log: core.Log{Run: run, Targets: p.writtenIn(c.Name)}, Connection: c.Name}
		for _, carry := range p.Carries {
			if carry.From == c.Name {
				log.WholeSchema, log.Carried = true, append(log.Carried, carry.Entities...)
			}
		}
		for _, flow := range p.Flows {
			for i, source := range flow.Sources {
				if source.Connection == c.Name && source.WrittenBy == "" {
					log.Entries = append(log.Entries, core.LogEntry{Entity: source.Entity, Selections: flow.logSelections(i)})
					log.Uses = append(log.Uses, LogUse{flow, i})
				}
			}
		}
		if log.Uses != nil {
			logs = append(logs, log)
		}
	}
	return logs
}

// SourceLogs returns the logs of the connections that the application leaves at a cutover.
func (p *Plan) SourceLogs(run string) []Log {
	return slices.DeleteFunc(p.Logs(run), func(log Log) bool { return p.OnlyTarget(log.Connection) })
}

// writtenIn returns the addresses of the targets in a connection's database. An equal address is no proof of that, since a clone of
// the server has the same ones.
func (p *Plan) writtenIn(connection string) (addresses []string) {
	sinks := map[string]bool{connection: true}
	for _, flow := range p.Flows {
		for _, source := range flow.Sources {
			for _, name := range append([]string{source.WrittenBy}, source.ChangedBy...) {
				if name != "" && source.Connection == connection {
					sinks[p.Flow(name).Sink] = true
				}
			}
		}
	}
	for _, flow := range p.Flows {
		if sinks[flow.Sink] {
			addresses = append(addresses, flow.Addresses...)
		}
	}
	return addresses
}

// InTarget reports whether the application may write to a flow's source once it has moved to the targets.
func (p *Plan) InTarget(source Source) bool {
	return source.WrittenBy != "" || len(source.ChangedBy) > 0 || p.OnlyTarget(source.Connection)
}

// OnlyTarget reports whether the run moves data into a connection, and none out of it.
func (p *Plan) OnlyTarget(connection string) bool {
	return len(p.Into(connection)) > 0 && !slices.ContainsFunc(p.Flows, func(flow *Flow) bool {
		return flow.Sources[0].Connection == connection && !flow.Sources[0].onlyWritten()
	})
}

// onlyWritten reports whether the run writes a source, or every table behind it.
func (s Source) onlyWritten() bool {
	return s.WrittenBy != "" || len(s.ChangedBy) > 0 && len(s.ChangedBy) == len(s.Entity.Overlaps)
}

// PartlyWritten reports whether the run writes some of the tables behind a source, such as a view, but not all.
func (s Source) PartlyWritten() bool { return len(s.ChangedBy) > 0 && !s.onlyWritten() }

func (f *Flow) logSelections(source int) []core.Selection {
	switch entity := f.Sources[source].Entity; {
	case f.Program == nil, f.Coverage.Level == core.NotLogged:
		return nil
	case source > 0:
		return TypedKey(entity)
	case len(entity.Key) == 0:
		return f.Program.Selections()
	default:
		return f.KeySelections()
	}
}

// TypedKey selects an entity's key in the form that a lookup takes.
func TypedKey(entity core.Entity) (selections []core.Selection) {
	for _, name := range entity.Key {
		for _, field := range entity.Fields {
			if field.Name == name && !field.Rest {
				selections = append(selections, core.Selection{Path: []string{name}, Type: field.Type, Native: field.Native})
			}
		}
	}
	return selections
}

// KeySelections selects the main source's key twice: in the form that a lookup takes, and then in the one that a copy keeps.
func (f *Flow) KeySelections() []core.Selection {
	return slices.Concat(TypedKey(f.MainSource().Entity), f.Program.KeySelections())
}

// HoldsOthers reports whether a target keeps rows that were there before the run.
func (f *Flow) HoldsOthers() bool {
	return f.MayHoldOthers() && slices.ContainsFunc(f.Targets, func(target core.TargetPlan) bool { return target.HadRows })
}

// LoadedByRound reports whether, in a followed run, the flow's targets are filled by the first round and not a partition at a time.
// Only a comparison can tell which of their rows are to change, or are ours.
func (f *Flow) LoadedByRound() bool { return f.Mode == core.ModeSync || f.HoldsOthers() }

// SyncedAtCutover reports whether rounds may miss some of the flow's changes.
func (f *Flow) SyncedAtCutover() bool {
	return f.Coverage.Level == core.NotLogged || f.Coverage.Level == core.ByInserts
}

// planFollowing checks that the run can be followed, and finds how far each flow is.
func (p *planner) planFollowing(ctx context.Context) {
	if !p.Follow {
		return
	}
	for _, flow := range p.Flows {
		if p.checkFollowable(flow); flow.Tie != "" {
			flow.Coverage = core.Coverage{Level: core.NotLogged, Reason: "`references`, `on_orphan`, `dedupe` or a shared target ties its rows to other records"}
		}
	}
	for _, log := range p.Logs("") {
		if c := p.connections.Get(log.Connection); !p.problems.HasErrors() {
			p.planLog(ctx, c, log)
		}
	}
	for _, flow := range p.Flows {
		if p.problems.HasErrors() {
			return
		}
		if flow.Coverage.Level == "" || flow.FedBy() != "" || len(p.ChangedFor(flow)) > 0 {
			flow.Coverage = core.Coverage{Level: core.NotLogged, Reason: "it reads what another flow writes"}
		}
		switch at, level := flow.Config.Name.At, flow.Coverage.Level; {
		case level != core.ByKey && flow.HoldsOthers():
			p.problems.Add(diag.New(diag.CannotFollow, at, "flow `%s` upserts into a target that has rows, and can't be followed by key, so its own rows could not be told from the others", flow.Name).
				WithHelp("use `mode: sync`, if the other rows may go"))
		case flow.SyncedAtCutover():
			p.problems.Add(diag.New(diag.NotFollowed, at, "flow `%s` is synced at cutover, while writes are stopped: %s", flow.Name, flow.Coverage.Reason))
		}
	}
}

func (p *planner) checkFollowable(flow *Flow) {
	refuse := func(at diag.Position, help, format string, args ...any) {
		p.problems.Add(diag.New(diag.CannotFollow, at, format, args...).WithHelp("%s", help))
	}
	const alone = "run that flow by itself, with --flow"
	sink := p.connections.Get(flow.Sink)
	if _, ok := sink.Sink.(core.Receiver); !ok {
		refuse(flow.Config.Sink.At, alone, "the %s connector can't keep `%s` current", sink.Manifest.Type, sink.Name)
	} else if flow.Mode == core.ModeAppend {
		refuse(flow.Config.ModeAt, "use `mode: upsert` or `mode: sync`", "flow `%s` appends, and can't be followed: a change must replace or delete a record's rows", flow.Name)
	}
	for i, source := range flow.Sources {
		c := p.connections.Get(source.Connection)
		if _, ok := c.Source.(core.Follower); !ok && source.WrittenBy == "" {
			refuse(flow.Config.From[i].At, alone, "the %s connector can't follow changes to `%s`", c.Manifest.Type, source.Entity.Name)
		}
	}
	if _, ok := p.connections.Store.(core.BookStore); !ok && flow == p.Flows[0] {
		refuse(diag.Position{}, "use a file or PostgreSQL", "this state store can't keep a position")
	}
}

func (p *planner) planLog(ctx context.Context, c *connect.Connection, log Log) {
	place := func(problem core.Problem) diag.Position {
		for _, use := range log.Uses {
			if use.Flow.Sources[use.Source].Entity.Name == problem.Subject {
				return use.Flow.Config.From[use.Source].At
			}
		}
		return c.At
	}
	coverages, err := c.Source.(core.Follower).PlanLog(ctx, log.Log)
	if err != nil {
		p.problems.Add(explain(c, err, diag.CannotFollow, place)...)
		return
	}
	warned := map[string]bool{}
	for i, coverage := range coverages {
		for _, warning := range coverage.Warnings {
			if !warned[warning.Message] {
				warned[warning.Message] = true
				p.problems.Add(Diagnose(diag.NotFollowed, place(warning), warning))
			}
		}
		flow := log.Uses[i].Flow
		// Of a flow's sources, the least covered counts.
		if coverage = p.usable(log.Uses[i], coverage); flow.Coverage.Level == "" || coverage.Level != core.ByKey && flow.Coverage.Level != core.NotLogged {
			flow.Coverage = core.Coverage{Level: coverage.Level, Reason: coverage.Reason}
		}
	}
}

// LogRefused reports whether a source would no longer follow its entities as they were planned. It watches more
// than their fields show, such as an enum's labels and the columns that no flow reads.
func (p *Plan) LogRefused(ctx context.Context, connections *connect.Set, run string) bool {
	return slices.ContainsFunc(p.Logs(run), func(log Log) bool {
		_, err := connections.Get(log.Connection).Source.(core.Follower).PlanLog(ctx, log.Log)
		_, refused := errors.AsType[core.Refusal](err)
		return refused
	})
}

// usable reduces a log's coverage of one source to what the flow can use. A change by key, say, is no use without a lookup by that key.
func (p *planner) usable(use LogUse, coverage core.Coverage) core.Coverage {
	flow, source := use.Flow, use.Flow.Sources[use.Source]
	none := func(reason string) core.Coverage {
		return core.Coverage{Level: core.NotLogged, Reason: fmt.Sprintf("`%s` %s", source.Entity.Name, reason)}
	}
	switch {
	case coverage.Level == core.NotLogged:
		return coverage
	case use.Source == 0 && flow.Program.ReadsFiles():
		return none("refers to files, whose changes are not followed")
	case coverage.Level == core.ByKey && !CanLookUp(p.connections, source):
		return none("can't be looked up by its key")
	case coverage.Level == core.ByKey:
		return coverage
	case len(flow.Sources) > 1:
		return none("has no key, and the flow has joins")
	case !p.connections.Get(flow.Sink).Atomic():
		return none("has no key, and the sink has no transactions")
	case slices.ContainsFunc(flow.Targets, func(target core.TargetPlan) bool { return len(target.Key) > 0 }):
		return none("has no key, and a target has one")
	default:
		return coverage
	}
}

// CanLookUp reports whether an entity's records can be read by their key.
func CanLookUp(connections *connect.Set, source Source) bool {
	lookup, ok := connections.Get(source.Connection).Source.(core.KeyLookup)
	entity := source.Entity
	return ok && entity.KeyUnique && len(entity.Key) > 0 && len(TypedKey(entity)) == len(entity.Key) && lookup.CanLookup(entity, entity.Key)
}

// SourcesNow discovers again the entities that targets are copied from, for their sequences. It gives them by sink and target.
func (p *Plan) SourcesNow(ctx context.Context, connections *connect.Set) (map[string]map[string]core.Entity, error) {
	now := map[string]map[string]core.Entity{}
	for _, c := range connections.All {
		var flows []*Flow
		var requests []core.EntityRequest
		for _, flow := range p.Flows {
			// Documents have no sequences, and inferring their types again would take long. A carry sets its own.
			carried := !slices.ContainsFunc(flow.Targets, func(target core.TargetPlan) bool { return !target.Spec.Carried })
			if mainSource := flow.MainSource(); mainSource.Connection == c.Name && !mainSource.Entity.Schemaless && !carried {
				flows, requests = append(flows, flow), append(requests, shape.Needs(flow.Config)[0])
			}
		}
		if len(flows) == 0 {
			continue
		}
		entities, err := c.Source.Discover(ctx, requests)
		if err != nil {
			return nil, err
		}
		for i, flow := range flows {
			for _, spec := range flow.Mapping.Targets() {
				if now[flow.Sink] == nil {
					now[flow.Sink] = map[string]core.Entity{}
				}
				if spec.Source != nil {
					now[flow.Sink][spec.Name] = entities[i]
				}
			}
		}
	}
	return now, nil
}
