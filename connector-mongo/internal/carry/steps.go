package carry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

func (p *planner) planSteps(ctx context.Context, earlier []logEntry) error {
	canModify, err := p.target.Allows(ctx, "collMod")
	for i := 0; i < len(p.Objects) && err == nil; i++ {
		err = p.addSteps(ctx, p.Objects[i], canModify)
	}
	if err != nil || p.Fresh {
		return err
	}
	var open []string
	for _, a := range earlier {
		if len(a.Owed)+len(a.Open) > 0 {
			p.Inherits, open = append(p.Inherits, a.Run), slices.Concat(open, a.Owed, a.Open)
		}
	}
	p.plan.Notes = append(p.plan.Notes, "an earlier run carried the schema")
	p.plan.Steps = slices.DeleteFunc(p.plan.Steps, func(step registry.CarryStep) bool { return !slices.Contains(open, keyOf(step)) })
	if len(p.plan.Steps) == 0 { // otherwise the check at the end tells
		p.plan.Except("schema_differs", "object of the schema differs", "objects of the schema differ", differences(p.Objects, p.present))
		p.Objects = nil
	}
	return nil
}

// addSteps plans one collection, time series or view.
func (p *planner) addSteps(ctx context.Context, t object, canModify bool) error {
	add := func(phase registry.CarryPhase, kind registry.StepKind, name string, w stepDetail) *registry.CarryStep {
		if w.Collection.Name == "" {
			w.Collection = t.Collection
		}
		detail, _ := json.Marshal(w) // bytes and strings always have a JSON form
		p.plan.Steps = append(p.plan.Steps, registry.CarryStep{Step: registry.Step{Kind: kind, Name: name, Detail: detail}, Phase: phase})
		return &p.plan.Steps[len(p.plan.Steps)-1]
	}
	if t.Kind == server.KindView {
		add(registry.PhaseAfter, "view", t.Name, stepDetail{Create: true})
		return nil
	}
	spec, created := p.flows[t.Name], t.Collection
	if t.Option(expiry).Type != rawbson.Absent && canModify {
		created = withOption(created, expiry, rawbson.Value{})
		add(registry.PhaseVerified, registry.StepTTLIndex, t.Name, stepDetail{Modify: []string{expiry}})
	} else if t.Option(expiry).Type != rawbson.Absent {
		p.plan.Notes = append(p.plan.Notes, fmt.Sprintf("`%s` deletes old documents from the start, as this user may not use `collMod`", t.Name))
	}
	if lax, err := p.needsLaxLoad(ctx, t); err != nil {
		return err
	} else if lax && canModify {
		created = withOption(created, "validationLevel", rawbson.StringOf("off"))
		strict := t.Collection
		if t.Option("validationLevel").Type == rawbson.Absent {
			strict = withOption(strict, "validationLevel", rawbson.StringOf("strict"))
		}
		add(registry.PhaseAfter, registry.StepValidator, t.Name, stepDetail{Collection: strict, Modify: []string{"validationLevel"}})
	}
	add(registry.PhaseBefore, registry.StepSchema, t.Name, stepDetail{Collection: created, Create: true})
	creation := len(p.plan.Steps) - 1

	var first, later []server.Index
	for _, index := range t.Indexes {
		switch {
		case index.Field(expiry).Type != rawbson.Absent:
			add(registry.PhaseVerified, registry.StepTTLIndex, t.Name+"."+index.Name(), stepDetail{Indexes: []server.Index{index}})
		case spec != nil && !spec.Whole && kindOf(index) == registry.UniqueIndexes: // so that it rejects a record, and doesn't fail the run
			first = append(first, index)
		default:
			later = append(later, index)
		}
	}
	if first != nil {
		add(registry.PhaseBefore, registry.StepConstraint, "on "+t.Name, stepDetail{Indexes: first}).After = []int{creation}
	}
	var indexed []int
	switch {
	case later == nil:
	case spec != nil && spec.Mode != registry.ModeReplace:
		add(registry.PhaseLoad, registry.StepIndex, "on "+t.Name, stepDetail{Indexes: later}).Target = spec.Name
	default: // a replacement is in place only by then
		add(registry.PhaseAfter, registry.StepIndex, "on "+t.Name, stepDetail{Indexes: later})
		indexed = []int{len(p.plan.Steps) - 1}
	}
	if t.Sharding != nil {
		add(registry.PhaseAfter, "shard key", t.Name, stepDetail{Sharding: t.Sharding}).After = indexed
	}
	return nil
}

// needsLaxLoad reports whether the validator must be off during the load, so that documents which break it are copied too.
// Switching it off and on makes the server list validationLevel and validationAction from then on. If the source doesn't list
// them, that would be a visible difference, so it is done only if such a document exists.
func (p *planner) needsLaxLoad(ctx context.Context, t object) (lax bool, err error) {
	validator := t.Option("validator")
	if !p.Fresh || validator.Type == rawbson.Absent || t.Option("validationLevel").Equal(rawbson.StringOf("off")) || t.Option("validationAction").Equal(rawbson.StringOf("warn")) {
		return false, nil
	}
	if t.Option("validationLevel").Type != rawbson.Absent && t.Option("validationAction").Type != rawbson.Absent {
		return true, nil
	}
	clauses := server.Command("filter", server.Command("$nor", bson.A{bson.Raw(validator.Data)}), "projection", server.Command("_id", 1), "limit", 1)
	err = p.source.Find(ctx, t.Collection, clauses, server.Pace{}, func([]byte) error {
		lax = true
		return nil
	})
	return lax, err
}

// StagingOptions are those of a collection that is loaded to replace a new, carried one. A later step switches its expiry on.
func StagingOptions(original server.Collection) []byte {
	return withOption(original, expiry, rawbson.Value{}).Options
}
