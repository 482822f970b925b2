package carry

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// made returns what the run has created and is still there, views first. It refuses if a view of someone else's reads one.
func (m *transfer) made(ctx context.Context, run string) (made []server.Collection, _ error) {
	begun, err := m.logEntries(ctx, server.Command("_id", run))
	if err != nil || len(begun) == 0 || len(begun[0].Names) == 0 || !m.Fresh {
		return nil, err
	}
	catalog, err := m.target.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	var refusal registry.Refusal
	for _, name := range slices.Sorted(maps.Keys(catalog)) {
		switch c := catalog[name]; {
		case !slices.Contains(m.Names, name):
			if i := slices.IndexFunc(c.Reads(), func(read string) bool { return slices.Contains(m.Names, read) }); i >= 0 {
				refusal = append(refusal, registry.Problem{Message: fmt.Sprintf("the view `%s` depends on `%s`", name, c.Reads()[i]), Help: "drop the view first"})
			}
		case c.Kind == server.KindView:
			made = slices.Insert(made, 0, c)
		default:
			made = append(made, c)
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	return made, nil
}

// PlanUndo implements [registry.Carry].
func (m *transfer) PlanUndo(ctx context.Context, job registry.CarryJob) (lines []string, _ error) {
	made, err := m.made(ctx, job.Run)
	for _, c := range made {
		lines = append(lines, "drop "+c.Kind+" "+c.Name)
	}
	return lines, err
}

// Undo implements [registry.Carry]. The entry in the step log goes last, so that it can go on after a crash.
func (m *transfer) Undo(ctx context.Context, job registry.CarryJob) error {
	made, err := m.made(ctx, job.Run)
	if err != nil || !m.Fresh {
		return err
	}
	ours := server.Command("_id", job.Run)
	if err := m.update(ctx, ours, server.Command("$set", server.Command("holder", job.Holder), "$addToSet", server.Command("owed", "undo")), false); err != nil {
		return err
	}
	for _, c := range made {
		if err := m.confirm(ctx, job); err != nil {
			return err
		}
		if err := m.target.Write(ctx, c.Pin(server.Command("drop", c.Name))); err != nil && !server.HasCode(err, server.CodeNamespaceNotFound) {
			return m.target.RefuseIfForbidden(err, c.Name, "readWrite")
		}
	}
	return m.target.Write(ctx, server.Command("delete", StepLogName, "deletes", bson.A{server.Command("q", ours, "limit", 1)}))
}
