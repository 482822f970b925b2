package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Carry is the move of one connection's schema to another.
type Carry struct {
	From string `json:"from"`
	To   string `json:"to"`
	core.CarryPlan
	// First is the run's first plan of this carry, if it has been planned again.
	First *core.CarryPlan `json:"first,omitempty"`
	// lacksFlows means that it makes the schema, and that --flow leaves some of its tables empty.
	lacksFlows bool
}

// Open returns the move, ready to be worked on. It does no I/O.
func (c *Carry) Open(connections *connect.Set) (core.Carry, error) {
	from, to := connections.Get(c.From), connections.Get(c.To)
	if from != nil && to != nil && from.Source != nil {
		if carrier, ok := to.Sink.(core.Carrier); ok {
			return carrier.Carry(c.CarryPlan, from.Source)
		}
	}
	return nil, diag.List{diag.New(diag.ConfigChanged, diag.Position{}, "the run carries a schema from `%s` to `%s`, and the config no longer does", c.From, c.To).
		WithHelp("put both connections and `carry` back")}
}

// carries reports whether a target is made by a carry, and not by its sink.
func (p *Plan) carries(sink, target string) bool {
	return slices.ContainsFunc(p.Carries, func(c *Carry) bool { return c.To == sink && slices.Contains(c.Targets, target) })
}

func (p *planner) planCarries(ctx context.Context) {
	for _, entry := range p.cfg.Carries {
		if flows := p.Into(entry.To.Value); len(flows) > 0 {
			p.planCarry(ctx, entry, flows)
		}
	}
}

func (p *planner) planCarry(ctx context.Context, entry config.Carry, flows []*Flow) {
	to := p.connections.Get(entry.To.Value)
	carrier, ok := to.Sink.(core.Carrier)
	if !ok {
		p.problems.Add(diag.New(diag.CarryRefused, entry.To.At, "the %s connector can't carry a schema", to.Manifest.Type).WithHelp("remove `carry`"))
		return
	}
	request := core.CarryRequest{Source: p.connections.Get(entry.From.Value).Source, LeaveBehind: p.LeaveBehind, ReadOnly: p.options.ReadOnly}
	if again := p.options.Again; again != nil {
		if i := slices.IndexFunc(again.Carries, func(c *Carry) bool { return c.To == to.Name }); i >= 0 {
			request.Again = &again.Carries[i].CarryPlan
		}
	}
	for _, flow := range flows {
		for _, spec := range flow.Mapping.Targets() {
			if spec.Mode, spec.Followed = flow.Mode, p.Follow; spec.SourceConnection != entry.From.Value {
				spec.Source = nil
			}
			request.Targets = append(request.Targets, spec)
		}
	}
	planned, err := carrier.PlanCarry(ctx, request)
	if err != nil {
		p.problems.Add(explain(to, err, diag.CarryRefused, func(problem core.Problem) diag.Position {
			if at := targetPlace(flows, problem); at.File != "" {
				return at
			}
			return entry.To.At
		})...)
		return
	}
	makes := slices.ContainsFunc(planned.Steps, func(step core.CarryStep) bool { return step.Kind == core.StepSchema })
	partial := slices.ContainsFunc(p.cfg.Flows, func(f *config.Flow) bool { return f.Sink.Value == to.Name && p.Flow(f.Name.Value) == nil })
	if len(planned.Detail) > 0 { // discovery did not know that every sequence comes
		p.problems = slices.DeleteFunc(p.problems, func(d diag.Diagnostic) bool {
			return d.Code == diag.SequenceLeft && slices.ContainsFunc(flows, func(f *Flow) bool { return f.Config.From[0].At == d.Position })
		})
	}
	p.noteLeaveBehindNames(planned.Leavable...)
	p.Carries = append(p.Carries, &Carry{From: entry.From.Value, To: to.Name, CarryPlan: planned, lacksFlows: makes && partial})
}

// ReadFrom returns an entity that some flow reads in a connection.
func (p *Plan) ReadFrom(connection string) (core.Entity, bool) {
	for _, flow := range p.Flows {
		for _, source := range flow.Sources {
			if source.Connection == connection && source.WrittenBy == "" {
				return source.Entity, true
			}
		}
	}
	return core.Entity{}, false
}

// showCarried adds to the targets' plans how the carries make them.
func (p *planner) showCarried(context.Context) {
	for _, c := range p.Carries {
		for _, flow := range p.Into(c.To) {
			for i := range flow.Targets {
				if create := c.Creates[flow.Targets[i].Spec.Name]; create != "" {
					flow.Targets[i].Before = slices.Insert(flow.Targets[i].Before, 0, create)
				}
			}
		}
	}
}

// CheckCarriesWhole refuses to run a plan that would make a schema and fill only some of it. Such a plan may still be shown.
func (p *Plan) CheckCarriesWhole() error {
	for _, c := range p.Carries {
		if c.lacksFlows {
			return diag.List{diag.New(diag.CarryRefused, diag.Position{}, "`carry` brings the whole schema at once, so --flow can't leave out flows into `%s`", c.To).
				WithHelp("run them all, or name tables in `leave_behind` and remove their flows")}
		}
	}
	return nil
}
