package carry

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// StepLogName is the collection of the step log, which has an entry for each run that carried a schema.
const StepLogName = server.OwnPrefix + "_carries"

// logEntry is one run's entry in the step log: what it carries, and the steps that it has yet to do.
type logEntry struct {
	Run    string   `bson:"_id"`
	Holder string   `bson:"holder"`
	Names  []string `bson:"names"`
	Owed   []string `bson:"owed"`
	// Open are the steps that come after verification. Unlike Owed, a later run may take them on.
	Open []string `bson:"open"`
}

func keyOf(step registry.CarryStep) string { return string(step.Kind) + " " + step.Name }

func (a logEntry) refusal() registry.Refusal {
	steps := slices.Concat(a.Owed, a.Open)
	return registry.Refusal{{
		Message: fmt.Sprintf("run %s has not finished carrying the schema: %d of its steps are left, such as the %s", a.Run, len(steps), steps[0]),
		Help:    fmt.Sprintf("finish it with `resume %s`, or take it back with `undo %[1]s`", a.Run),
	}}
}

func (c Carrier) logEntries(ctx context.Context, filter bson.D) (list []logEntry, err error) {
	err = c.target.Find(ctx, server.Collection{Name: StepLogName}, server.Command("filter", filter), server.Pace{}, server.Into(&list))
	return list, c.target.RefuseIfForbidden(err, "", "readWrite")
}

// history returns the entries of the runs that carried any of the names, or of all runs if names is empty. It leaves out a run
// whose collections have all been dropped since.
func (c Carrier) history(ctx context.Context, names []string) ([]logEntry, error) {
	filter := bson.D{}
	if len(names) > 0 {
		filter = server.Command("names", server.Command("$in", names))
	}
	list, err := c.logEntries(ctx, filter)
	if err != nil || len(list) == 0 {
		return nil, err
	}
	catalog, err := c.target.Catalog(ctx)
	return slices.DeleteFunc(list, func(a logEntry) bool {
		return !slices.ContainsFunc(a.Names, func(name string) bool { return catalog[name].Name != "" })
	}), err
}

// RefuseOwed returns a refusal if a run owes steps of a carry on any of these collections, or with none given, on any.
// A run with no `carry` would take them over, and those steps would be lost.
func (c Carrier) RefuseOwed(ctx context.Context, names []string) error {
	earlier, err := c.history(ctx, names)
	if i := slices.IndexFunc(earlier, func(a logEntry) bool { return len(a.Owed)+len(a.Open) > 0 }); i >= 0 && err == nil {
		return earlier[i].refusal()
	}
	return err
}

func (m *transfer) update(ctx context.Context, filter, change bson.D, upsert bool) error {
	statement := server.Command("q", filter, "u", change, "upsert", upsert, "multi", !upsert)
	return m.target.Write(ctx, server.Command("update", StepLogName, "updates", bson.A{statement}))
}

// Take implements [registry.Carry].
func (m *transfer) Take(ctx context.Context, job registry.CarryJob) (owed []int, err error) {
	if len(m.steps) == 0 && len(m.Inherits) == 0 {
		return nil, nil
	}
	first, last := []string{}, []string{}
	for _, step := range m.steps {
		if step.Phase == registry.PhaseVerified {
			last = append(last, keyOf(step))
		} else {
			first = append(first, keyOf(step))
		}
	}
	ours := server.Command("_id", job.Run)
	err = m.update(ctx, ours, server.Command(
		"$set", server.Command("holder", job.Holder), "$setOnInsert", server.Command("names", m.Names, "owed", first, "open", last)), true)
	if err == nil && len(m.Inherits) > 0 { // only now, so that the steps are always some run's
		err = m.update(ctx, server.Command("_id", server.Command("$in", m.Inherits, "$ne", job.Run)), server.Command("$set", server.Command("holder", "", "open", bson.A{})), false)
	}
	if err == nil && m.Followed { // a new plan may have fewer steps
		gone := server.Command("$nin", slices.Concat([]string{""}, first, last))
		err = m.update(ctx, ours, server.Command("$pull", server.Command("owed", gone, "open", gone)), false)
	}
	if err == nil && m.Fresh { // what other runs made under these names is gone
		others := server.Command("_id", server.Command("$ne", job.Run), "names", server.Command("$in", m.Names))
		err = m.update(ctx, others, server.Command("$set", server.Command("holder", "", "names", bson.A{}, "owed", bson.A{}, "open", bson.A{})), false)
	}
	if err != nil {
		return nil, m.target.RefuseIfForbidden(err, "", "readWrite")
	}
	list, err := m.logEntries(ctx, ours)
	for i := 0; i < len(m.steps) && len(list) > 0; i++ {
		if key := keyOf(m.steps[i]); slices.Contains(list[0].Owed, key) || slices.Contains(list[0].Open, key) {
			owed = append(owed, i)
		}
	}
	return owed, err
}

func (m *transfer) confirm(ctx context.Context, job registry.CarryJob) error {
	held := false
	clauses := server.Command("filter", server.Command("_id", job.Run, "holder", job.Holder), "projection", server.Command("_id", 1))
	err := m.target.Find(ctx, server.Collection{Name: StepLogName}, clauses, server.Pace{}, func(document []byte) error {
		held = rawbson.Doc(document).Field("_id").Type != rawbson.Absent
		return nil
	})
	if err == nil && !held {
		return fmt.Errorf("another process has taken over the schema: %w", registry.ErrStaleLease)
	}
	return err
}

func (m *transfer) markDone(ctx context.Context, job registry.CarryJob, step string) error {
	return m.update(ctx, server.Command("_id", job.Run, "holder", job.Holder), server.Command("$pull", server.Command("owed", step, "open", step)), false)
}
