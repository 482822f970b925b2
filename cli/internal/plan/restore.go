package plan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

const startAnew = "point the config at what the run began with, or start a new run"

// Restore makes a stored plan ready to carry on with, or says why it must not be. It checks the
// endpoints, but leaves it to the caller whether a changed config may be used at all.
func (p *Plan) Restore(ctx context.Context, cfg *config.Config, connections *connect.Set, options Options) diag.List {
	r := &restorer{planner{Plan: p, cfg: cfg, connections: connections, options: options}, cfg.Hash() != p.ConfigHash}
	_, problems := r.runSteps(ctx, r.matchFlows, r.matchPolicies, r.matchAddresses, r.matchEntities, r.rebind, r.matchFilters, r.chooseStrategies, r.findIDMaps, r.checkCaps)
	was := p.Connections
	p.ConfigHash, p.Connections = cfg.Hash(), describe(connections)
	for i, c := range p.Connections {
		if at := slices.IndexFunc(was, func(stored Connection) bool { return stored.Name == c.Name }); at >= 0 {
			p.Connections[i].Server = was[at].Server
		}
	}
	return problems
}

// MatchEndpoints gives a stored plan's flows their places in a config, and refuses one that leads to other sources or targets.
// Flows that the config has gained are no matter.
func (p *Plan) MatchEndpoints(ctx context.Context, cfg *config.Config, connections *connect.Set) diag.List {
	partial := *p
	partial.Partial = true
	r := &restorer{planner: planner{Plan: &partial, cfg: cfg, connections: connections}}
	_, problems := r.runSteps(ctx, r.matchFlows, r.matchAddresses)
	return problems
}

// ForgetMarks leaves verification no cheap proof, so that it compares with the sources in full.
func (p *Plan) ForgetMarks() {
	for _, flow := range p.Flows {
		for i := range flow.Sources {
			flow.Sources[i].Mark = nil
		}
	}
}

type restorer struct {
	planner
	changed bool
}

func (r *restorer) matchFlows(context.Context) {
	for _, stored := range r.Connections {
		switch c := r.connections.Get(stored.Name); {
		case c == nil:
		case c.Manifest.Type != stored.Type:
			r.problems.Add(diag.New(diag.EndpointChanged, c.At, "`%s` was a %s connection when the run began", c.Name, stored.Type).WithHelp(startAnew))
		case c.Manifest.Version != stored.Version:
			r.problems.Add(diag.New(diag.ConnectorChanged, c.At, "the %s connector is version %s, and the run has used %s", stored.Type, c.Manifest.Version, stored.Version))
		}
	}
	for _, current := range r.cfg.Flows {
		if flow := r.Flow(current.Name.Value); flow != nil {
			flow.Config = current
		} else if !r.Partial {
			r.problems.Add(diag.New(diag.ConfigChanged, current.Name.At, "flow `%s` is not part of the run", current.Name.Value).
				WithHelp("finish the run without it, then run it with --flow"))
		}
	}
	for _, flow := range r.Flows {
		switch current := flow.Config; {
		case current == nil:
			r.problems.Add(diag.New(diag.ConfigChanged, diag.Position{}, "the run's flow `%s` is no longer in the config", flow.Name))
		case current.Mode != flow.AskedMode(), current.Sink.Value != flow.Sink,
			!slices.EqualFunc(current.From, flow.Sources, func(from config.From, s Source) bool {
				return from.Connection == s.Connection && from.Entity == s.Entity.Name
			}),
			!slices.EqualFunc(current.To, flow.Targets, func(to *config.Target, t core.TargetPlan) bool { return to.Name.Value == t.Spec.Name }):
			r.problems.Add(diag.New(diag.ConfigChanged, current.Name.At, "flow `%s` has other sources, targets or another mode than the run began with", flow.Name).WithHelp(startAnew))
		}
	}
}

