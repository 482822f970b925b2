package plan

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// eachConnection asks all connections side by side, so that their waits don't add up.
func (p *planner) eachConnection(ask func(*connect.Connection) diag.List) {
	found := make([]diag.List, len(p.connections.All))
	var asking sync.WaitGroup
	for i, c := range p.connections.All {
		asking.Go(func() {
			if err := diag.Guard(func() error { found[i] = ask(c); return nil }); err != nil {
				found[i], _ = errors.AsType[diag.List](err)
			}
		})
	}
	asking.Wait()
	p.problems.Add(slices.Concat(found...)...)
}

// locate finds the address of every source and target. It is the first to reach the servers.
func (p *planner) locate(ctx context.Context) {
	for _, flow := range p.Flows {
		flow.Sources, flow.Addresses = make([]Source, len(flow.Config.From)), make([]string, len(flow.Config.To))
	}
	p.eachConnection(func(c *connect.Connection) diag.List {
		for _, flow := range p.Flows {
			if problems := locateFlow(ctx, c, flow); problems != nil {
				return problems
			}
		}
		return nil
	})
}

func locateFlow(ctx context.Context, c *connect.Connection, flow *Flow) diag.List {
	for i, from := range flow.Config.From {
		if from.Connection != c.Name {
			continue
		}
		address, err := c.Source.Locate(ctx, from.Entity)
		if err != nil {
			return explain(c, err, diag.SourceRefused, func(core.Problem) diag.Position { return from.At })
		}
		flow.Sources[i] = Source{Connection: c.Name, Address: address, Entity: core.Entity{Name: from.Entity}}
	}
	for i, target := range flow.Config.To {
		if flow.Sink != c.Name {
			break
		}
		var err error
		if flow.Addresses[i], err = c.Sink.Locate(ctx, target.Name.Value); err != nil {
			return explain(c, err, diag.TargetRefused, func(core.Problem) diag.Position { return target.Name.At })
		}
	}
	return nil
}

// discover describes the entities that no flow writes, each once.
func (p *planner) discover(ctx context.Context) {
	p.eachConnection(func(c *connect.Connection) diag.List {
		return discoverIn(ctx, c, p.Flows, p.options.Known[c.Name], p.Follow, func(s *Source) bool { return s.WrittenBy == "" })
	})
}

// discoverIn fills in the entity of each picked source of one connection.
func discoverIn(ctx context.Context, c *connect.Connection, flows []*Flow, known map[string]core.Entity, live bool, pick func(*Source) bool) diag.List {
	var requests []core.EntityRequest
	readers, places := map[string][]*Source{}, map[string]diag.Position{}
	for _, flow := range flows {
		for i, need := range shape.Needs(flow.Config) {
			if flow.Config.From[i].Connection != c.Name || !pick(&flow.Sources[i]) {
				continue
			}
			if need.Live = live; readers[need.Name] == nil {
				requests, places[need.Name] = append(requests, need), flow.Config.From[i].At
			} else {
				shared := &requests[slices.IndexFunc(requests, func(r core.EntityRequest) bool { return r.Name == need.Name })]
				shared.All, shared.JoinKeys = shared.All || need.All, slices.Concat(shared.JoinKeys, need.JoinKeys)
				shared.Fields = slices.Compact(slices.Sorted(slices.Values(slices.Concat(shared.Fields, need.Fields))))
			}
			readers[need.Name] = append(readers[need.Name], &flow.Sources[i])
		}
	}
	if len(requests) == 0 {
		return nil
	}
	entities, err := discoverUnlessKnown(ctx, c.Source, requests, known)
	if err != nil {
		return explain(c, err, diag.SourceRefused, func(problem core.Problem) diag.Position { return places[problem.Subject] })
	}
	var warnings diag.List
	for i, entity := range entities {
		for _, source := range readers[requests[i].Name] {
			source.Entity = entity
		}
		for _, warning := range entity.Warnings {
			warnings.Add(DiagnoseWarning(diag.SourceWarning, places[requests[i].Name], warning))
		}
	}
	return warnings
}

func discoverUnlessKnown(ctx context.Context, source core.Source, requests []core.EntityRequest, known map[string]core.Entity) ([]core.Entity, error) {
	entities := make([]core.Entity, len(requests))
	for i, request := range requests {
		var ok bool
		if entities[i], ok = known[request.Name]; !ok {
			return source.Discover(ctx, requests)
		}
	}
	return entities, nil
}

// compile type-checks the flows, writers before their readers.
func (p *planner) compile(context.Context) {
	for _, flow := range p.Flows {
		if !p.expectWritten(flow) {
			continue // its writer has errors
		}
		var problems diag.List
		flow.Mapping, problems = shape.Compile(flow.Config, flow.Entities(), p.cfg.Params)
		p.problems.Add(problems...)
		if problems.HasErrors() {
			flow.Mapping = nil
		}
	}
}

// expectWritten describes each source that another flow writes as that flow will leave it.
func (p *planner) expectWritten(flow *Flow) bool {
	for i := range flow.Sources {
		source := &flow.Sources[i]
		if source.WrittenBy == "" {
			continue
		}
		writer := p.Flow(source.WrittenBy)
		if writer.Mapping == nil {
			return false
		}
		spec := writer.Mapping.Targets()[slices.Index(writer.Addresses, source.Address)]
		source.Entity = core.Entity{Name: source.Entity.Name, Key: spec.Key, Rows: writer.MainSource().Entity.Rows, Rules: expectedRules(writer, spec)}
		for _, column := range spec.Columns {
			t := column.Type
			if t.Kind == core.KindStruct || t.Kind == core.KindArray && t.Elem.Kind == core.KindStruct {
				t = core.Type{Kind: core.KindJSON}
			}
			source.Entity.Fields = append(source.Entity.Fields, core.Field{Name: column.Name, Type: t})
		}
	}
	return true
}

// explain shows each problem of a refusal at its place, and any other error at the connection.
func explain(c *connect.Connection, err error, code diag.Code, place func(core.Problem) diag.Position) diag.List {
	refusal, ok := errors.AsType[core.Refusal](err)
	if !ok {
		return diag.List{c.Explain(diag.PlanFailed, err)}
	}
	var problems diag.List
	for _, problem := range refusal {
		at := place(problem)
		if at.File == "" {
			at = c.At
		}
		problems.Add(Diagnose(code, at, problem))
	}
	return problems
}

// Diagnose turns a connector's problem into a diagnostic.
func Diagnose(code diag.Code, at diag.Position, problem core.Problem) diag.Diagnostic {
	name := problem.Subject
	if problem.Column != "" {
		name = problem.Column
	}
	return diag.New(code, at, "%s", problem.Message).WithHelp("%s", problem.Help).Suggesting(name, problem.Candidates)
}
