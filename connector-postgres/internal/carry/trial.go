package carry

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// locks estimates how many a transaction holds after it has made the item.
func (it *item) locks() int {
	switch {
	case it.isRemark():
		return 1
	case it.Type == "TABLE", it.Type == "MATERIALIZED VIEW", it.Type == "FK CONSTRAINT":
		return 6
	}
	return 2
}

// lockBudget is how many locks one of our transactions may hold. The server's other users need the rest.
func (g *targetSurvey) lockBudget() int { return g.Locks / 2 }

// takesAll reports whether the target is known to take whatever the source has.
func (p *planner) takesAll() bool {
	return p.targetSurvey.Superuser && p.targetSurvey.Build == p.Build && !slices.ContainsFunc(p.kept(), func(it *item) bool {
		return it.Type == "EXTENSION" && it.object != nil && !slices.Contains(p.targetSurvey.Extensions, it.object.Name)
	})
}

// trial makes the schema, with no rows, in a transaction that never commits.
type trial struct {
	*planner
	tx *session.Tx
	// failed has the items that were refused, and those that need them.
	failed map[*item]bool
	place  map[*item]int
}

// tryOnTarget finds every object that the target refuses, whether for its syntax, a missing privilege or a missing extension. Only
// the server can say that for certain. To stay within the server's limit on locks, it tries a batch of tables at a time.
func (p *planner) tryOnTarget(ctx context.Context) error {
	if p.takesAll() {
		return nil
	}
	tx, _, err := p.target.Begin(ctx, p.mode())
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	r := trial{planner: p, tx: tx, failed: map[*item]bool{}, place: map[*item]int{}}
	items := slices.DeleteFunc(slices.Concat(p.kept(), p.trialOnly), func(it *item) bool { return it.Type == refresh })
	for i, it := range items {
		r.place[it] = i
	}
	// A function's body may need any type or function, and the dump doesn't say which.
	base := map[*item]bool{}
	for _, it := range items {
		if it.Class != pgClass && it.object != nil && it.object.Relation == 0 && traitsOf[it.Type].phase == "" || it.Type == "SCHEMA" {
			r.gather(it, base, nil)
		}
	}
	if err := r.try(ctx, base); err != nil {
		return err
	}
	batch, locks, tried := map[*item]bool{}, 0, map[*item]bool{}
	for i, it := range items {
		if !tried[it] {
			locks += r.gather(it, batch, base)
		}
		if locks < p.targetSurvey.lockBudget()/2 && i < len(items)-1 {
			continue
		}
		if err := r.tryAndForget(ctx, batch); err != nil {
			return err
		}
		for it := range batch {
			tried[it] = true
		}
		batch, locks = map[*item]bool{}, 0
	}
	return nil
}

// gather adds an item and all that it needs to a batch, and returns the locks that this adds.
func (r trial) gather(it *item, batch, base map[*item]bool) (locks int) {
	if batch[it] || base[it] || it.left != "" {
		return 0
	}
	batch[it] = true
	for _, needed := range it.needs {
		locks += r.gather(needed, batch, base)
	}
	return locks + it.locks()
}

func (r trial) tryAndForget(ctx context.Context, batch map[*item]bool) error {
	_, err := session.Exec(ctx, r.tx, "SAVEPOINT batch")
	if err == nil {
		err = r.try(ctx, batch)
	}
	if err == nil {
		_, err = session.Exec(ctx, r.tx, "ROLLBACK TO batch", "RELEASE batch")
	}
	return session.Classify(err)
}

func (r trial) try(ctx context.Context, batch map[*item]bool) error {
	var items []*item
	for it := range batch {
		items = append(items, it)
	}
	slices.SortFunc(items, func(a, b *item) int { return r.place[a] - r.place[b] })
	remedy := ""
	if r.targetSurvey.Version < r.Version {
		remedy = fmt.Sprintf("copy into PostgreSQL %d or later, as the target has %d", r.Version, r.targetSurvey.Version)
	}
	for {
		items = slices.DeleteFunc(items, func(it *item) bool {
			r.failed[it] = r.failed[it] || slices.ContainsFunc(it.needs, func(needed *item) bool { return r.failed[needed] })
			return r.failed[it]
		})
		if len(items) == 0 {
			return nil
		}
		scripts := make([]script, min(len(items), scriptsPerTrip))
		for i := range scripts {
			scripts[i] = r.scriptOf(items[i], false)
		}
		made, refused, err := r.details.try(ctx, r.tx, scripts)
		if err != nil {
			return session.Classify(err)
		}
		if items = items[made:]; refused != nil {
			r.failed[items[0]], scripts[made].Secret = true, items[0].holdsSecrets()
			r.problems = append(r.problems, scripts[made].problem(refused, remedy))
		}
	}
}