func (r *restorer) matchAddresses(ctx context.Context) {
	fresh := planner{Plan: &Plan{}, connections: r.connections}
	for _, flow := range r.Flows {
		fresh.Flows = append(fresh.Flows, &Flow{Sink: flow.Sink, Config: flow.Config})
	}
	if fresh.locate(ctx); fresh.problems.HasErrors() {
		r.problems.Add(fresh.problems...)
		return
	}
	moved := map[string]bool{} // one message for each connection
	compare := func(connection, name string, at diag.Position, was, now string) {
		if was != now && !moved[connection] {
			moved[connection] = true
			r.problems.Add(diag.New(diag.EndpointChanged, at, "`%s` in `%s` is now %s, but the run began with %s", name, connection, now, was).WithHelp(startAnew))
		}
	}
	for f, flow := range r.Flows {
		for i, from := range flow.Config.From {
			compare(from.Connection, from.Entity, from.At, flow.Sources[i].Address, fresh.Flows[f].Sources[i].Address)
		}
		for i, to := range flow.Config.To {
			compare(flow.Sink, to.Name.Value, to.Name.At, flow.Addresses[i], fresh.Flows[f].Addresses[i])
		}
	}
}

// matchEntities checks that each source is the one that was discovered, with the same columns.
func (r *restorer) matchEntities(ctx context.Context) {
	r.eachConnection(func(c *connect.Connection) diag.List {
		var requests []core.EntityRequest
		var stored []*core.Entity
		var places []diag.Position
		for _, flow := range r.Flows {
			for i, need := range shape.Needs(flow.Config) {
				if source := &flow.Sources[i]; source.Connection == c.Name && source.WrittenBy == "" {
					if source.Entity.Live && source.Entity.Schemaless { // a round syncs a collection that was dropped or replaced
						continue
					}
					// Inferring again would be slow, and must not change the mapping.
					need.IdentityOnly = source.Entity.Schemaless
					requests, stored, places = append(requests, need), append(stored, &source.Entity), append(places, flow.Config.From[i].At)
				}
			}
		}
		var entities []core.Entity
		var err error
		if len(requests) > 0 {
			entities, err = c.Source.Discover(ctx, requests)
		}
		if err != nil {
			return explain(c, err, diag.EndpointChanged, func(core.Problem) diag.Position { return c.At })
		}
		var problems diag.List
		for i, now := range entities {
			if change := entityChange(*stored[i], now, requests[i]); change != "" {
				problems.Add(diag.New(diag.EndpointChanged, places[i], "since the run began, `%s` %s", now.Name, change).WithHelp("start a new run"))
			}
		}
		if r.changed && problems == nil {
			return r.discoverNewFields(ctx, c)
		}
		return problems
	})
}

func entityChange(was, now core.Entity, need core.EntityRequest) string {
	if was.Identity != now.Identity {
		return "has been dropped and made again"
	}
	if was.Schemaless {
		return ""
	}
	read := func(entity core.Entity) (fields []string) {
		for _, field := range entity.Fields {
			if need.All || slices.Contains(need.Fields, field.Name) || slices.Contains(was.Key, field.Name) {
				fields = append(fields, "`"+field.Name+"` "+TypeName(field.Type, field.Native))
			}
		}
		return fields
	}
	if before, after := read(was), read(now); !slices.Equal(before, after) {
		return "has changed its columns: " + cmp.Or(strings.Join(slices.Concat(onlyIn(before, after, "it had"), onlyIn(after, before, "it now has")), ", and "), "their order differs")
	}
	return ""
}

// onlyIn names the columns that others lacks, if there are any.
func onlyIn(columns, others []string, verb string) []string {
	only := slices.DeleteFunc(slices.Clone(columns), func(column string) bool { return slices.Contains(others, column) })
	if len(only) == 0 {
		return nil
	}
	return []string{verb + " " + strings.Join(only, ", ")}
}

