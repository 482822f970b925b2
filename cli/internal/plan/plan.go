// Package plan decides, without writing anything, what a run will do: what it reads, the targets
// that it writes and how, and in what order. The JSON form of a [Plan] is stored with the run.
//
// [New] makes a plan in steps, and stops after the first step that finds an error. The steps:
//
//   - find and describe the sources, and type-check the flows: sources.go, pushdown.go
//   - ask each sink how it would load its targets: inspect.go, targets.go, shared.go, carry.go
//   - refuse to lose a constraint or leak a masked value: rules.go, leaks.go, leave.go
//   - check `references`, `on_orphan` and `dedupe`, and tie the flows that they join: links.go, ties.go, amongothers.go
//   - order the flows: readers.go, order.go
//   - plan `--follow` and `id_for`: follow.go, ids.go
//
// [Plan.Restore] checks a stored plan against the config and the databases as they are now, for a resume.
package plan

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// Plan is all that a run will do.
type Plan struct {
	Name        string       `json:"name"`
	ConfigHash  string       `json:"config_hash"`
	Connections []Connection `json:"connections"`
	// Flows are in an order in which they could run one at a time.
	Flows []*Flow `json:"flows"`
	// Warnings are all that were shown when the run was planned.
	Warnings diag.List `json:"warnings,omitempty"`
	Unread   []Unread  `json:"unread,omitempty"`
	// Follow means that the run follows its sources until a cutover.
	Follow bool `json:"follow,omitempty"`
	// Partial means that --flow left some of the config's flows out.
	Partial bool `json:"partial,omitempty"`
	// IDMaps has the id_for maps that the flows use, by name. They are looked up afresh for each process.
	IDMaps map[string]*IDMap `json:"-"`
	// Carries are the schemas that the run brings along.
	Carries []*Carry `json:"carries,omitempty"`
	// LeaveBehind has the entries of the config and of the command line.
	LeaveBehind core.LeaveBehind `json:"leave_behind,omitempty"`
}

// Connection is what a run keeps of a connection. Its options are never stored.
type Connection struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	Version string `json:"version"`
	// Description says where it leads, with no secrets.
	Description string `json:"description,omitempty"`
	// Server is what [core.ServerProbe] says, if the connector has it.
	Server string `json:"server,omitempty"`
}

// Flow is one flow's part of a plan.
type Flow struct {
	Name string `json:"name"`
	// Sources has the main source first, then the joined entities.
	Sources []Source `json:"sources"`
	Sink    string   `json:"sink"`
	// Mode is how the targets are loaded. Asked is set if the config asks for another mode: a sync into empty targets is loaded as an insert.
	Mode     core.Mode     `json:"mode"`
	Asked    core.Mode     `json:"asked,omitempty"`
	Strategy core.Strategy `json:"strategy"`
	// Fallback tells people why rows and progress don't commit together, if they don't.
	Fallback string            `json:"fallback,omitempty"`
	Targets  []core.TargetPlan `json:"targets"`
	// FirstTargets are the targets as the run first planned them, if it has been planned again.
	FirstTargets []core.TargetPlan `json:"first_targets,omitempty"`
	// Addresses says where each target is.
	Addresses []string `json:"addresses"`
	// Planned has each target's shape and last run when the plan was made. A plan of format 1 lacks it.
	Planned []targets.Planned `json:"planned,omitempty"`
	// After names the flows that must be finished before this one starts.
	After []string `json:"after,omitempty"`
	// Group is shared by the replacing flows that are published together, or the synced ones that are changed together.
	Group string `json:"group,omitempty"`
	// LostRules is set only in a new plan. A stored one has them in its targets' notes.
	LostRules []LostRule `json:"-"`
	// Policies lists the flow's `references`, `on_orphan` and `dedupe`, and Links says what the first two refer to.
	Policies []string `json:"policies,omitempty"`
	Links    []Link   `json:"links,omitempty"`
	// Uniques has the unique indexes whose clashes are settled before the load. Only a tied flow has any.
	Uniques []Unique `json:"uniques,omitempty"`
	// Shared means that another flow writes one of its targets too.
	Shared bool `json:"shared,omitempty"`
	// Tie names the set of flows that are settled together, since their rows depend on each other's
	// through such policies or a shared target. It is empty for a flow that is in no such set.
	Tie string `json:"tie,omitempty"`
	// Masks means that the flow may change or drop a field. Copied then names the main source's fields that it copies unchanged.
	Masks  bool     `json:"masks,omitempty"`
	Copied []string `json:"-"`
	// Coverage, in a followed run, says how far the flow is kept current by rounds. What they don't cover is synced at cutover.
	Coverage core.Coverage `json:"coverage,omitzero"`
	// DigestFormChanged means that an accepted change of the config made a copied column a computed one.
	// The digests of earlier partitions then can't be compared with later ones.
	DigestFormChanged bool `json:"rehashed,omitempty"`

	Config  *config.Flow   `json:"-"`
	Mapping *shape.Mapping `json:"-"`
	Program *shape.Program `json:"-"`
	// Records and Seen are what the sink said of each target, in a plan that was just made.
	Records []targets.Record `json:"-"`
	Seen    []targets.Seen   `json:"-"`
}

