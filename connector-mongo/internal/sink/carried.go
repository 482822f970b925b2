package sink

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/carry"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/source"
	"github.com/ferry-migrate/ferry/registry"
)

var _ registry.Carrier = Sink{}

func (s Sink) PlanCarry(ctx context.Context, request registry.CarryRequest) (registry.CarryPlan, error) {
	return carry.Into(s.Database).PlanCarry(ctx, request)
}

func (s Sink) Carry(plan registry.CarryPlan, from registry.Source) (registry.Carry, error) {
	return carry.Into(s.Database).Carry(plan, from)
}

// refuseOwed refuses a run that has no `carry` if an earlier run's carry still owes steps on one of its collections.
func (s Sink) refuseOwed(ctx context.Context, specs []registry.TargetSpec, catalog server.Catalog) error {
	var names []string
	for _, spec := range specs {
		if !spec.Carried && !spec.ReadOnly && catalog[spec.Name].Name != "" {
			names = append(names, spec.Name)
		}
	}
	if names == nil {
		return nil
	}
	return carry.Into(s.Database).RefuseOwed(ctx, names)
}

// expectCarried plans a target that does not exist yet, and that the carry will create. Under `replace` the staging collection
// needs the same options.
func (p *planner) expectCarried() error {
	original, err := source.DetailOf(*p.Spec.Source)
	if p.Spec.Mode == registry.ModeReplace {
		p.detail.Options = carry.StagingOptions(original.Collection)
	}
	return err
}

// A time series doesn't keep _id unique, and can't replace a measurement. So it is loaded as a target with no key, whose
// documents bring their own _id. Its source is one partition, and a repeat of that partition first empties the time series.

// isSeries reports whether a target is a time series, or will be carried as one.
func isSeries(spec registry.TargetSpec, catalog server.Catalog) bool {
	if existing, found := catalog[spec.Name]; found || !spec.Carried {
		ownKey := len(spec.Key) > 0 && !slices.Equal(spec.Key, idPath) // it is compared with the _id, as in any collection
		return existing.Kind == server.KindTimeSeries && (spec.Carried || spec.ReadOnly && !ownKey)
	}
	original, _ := source.DetailOf(*spec.Source) // expectCarried reports an error
	return original.Kind == server.KindTimeSeries
}

func (p *planner) checkSeries() {
	if mode := p.Spec.Mode; p.Spec.ReadOnly {
		return
	} else if mode == registry.ModeUpsert || mode == registry.ModeReplace || mode == registry.ModeInsert && p.HadRows {
		p.refuse("", "use `mode: sync`", "`%s` is a time series, which can't be loaded with `mode: %s` now", p.Spec.Name, mode)
	}
}

func (w *writer) isSeries() bool { return w.collection.Kind == server.KindTimeSeries }

// emptySeries removes what an earlier attempt wrote to a time series.
func (t *txn) emptySeries(ctx context.Context) error {
	for _, o := range t.outlets {
		if !o.isSeries() || t.first {
			continue
		}
		if t.lease.Index > 0 {
			return registry.Refusal{{Subject: o.plan.Spec.Name, Message: "a retry into a time series was cut short, and its measurements can't be told from the others", Help: "run again with `--mode sync`"}}
		}
		// Before version 7, the server takes no filter on a time series' measurements, so the permit's condition is left out.
		everything := server.Command("deletes", bson.A{server.Command("q", bson.D{}, "limit", 0)})
		if _, err := o.run(ctx, "delete", func(bson.D) bson.D { return everything }); err != nil {
			return err
		}
	}
	return nil
}

// handle returns the value that a deletion finds a document by: its _id or, in a time series, the whole measurement.
func (w *writer) handle(document []byte) rawbson.Value {
	if w.isSeries() {
		return rawbson.Doc(document)
	}
	return rawbson.Doc(document).Field("_id")
}

// removeHandled deletes documents by their handles. Each handle comes wrapped as {_id: handle}. Deleting a single measurement
// takes MongoDB 7.
func (w *writer) removeHandled(ctx context.Context, documents []*document) error {
	if !w.isSeries() {
		return w.removeIDs(ctx, idsOf(documents), nil)
	}
	failures, err := w.send(ctx, bulk{"delete", "deletes", func(dst []byte, d *document) []byte {
		dst, statement := rawbson.Begin(dst)
		dst, query := rawbson.Begin(rawbson.AppendName(dst, rawbson.Document, "q"))
		for it := rawbson.Walk(d.id().Data); it.Next(); {
			if server.Addressable(string(it.Name())) {
				dst = appendEquals(dst, string(it.Name()), it.Value())
			}
		}
		dst = rawbson.AppendField(dst, "$expr", deleteCondition)
		dst = append(rawbson.AppendName(rawbson.End(dst, query), rawbson.Int32, "limit"), 1, 0, 0, 0)
		return rawbson.End(dst, statement)
	}}, documents)
	if err == nil && len(failures) > 0 {
		return failures[0].cause
	}
	return err
}