// discoverNewFields adds the fields that a changed config has begun to read from documents.
func (r *restorer) discoverNewFields(ctx context.Context, c *connect.Connection) diag.List {
	known := map[*Source]core.Entity{}
	for _, flow := range r.Flows {
		for i, need := range shape.Needs(flow.Config) {
			source := &flow.Sources[i]
			if source.Connection == c.Name && source.Entity.Schemaless && slices.ContainsFunc(need.Fields, func(name string) bool { return !hasField(source.Entity, name) }) {
				known[source] = source.Entity
			}
		}
	}
	problems := discoverIn(ctx, c, r.Flows, nil, r.Follow, func(s *Source) bool { _, picked := known[s]; return picked })
	for source, entity := range known {
		for _, field := range source.Entity.Fields {
			if !hasField(entity, field.Name) && !field.Rest {
				entity.Fields = append(entity.Fields, field)
			}
		}
		source.Entity = entity
	}
	return problems
}

func hasField(entity core.Entity, name string) bool {
	return slices.ContainsFunc(entity.Fields, func(field core.Field) bool { return field.Name == name })
}

func (r *restorer) rebind(context.Context) {
	for _, flow := range r.Flows {
		for _, problem := range flow.rebind(r.cfg, r.connections) {
			if problem.Severity == diag.Error { // its warnings were shown when the run began
				r.problems.Add(problem)
			}
		}
		if flow.Mapping != nil {
			flow.noteMasks()
		}
	}
	if r.changed && !r.problems.HasErrors() {
		r.Unread = r.unread(r.cfg)
	}
}

// FedBy names a flow that writes something which this one reads, or is "" if there is none.
func (f *Flow) FedBy() string {
	for _, source := range f.Sources {
		if source.WrittenBy != "" {
			return source.WrittenBy
		}
	}
	return ""
}

// Rediscover replaces what was expected of the entities that other flows write with what they
// have become. It is called once those flows are finished.
func (f *Flow) Rediscover(ctx context.Context, cfg *config.Config, connections *connect.Set) error {
	if f.FedBy() == "" {
		return nil
	}
	written := func(s *Source) bool { return s.WrittenBy != "" }
	var problems diag.List
	for _, c := range connections.All {
		problems.Add(discoverIn(ctx, c, []*Flow{f}, nil, false, written)...)
	}
	if !problems.HasErrors() {
		problems = f.rebind(cfg, connections)
	}
	switch {
	case problems.Has(diag.Unreachable):
		return core.Classify(core.Transient, problems)
	case problems.HasErrors():
		return problems
	default:
		return nil
	}
}

// rebind compiles a flow afresh and fits it to the targets as they were planned.
func (f *Flow) rebind(cfg *config.Config, connections *connect.Set) (problems diag.List) {
	if f.Mapping, problems = shape.Compile(f.Config, f.Entities(), cfg.Params); problems.HasErrors() {
		return problems
	}
	for i, spec := range f.Mapping.Targets() {
		target := &f.Targets[i]
		if change := specChange(target, spec); change != "" {
			return diag.List{diag.New(diag.ConfigChanged, f.Config.To[i].Name.At, "`%s` can't carry on: %s", spec.Name, change).WithHelp("start a new run")}
		}
		for c, column := range spec.Columns {
			if target.Whole || target.Columns[c].Native == nil || column.Native != nil && column.Native.Name == target.Spec.Columns[c].Native.Name {
				continue
			}
			// The column was copied untouched, and is now computed.
			target.Columns[c].Type, target.Columns[c].Native, f.DigestFormChanged = target.Spec.Columns[c].Type, nil, true
		}
	}
	return f.bind(connections)
}

func specChange(target *core.TargetPlan, now core.TargetSpec) string {
	switch was := target.Spec; {
	case !slices.EqualFunc(was.Columns, now.Columns, func(a, b core.ColumnSpec) bool { return a.Name == b.Name }):
		return "its columns are not those that the run began with"
	case !slices.Equal(was.Key, now.Key), was.Parent != now.Parent, !slices.Equal(was.ParentKey, now.ParentKey):
		return "its key or parent is not the one that the run began with"
	case was.KeyUnique && !now.KeyUnique:
		return "its key was known to be unique, and no longer is"
	case target.Whole && !now.Whole:
		return "it was a copy of whole records, and no longer is"
	default:
		return ""
	}
}

// TypeName names a type in its system's own terms if it has them.
func TypeName(t core.Type, native *core.Native) string {
	if native != nil {
		return native.Name
	}
	return t.String()
}
