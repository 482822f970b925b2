package sink

import (
	"context"
	"encoding/json"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// stepDetail is the Detail of a step that is put off until Finish.
type stepDetail struct {
	Index server.Index `json:"index,omitempty"`
	// Level is the validationLevel that switches a validator back on.
	Level string `json:"level,omitempty"`
}

func newStep(kind registry.StepKind, name string, d stepDetail) registry.Step {
	text, _ := json.Marshal(d) // bytes and a string always have a JSON form
	return registry.Step{Kind: kind, Name: name, Detail: text}
}

// stepsFor puts off a collection's indexes and validator, so that its source's documents all get in as they are.
func stepsFor(options []byte, indexes []server.Index) (steps []registry.Step) {
	for _, index := range indexes {
		steps = append(steps, newStep(registry.StepIndex, index.Name(), stepDetail{Index: index}))
	}
	if rawbson.Doc(options).Field("validator").Type != rawbson.Absent {
		level := "strict"
		if original := rawbson.Doc(options).Field("validationLevel"); original.Type == rawbson.String {
			level = string(original.Text())
		}
		steps = append(steps, newStep(registry.StepValidator, "validator", stepDetail{Level: level}))
	}
	return steps
}

// owed is some steps, decoded.
type owed struct {
	indexes  []server.Index
	expiries []expiry
	level    string
}

func owedBy(steps []registry.Step) (o owed, _ error) {
	for _, step := range steps {
		var d stepDetail
		if err := json.Unmarshal(step.Detail, &d); err != nil {
			return o, fmt.Errorf("reading the stored step for the %s `%s`: %w", step.Kind, step.Name, err)
		}
		switch step.Kind {
		case registry.StepIndex:
			o.indexes = append(o.indexes, d.Index)
		case registry.StepTTLIndex:
			o.expiries = append(o.expiries, expiry{d.Index})
		case registry.StepValidator:
			o.level = d.Level
		}
	}
	return o, nil
}

// doSteps gives a collection what its plan owes.
func (s Sink) doSteps(ctx context.Context, t *target, collection server.Collection) error {
	if err := s.createIndexes(ctx, t, collection, t.owed.indexes); err != nil {
		return err
	}
	if err := s.restoreExpiry(ctx, t, collection); err != nil || t.owed.level == "" {
		return err
	}
	return s.setValidation(ctx, t, collection, t.owed.level)
}

// setValidation does nothing for a user who may not switch a validator off. It then stays on, and rejects
// the documents that are older than it.
func (s Sink) setValidation(ctx context.Context, t *target, collection server.Collection, level string) error {
	err := s.alter(ctx, t, collection, "collMod", "validationLevel", level)
	if !server.NotAllowed(err) {
		return err
	}
	if now := collection.Option("validationLevel"); level != "off" && now.Type == rawbson.String && string(now.Text()) == "off" {
		return s.RefuseIfForbidden(err, t.name, "dbAdmin") // another user switched it off
	}
	return nil
}

// createIndexes builds indexes, without the expiry that the plan owes.
func (s Sink) createIndexes(ctx context.Context, t *target, collection server.Collection, indexes []server.Index) error {
	indexes, err := s.withoutOwedExpiry(ctx, t, collection, indexes)
	if err != nil {
		return err
	}
	return s.buildIndexes(ctx, t, collection, indexes)
}

// buildIndexes builds them all in one pass over the documents.
func (s Sink) buildIndexes(ctx context.Context, t *target, collection server.Collection, indexes []server.Index) error {
	if len(indexes) == 0 {
		return nil
	}
	definitions := make([]bson.D, len(indexes))
	for i, index := range indexes {
		definitions[i] = index.Definition(collection)
	}
	return s.alter(ctx, t, collection, "createIndexes", "indexes", definitions)
}