// Source is an entity that a flow reads.
type Source struct {
	Connection string      `json:"connection"`
	Address    string      `json:"address"`
	Entity     core.Entity `json:"entity"`
	// Unfiltered estimates the entity's records before the source applied its Filters.
	Unfiltered int64 `json:"unfiltered,omitempty"`
	// WrittenBy names the flow that fills the entity, if one does. Until [Flow.Rediscover],
	// Entity is then only what that flow is expected to leave.
	WrittenBy string `json:"written_by,omitempty"`
	// ChangedBy names the flows that write what the entity is a view or a partition of.
	ChangedBy []string `json:"changed_by,omitempty"`
	// Mark is what a [core.Prover] noted before the run read anything, and Count the records of a joined entity then.
	Mark  json.RawMessage `json:"mark,omitempty"`
	Count int64           `json:"count,omitempty"`
}

// Options are the choices that come from the command line.
type Options struct {
	// Flows picks flows by name. None means all.
	Flows              []string
	RequireExactlyOnce bool
	NoVerify           bool
	// AsOfStart verifies against the run's snapshot, so every source must have one.
	AsOfStart bool
	// Follow plans a run that follows its sources. Again, if set, is that run's earlier plan, whose targets are now synced.
	Follow bool
	// Again is set to plan a followed run anew. It is the run's earlier plan, whose targets are now synced.
	Again *Plan
	// ReadOnly plans a comparison, which only reads the targets.
	ReadOnly bool
	// Binary is the command's name, for advice.
	Binary string
	// LeaveBehind adds to the config's entries.
	LeaveBehind []string
	// Known has entities that were just discovered whole, by connection and name, and need not be again.
	Known map[string]map[string]core.Entity
}

// planner carries a plan through its steps. Each step reports all that it finds.
type planner struct {
	*Plan
	cfg         *config.Config
	connections *connect.Set
	options     Options
	problems    diag.List
	// uninspected is why some targets' records could not be read. The sink's own plan usually says it better.
	uninspected      diag.List
	clones           map[[2]string]bool // by pair of connections; see isClone
	named            map[string]*Flow   // the flows of a new plan
	leaveBehindNames []string           // the names that `leave_behind` could match
}

// New plans a run. The plan is nil if the diagnostics hold an error.
func New(ctx context.Context, cfg *config.Config, connections *connect.Set, options Options) (*Plan, diag.List) {
	p := &planner{Plan: &Plan{Name: cfg.Name, ConfigHash: cfg.Hash(), Follow: options.Follow}, cfg: cfg, connections: connections, options: options}
	p.LeaveBehind = leaveBehind(cfg, options.LeaveBehind)
	return p.runSteps(ctx, p.pickFlows, p.locate, p.orderReaders, p.discover, p.orderOverlaps, p.compile, p.inspect, p.chooseStrategies,
		p.planCarries, p.planTargets, p.showCarried, p.checkLeaks, p.checkRules, p.checkLeaveBehind, p.linkColumns, p.checkIDLinks, p.warnOfOrphans,
		p.bind, p.listUnread, p.pushDown, p.order, p.tie, p.checkSnapshots, p.planFollowing, p.findIDMaps, p.checkCaps)
}

// Flow is [Plan.Flow] without a search, where the planner has picked the flows itself.
func (p *planner) Flow(name string) *Flow {
	if p.named == nil {
		return p.Plan.Flow(name)
	}
	return p.named[name]
}

// runSteps runs the steps until one finds an error.
func (p *planner) runSteps(ctx context.Context, steps ...func(context.Context)) (*Plan, diag.List) {
	for _, step := range steps {
		if step(ctx); p.problems.HasErrors() {
			return nil, p.problems
		}
	}
	return p.Plan, p.problems
}

