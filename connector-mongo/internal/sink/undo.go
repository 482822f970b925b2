package sink

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// undoing is what must be done to take back the load of one target.
type undoing struct {
	claimed, drop, empty bool
}

func (s Sink) planUndo(ctx context.Context, load registry.Load, then func(context.Context, *target, undoing) error) error {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return err
	}
	check := func(ctx context.Context, t *target) error { return s.checkUndo(ctx, t, load.Run, catalog) }
	return s.forEach(ctx, load, check, func(ctx context.Context, t *target) error { return then(ctx, t, t.undoing(load.Run)) })
}

func (t *target) undoing(run string) undoing {
	claimed := t.claim.Run == run
	created := t.claim.UUID == nil && !t.Exists && t.Spec.Mode != registry.ModeReplace
	ours := claimed && t.current.Kind == server.KindPlain && (created || bytes.Equal(t.current.UUID, t.claim.UUID))
	return undoing{claimed: claimed, drop: ours && !t.Exists, empty: ours && t.Exists}
}

func (s Sink) checkUndo(ctx context.Context, t *target, run string, catalog server.Catalog) error {
	u := t.undoing(run)
	untouched := t.current.Name == "" || t.Exists && bytes.Equal(t.current.UUID, t.UUID)
	switch {
	case !u.claimed && t.claim.Run != "" && t.claim.Run != t.Holder:
		return t.refusal("was taken by run %s", t.claim.Run)
	case u.claimed && !u.drop && !u.empty && !untouched:
		return t.refusal("was made anew since the run")
	case (u.drop || u.empty) && t.HadRows:
		return t.refusal("had documents before the run")
	case u.empty:
		return s.checkOwnFields(ctx, t)
	case !u.drop:
		return nil
	case t.claim.UUID == nil:
		return s.checkEmpty(ctx, t)
	}
	for _, name := range slices.Sorted(maps.Keys(catalog)) {
		if catalog[name].Kind == server.KindView && catalog.Underlying(catalog[name]).Name == t.Spec.Name {
			return registry.Refusal{{Subject: t.Spec.Name, Message: fmt.Sprintf("the view `%s` depends on `%s`", name, t.Spec.Name), Help: "drop the view first"}}
		}
	}
	return s.checkOwnFields(ctx, t)
}

// checkOwnFields looks for a field that the run did not write, which reading the columns back can't see.
func (s Sink) checkOwnFields(ctx context.Context, t *target) error {
	l := layoutOf(t.TargetPlan)
	if l.spread >= 0 {
		return nil
	}
	names := server.Command("$map", server.Command("input", server.Command("$objectToArray", "$$ROOT"), "in", "$$this.k"))
	stages := bson.A{
		server.Command("$project", server.Command("name", server.Command("$setDifference", bson.A{names, server.Command("$literal", l.ownNames())}))),
		server.Command("$unwind", "$name"), server.Command("$limit", 1),
	}
	return s.Aggregate(ctx, t.current, stages, server.Pace{}, func(found []byte) error {
		message := fmt.Sprintf("a document of `%s` has gained the field `%s` since the run", t.Spec.Name, rawbson.Doc(found).Field("name").Text())
		return registry.Refusal{{Subject: t.Spec.Name, Message: message, Help: "remove the field, if nothing in it is needed"}}
	})
}

func (s Sink) PlanUndo(ctx context.Context, load registry.Load) ([]string, error) {
	load.Connections = 1 // for the lines to come in order
	var lines []string
	err := s.planUndo(ctx, load, func(_ context.Context, t *target, u undoing) error {
		if u.drop {
			lines = append(lines, "drop collection "+t.Spec.Name)
		} else if u.empty {
			lines = append(lines, "delete all documents from "+t.Spec.Name)
		}
		if u.empty && t.IndexParent {
			lines = append(lines, fmt.Sprintf("drop index %s on %s", parentIndex, t.Spec.Name))
		}
		if u.claimed && t.staging.Name != "" {
			lines = append(lines, "drop collection "+t.staging.Name)
		}
		return nil
	})
	return lines, err
}

func (s Sink) Undo(ctx context.Context, load registry.Load) error {
	return s.planUndo(ctx, load, func(ctx context.Context, t *target, u undoing) (err error) {
		if !u.claimed {
			return nil
		}
		if u.drop {
			err = s.drop(ctx, t.current)
		} else if u.empty {
			err = s.empty(ctx, t)
		}
		if err == nil {
			err = s.drop(ctx, t.staging)
		}
		if err == nil {
			err = s.forgetAttempts(ctx, t.Spec.Name, load.Run)
		}
		if err != nil {
			return err
		}
		// The claim goes last, so that a repeat finishes the job.
		return s.deleteAll(ctx, server.Collection{Name: claimsName}, server.Command("_id", t.Spec.Name, "run", load.Run))
	})
}

func (s Sink) empty(ctx context.Context, t *target) error {
	if t.IndexParent {
		err := s.Write(ctx, t.current.Pin(server.Command("dropIndexes", t.Spec.Name, "index", parentIndex)))
		if err != nil && !server.HasCode(err, server.CodeIndexNotFound) {
			return err
		}
	}
	if err := s.deleteAll(ctx, t.current, bson.D{}); err != nil || !t.Carried {
		return err
	}
	return s.finish(ctx, t, t.current) // the claim, which is about to go, is the only record of these
}
