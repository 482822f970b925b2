package carry

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/ddl"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// lanes is how many steps may make tables at once. They share the budget of locks.
	lanes = 8
	// laneLocks is the size of such a step: about 25 tables, which are worth a commit.
	laneLocks = 150
)

// earlyDrafts groups the items that come before the load into steps. They run in the dump's order, except that a long run of plain
// tables is split among steps that run in parallel.
func (p *planner) earlyDrafts(items []*item) (drafts []*draft) {
	begin := func(beside bool) *draft {
		d := newDraft(registry.PhaseBefore, registry.StepSchema, fmt.Sprint("part ", len(drafts)+1), work{})
		d.beside, drafts = beside, append(drafts, d)
		return d
	}
	var current *draft
	for len(items) > 0 {
		stretch, locks := 0, 0
		for ; stretch < len(items) && p.standsApart(items[stretch]); stretch++ {
			locks += items[stretch].locks()
		}
		if locks >= 2*laneLocks {
			p.shareOut(items[:stretch], begin)
			items, current = items[stretch:], nil
			continue
		}
		stretch = max(stretch, 1)
		for _, it := range items[:stretch] {
			if current == nil || current.locks+it.locks() > p.targetSurvey.lockBudget() {
				current = begin(false)
			}
			p.add(current, it)
		}
		items = items[stretch:]
	}
	if len(drafts) == 1 {
		drafts[0].Name = "tables, types, functions and views"
	}
	return drafts
}

// shareOut puts each item of a stretch in the last step that has something it needs, or else in the newest step.
func (p *planner) shareOut(items []*item, begin func(beside bool) *draft) {
	var steps []*draft
	placeOf, most := map[*item]int{}, min(laneLocks, p.targetSurvey.lockBudget()/lanes)
	for _, it := range items {
		place := -1
		for _, needed := range it.needs {
			if earlier, ok := placeOf[needed]; ok && it.Type != "TABLE" {
				place = max(place, earlier)
			}
		}
		if place < 0 {
			if steps == nil || steps[len(steps)-1].locks+it.locks() > most {
				steps = append(steps, begin(true))
			}
			place = len(steps) - 1
		}
		placeOf[it] = place
		p.add(steps[place], it)
	}
}

// standsApart reports whether an item can be created in parallel with others, as long as the dependencies in the dump are
// respected.
func (p *planner) standsApart(it *item) bool {
	if it.Type != "TABLE" {
		return it.Type == "SEQUENCE" || it.Type == "SEQUENCE OWNED BY" || it.Type == "COMMENT" && it.subject().Class == pgClass
	}
	if table := p.relations[it.OID]; table.Kind != catalog.Table || ddl.MayClashWithArrayType(table.Name.Name) {
		return false
	}
	// A function's body may need any table, and the dump doesn't say which. A parent is locked by its child.
	return !slices.ContainsFunc(it.needs, func(needed *item) bool {
		return !slices.Contains([]string{"SCHEMA", "EXTENSION", "TYPE", "DOMAIN", "COLLATION", "SEQUENCE"}, needed.Type)
	})
}