func (p *planner) pickFlows(context.Context) {
	var names []string
	p.named = map[string]*Flow{}
	for _, flow := range p.cfg.Flows {
		names = append(names, flow.Name.Value)
		if len(p.options.Flows) > 0 && !slices.Contains(p.options.Flows, flow.Name.Value) {
			p.Partial = true
			continue
		}
		p.Flows = append(p.Flows, &Flow{Name: flow.Name.Value, Sink: flow.Sink.Value, Mode: flow.Mode, Config: flow})
		p.named[flow.Name.Value] = p.Flows[len(p.Flows)-1]
	}
	for i := 0; i < len(p.Flows) && p.options.Again != nil; i++ {
		// The rows that an upsert has now are its own, unless it began among others.
		if flow, was := p.Flows[i], p.options.Again.Flow(p.Flows[i].Name); was != nil && !was.HoldsOthers() || !flow.MayHoldOthers() {
			flow.Mode, flow.Asked = core.ModeSync, flow.Mode
		}
	}
	for _, name := range p.options.Flows {
		if !slices.Contains(names, name) {
			p.problems.Add(diag.New(diag.Usage, diag.Position{}, "--flow: there is no flow `%s`", name).Suggesting(name, names))
		}
	}
	p.Connections = describe(p.connections)
}

func describe(connections *connect.Set) []Connection {
	described := make([]Connection, len(connections.All))
	for i, c := range connections.All {
		described[i] = Connection{Name: c.Name, Type: c.Manifest.Type, Version: c.Manifest.Version, Description: c.Description}
	}
	return described
}

// Flow returns the flow of that name, or nil.
func (p *Plan) Flow(name string) *Flow {
	if i := slices.IndexFunc(p.Flows, func(f *Flow) bool { return f.Name == name }); i >= 0 {
		return p.Flows[i]
	}
	return nil
}

func (p *Plan) flowsWhere(matches func(*Flow) bool) (flows []*Flow) {
	for _, flow := range p.Flows {
		if matches(flow) {
			flows = append(flows, flow)
		}
	}
	return flows
}

// Into returns the flows that write to a connection.
func (p *Plan) Into(sink string) []*Flow {
	return p.flowsWhere(func(flow *Flow) bool { return flow.Sink == sink })
}

// Writer returns the first flow that writes a target of a connection, or nil.
func (p *Plan) Writer(sink, target string) *Flow {
	for _, flow := range p.Flows {
		for i := range flow.Targets {
			if flow.Sink == sink && flow.Targets[i].Spec.Name == target {
				return flow
			}
		}
	}
	return nil
}

// TargetsOf returns all the targets of some flows of one sink, each once.
func TargetsOf(flows []*Flow) []core.TargetPlan {
	var targets []core.TargetPlan
	for _, flow := range flows {
		for _, target := range flow.Targets {
			if !flow.Shared || !slices.ContainsFunc(targets, func(listed core.TargetPlan) bool { return listed.Spec.Name == target.Spec.Name }) {
				targets = append(targets, target)
			}
		}
	}
	return targets
}

// MainSource is the first entity in `from`, which gets partitioned. The others are joined to it.
func (f *Flow) MainSource() *Source { return &f.Sources[0] }

// Entities returns the entity of each source.
func (f *Flow) Entities() []core.Entity {
	entities := make([]core.Entity, len(f.Sources))
	for i, source := range f.Sources {
		entities[i] = source.Entity
	}
	return entities
}

// Reads counts, by name, the connections that reading and shaping a partition holds at once.
func (f *Flow) Reads() map[string]int {
	held := map[string]int{}
	for _, join := range f.Program.Joins() {
		if !join.Staged {
			held[join.Connection] = 1 // lookups take turns
		}
	}
	if f.Program.ReadsFiles() {
		held[f.MainSource().Connection] = 1
	}
	held[f.MainSource().Connection]++
	return held
}

// Holds counts the connections that one partition uses at once: those of [Flow.Reads], and one to write with.
func (f *Flow) Holds() map[string]int {
	held := f.Reads()
	held[f.Sink]++
	return held
}

// MayHoldOthers reports whether the flow's targets may hold other rows than those that it gives.
func (f *Flow) MayHoldOthers() bool { return f.Mode == core.ModeAppend || f.Mode == core.ModeUpsert }

// AskedMode is the mode that the config, or --mode, gives the flow.
func (f *Flow) AskedMode() core.Mode { return cmp.Or(f.Asked, f.Mode) }
