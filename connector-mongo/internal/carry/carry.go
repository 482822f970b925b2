// Package carry copies a database's schema: collections with their options, time series, views, indexes and shard keys.
//
// plan.go decides what is carried, and steps.go orders the work. carry.go does one step, and steplog.go stores which are left.
// check.go compares the two schemas, and undo.go drops what a run made.
//
// MongoDB can't commit a step together with its entry in the step log, so every step is safe to repeat.
package carry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

// Carrier implements [registry.Carrier] for the database of a sink.
type Carrier struct{ target *server.Database }

// Into returns the carrier for a database.
func Into(target *server.Database) Carrier { return Carrier{target} }

func databaseOf(from registry.Source) (*server.Database, error) {
	if origin, ok := from.(*source.Source); ok {
		return origin.Database, nil
	}
	return nil, errors.New("a schema can be carried to MongoDB only from MongoDB")
}

// object is a collection, a time series or a view, with what belongs to it.
type object struct {
	server.Collection
	Indexes  []server.Index   `json:"indexes,omitempty"`
	Sharding *server.Sharding `json:"sharding,omitempty"`
}

// planDetail is the Detail of a plan.
type planDetail struct {
	// Fresh means that this run makes the schema.
	Fresh bool `json:"fresh,omitempty"`
	// Followed means that a cutover compares the source's schema, even if an earlier run made it.
	Followed bool `json:"followed,omitempty"`
	// Objects are what the target must have in the end. Digests has a hash of each of the source's, taken when the run was planned.
	Objects []object          `json:"things,omitempty"`
	Digests map[string]string `json:"digests,omitempty"`
	// Names are those of all that is carried, and Inherits has the runs whose last steps this one takes on.
	Names    []string `json:"names,omitempty"`
	Inherits []string `json:"inherits,omitempty"`
}

// stepDetail is the Detail of a step. It asks for just one of: creating, indexes, options or sharding.
type stepDetail struct {
	Collection server.Collection `json:"collection"`
	Create     bool              `json:"create,omitempty"`
	Indexes    []server.Index    `json:"indexes,omitempty"`
	// Modify names the options that are given their values, by `collMod`.
	Modify   []string         `json:"modify,omitempty"`
	Sharding *server.Sharding `json:"sharding,omitempty"`
}

// transfer implements [registry.Carry].
type transfer struct {
	Carrier
	planDetail
	source *server.Database
	steps  []registry.CarryStep
}

// Carry implements [registry.Carrier].
func (c Carrier) Carry(plan registry.CarryPlan, from registry.Source) (_ registry.Carry, err error) {
	m := &transfer{Carrier: c, steps: plan.Steps}
	if m.source, err = databaseOf(from); err != nil || len(plan.Detail) == 0 {
		return m, err
	}
	if err := json.Unmarshal(plan.Detail, &m.planDetail); err != nil {
		return nil, fmt.Errorf("reading a stored plan: %w", err)
	}
	return m, nil
}

// Do implements [registry.Carry].
func (m *transfer) Do(ctx context.Context, job registry.CarryJob, place int) ([]registry.Problem, error) {
	var w stepDetail
	if err := json.Unmarshal(m.steps[place].Detail, &w); err != nil {
		return nil, fmt.Errorf("reading a stored plan: %w", err)
	}
	err := m.confirm(ctx, job)
	switch name := w.Collection.Name; {
	case err != nil:
	case w.Create:
		err = m.create(ctx, w.Collection)
	case w.Sharding != nil:
		err = m.target.Shard(ctx, w.Collection, *w.Sharding)
	case w.Indexes != nil:
		err = m.createIndexes(ctx, w.Collection, w.Indexes)
	default:
		command := server.Command("collMod", name)
		for _, option := range w.Modify {
			command = server.With(command, option, w.Collection.Option(option))
		}
		err = m.target.Write(ctx, command)
	}
	if err == nil {
		err = m.markDone(ctx, job, keyOf(m.steps[place]))
	}
	return nil, m.target.RefuseIfForbidden(err, "", "readWrite")
}

func (m *transfer) create(ctx context.Context, c server.Collection) error {
	options := []bson.D{server.FieldsOf(c.Options)}
	err := withTargetsDefaults(options, func() error { return m.target.Write(ctx, append(server.Command("create", c.Name), options[0]...)) })
	if !server.HasCode(err, server.CodeNamespaceExists) {
		return err
	}
	catalog, err := m.target.Catalog(ctx, c.Name)
	if err == nil && differsIn(c, catalog[c.Name]) != "" {
		return registry.Refusal{{Message: fmt.Sprintf("`%s` was created since this run was planned", c.Name), Help: "start a new run"}}
	}
	return err
}

// createIndexes builds them all in one pass over the documents.
func (m *transfer) createIndexes(ctx context.Context, on server.Collection, indexes []server.Index) error {
	definitions := make([]bson.D, len(indexes))
	for i, index := range indexes {
		definitions[i] = index.Definition(on)
	}
	return withTargetsDefaults(definitions, func() error {
		return m.target.Write(ctx, server.Command("createIndexes", on.Name, "indexes", definitions))
	})
}

// withTargetsDefaults sends a command, and sends it again without the options that the target's version refuses, such as an index
// version. It never drops one that is listed in meaningful.
func withTargetsDefaults(documents []bson.D, send func() error) error {
	const badValue, cannotCreateIndex, invalidOptions, invalidIndexOption = 2, 67, 72, 197
	for {
		err := send()
		refused, ok := errors.AsType[mongo.CommandError](err)
		if !ok || !server.HasCode(err, badValue, cannotCreateIndex, invalidOptions, invalidIndexOption, server.CodeUnknownField) {
			return err
		}
		isRefused := func(option bson.E) bool {
			named := strings.Contains(refused.Message, option.Key+"'") && !slices.Contains(meaningful, option.Key) && option.Key != "name"
			return named || option.Key == "v" || strings.HasSuffix(option.Key, "IndexVersion")
		}
		if !slices.ContainsFunc(documents, func(options bson.D) bool { return slices.ContainsFunc(options, isRefused) }) {
			return err
		}
		for i := range documents {
			documents[i] = slices.DeleteFunc(documents[i], isRefused)
		}
	}
}

// withOption returns a collection that has another value for an option, or lacks it if the value is absent.
func withOption(c server.Collection, name string, value rawbson.Value) server.Collection {
	options, start := rawbson.Begin(nil)
	for it := rawbson.Walk(c.Options); it.Next(); {
		if string(it.Name()) != name {
			options = rawbson.AppendField(options, it.Name(), it.Value())
		}
	}
	if value.Type != rawbson.Absent {
		options = rawbson.AppendField(options, name, value)
	}
	c.Options = rawbson.End(options, start)
	return c
}
