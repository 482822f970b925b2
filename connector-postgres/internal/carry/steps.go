package carry

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

var phases = []registry.CarryPhase{registry.PhaseBefore, registry.PhaseKeys, registry.PhaseLoad, registry.PhaseAfter, registry.PhaseVerified}

// finalOrder is the order of the last phase. Event triggers come late, so that none fires for our own DDL.
var finalOrder = []string{forcedRowSecurity, refresh, "ACL", "DEFAULT ACL", "EVENT TRIGGER", setting}

// KeysFirst reports whether a carried table gets its unique indexes before the load, because the flow
// may give two rows one key, or finds rows by it.
func KeysFirst(spec *registry.TargetSpec) bool {
	return !spec.Whole || spec.Mode != registry.ModeInsert
}

// arrange gives each item its phase, and sorts the items by phase.
func (p *planner) arrange() {
	for _, it := range p.items {
		it.phase = cmp.Or(it.phase, traitsOf[it.Type].phase, registry.PhaseBefore)
		if it.phase == registry.PhaseLoad {
			p.placeWithTable(it)
		}
		if p.Followed && it.waitsForCutover() {
			it.phase = registry.PhaseVerified
		}
		for _, needed := range it.needs {
			switch {
			case needed.phase == "" || needed.phase == registry.PhaseBefore || needed.left != "":
			case it.isRemark() && it.phase == registry.PhaseBefore:
				it.phase, it.target = needed.phase, needed.target
			case it.phase != registry.PhaseVerified && (needed.phase != it.phase || needed.target != it.target):
				it.phase, it.target = registry.PhaseAfter, ""
			}
		}
	}
	rank := func(it *item) int {
		switch {
		case it.phase == registry.PhaseVerified && it.isRemark() && it.Type != "ACL":
			return 10 + slices.Index(finalOrder, it.subject().Type)
		case it.phase == registry.PhaseVerified:
			return 10 + slices.Index(finalOrder, it.Type)
		case it.phase == registry.PhaseBefore && it.Type == "ACL": // after row security is on
			return 1
		}
		return 2 * slices.Index(phases, it.phase)
	}
	slices.SortStableFunc(p.items, func(a, b *item) int { return rank(a) - rank(b) })
}

// placeWithTable has an index or the like wait for its table's flow.
func (p *planner) placeWithTable(it *item) {
	var spec *registry.TargetSpec
	if tables := p.tablesOf(it); len(tables) > 0 {
		spec = p.flows[tables[0].Root]
	}
	enforces := it.kind() == registry.UniqueIndexes || it.kind() == registry.PrimaryKeys ||
		it.Type == "INDEX ATTACH" && !slices.ContainsFunc(it.needs, func(needed *item) bool { return needed.phase != registry.PhaseBefore })
	switch {
	case spec == nil:
		it.phase = registry.PhaseAfter
	case enforces && KeysFirst(spec) && !strings.HasSuffix(it.Statements[0], "NOT VALID"):
		it.phase = registry.PhaseBefore
	case enforces && p.Followed && it.indexes(spec.Key):
		it.phase = registry.PhaseKeys
	default:
		it.target = spec.Name
	}
}

// tablesOf returns the tables and views that making an item locks, its own first.
func (p *planner) tablesOf(it *item) (tables []relation) {
	if it.object != nil && it.object.Relation != 0 {
		tables = append(tables, p.relations[it.object.Relation])
	}
	for _, needed := range it.needs {
		if table, ok := p.relations[needed.OID]; ok && needed.Class == pgClass && !slices.Contains(tables, table) {
			tables = append(tables, table)
		}
	}
	return tables
}

// draft is a step on its way to the plan.
type draft struct {
	registry.CarryStep
	work
	items []*item
	locks int
	// beside marks a step before the load that may run along with others that are so marked.
	beside bool
}

func (p *planner) add(d *draft, it *item) {
	d.items, d.Scripts, d.locks = append(d.items, it), append(d.Scripts, p.scriptOf(it, true)), d.locks+it.locks()
}

func newDraft(phase registry.CarryPhase, kind registry.StepKind, name string, w work) *draft {
	return &draft{CarryStep: registry.CarryStep{Step: registry.Step{Kind: kind, Name: name}, Phase: phase}, work: w}
}

func keyOf(step registry.CarryStep) string { return string(step.Kind) + " " + step.Name }

const (
	stepRows      registry.StepKind = "rows"
	stepSequences registry.StepKind = "sequences"
)

// drafts returns every step that a new target needs, in order.
func (p *planner) drafts() []*draft {
	var early []*item
	var late []*draft
	stepOf := map[*item]*draft{}
	for _, it := range p.kept() {
		switch d := stepOf[it.subject()]; {
		case len(it.Statements) == 0:
			continue
		case it.phase == registry.PhaseBefore:
			early = append(early, it)
			continue
		case it.isRemark() && d != nil && d.Phase == it.phase:
			stepOf[it] = d
		default:
			stepOf[it] = p.draftOf(it)
			late = append(late, stepOf[it])
		}
		p.add(stepOf[it], it)
	}
	all := slices.Concat(p.earlyDrafts(early), p.dataDrafts(), late)
	slices.SortStableFunc(all, func(a, b *draft) int { return slices.Index(phases, a.Phase) - slices.Index(phases, b.Phase) })
	if p.Followed {
		p.splitAtCutover(all)
	}
	return all
}

func (p *planner) draftOf(it *item) *draft {
	d := newDraft(it.phase, cmp.Or(traitsOf[it.Type].step, registry.StepKind(strings.ToLower(it.Type))), it.name(), work{})
	if d.Target = it.target; it.Type == "FK CONSTRAINT" && it.object != nil {
		table := p.relations[it.object.Relation]
		d.ForeignKey = &foreignKey{Table: table.Name.SQL(), Name: it.object.Name}
		if spec := p.flows[table.Root]; spec != nil {
			d.ForeignKey.Target = spec.Name
		}
	}
	return d
}

// rowsDraft adds rows to an extension's table before the load, since a check on the flows' rows may look in it.
func rowsDraft(table extensionTable) *draft {
	return newDraft(registry.PhaseBefore, stepRows, table.Name.String(), work{ExtensionTable: &table})
}

func (p *planner) dataDrafts() (drafts []*draft) {
	var sequences []catalog.Name
	for _, table := range p.details.ExtensionTables {
		if table.Sequence {
			sequences = append(sequences, table.Name)
		} else {
			drafts = append(drafts, rowsDraft(table))
		}
	}
	// What destroys data waits for every flow, and so for the checks of their sources.
	if p.Mirrors && len(drafts) > 0 {
		drafts = append(drafts, newDraft(registry.PhaseAfter, stepRows, "changed in extensions' tables", work{ExtensionChanges: true}))
	}
	if p.details.LargeObjects != nil {
		waits := !p.Fresh && p.destroys()
		if drafts = append(drafts, newDraft(registry.PhaseLoad, stepRows, "large objects", work{LargeObjects: true, OnlyNew: waits})); waits {
			drafts = append(drafts, newDraft(registry.PhaseAfter, stepRows, "changed large objects", work{LargeObjects: true}))
		}
	}
	for _, r := range p.Relations {
		if r.Kind == "S" && p.carries(address{pgClass, r.OID}) {
			sequences = append(sequences, r.Name)
		}
	}
	phase := registry.PhaseAfter
	if p.Followed {
		phase = registry.PhaseVerified
	}
	for chunk := range slices.Chunk(sequences, max(p.targetSurvey.lockBudget()/4, 1)) {
		drafts = append(drafts, newDraft(phase, stepSequences, "starting with "+chunk[0].String(), work{Sequences: chunk}))
	}
	return drafts
}

// schedule turns drafts into steps. A step comes after those that it needs, and after those whose locks it would wait for.
func (p *planner) schedule(drafts []*draft) error {
	type lock struct {
		phase registry.CarryPhase
		table uint32
	}
	// writers has the last step to hold each lock alone, and readers the steps that have shared it since.
	writers, readers, placeOf := map[lock][]int{}, map[lock][]int{}, map[*item]int{}
	for i, d := range drafts {
		var tables []relation
		if d.Phase == registry.PhaseBefore || d.Phase == registry.PhaseVerified {
			tables = []relation{{}} // the whole schema
		} else if len(d.items) > 0 {
			tables = p.tablesOf(d.items[0])
		}
		for _, table := range tables {
			held := lock{d.Phase, table.Root}
			if d.Phase == registry.PhaseLoad || d.Phase == registry.PhaseKeys { // these leave the other partitions alone
				held.table = table.OID
			}
			if d.After = append(d.After, writers[held]...); d.Kind == registry.StepIndex || d.beside {
				if n := len(readers[held]); d.beside && n >= lanes {
					d.After = append(d.After, readers[held][n-lanes])
				}
				readers[held] = append(readers[held], i)
			} else {
				d.After, writers[held], readers[held] = append(d.After, readers[held]...), []int{i}, nil
			}
		}
		for _, it := range d.items {
			placeOf[it] = i
			for _, needed := range it.needs {
				if earlier, ok := placeOf[needed]; ok && drafts[earlier].Phase == d.Phase {
					d.After = append(d.After, earlier)
				}
			}
		}
		slices.Sort(d.After)
		d.After = slices.DeleteFunc(slices.Compact(d.After), func(earlier int) bool { return earlier == i })
		detail, err := json.Marshal(d.work)
		if err != nil {
			return err
		}
		d.Detail = detail
		for _, s := range d.Scripts {
			d.Shown = append(d.Shown, s.SQL...)
		}
		p.plan.Steps = append(p.plan.Steps, d.CarryStep)
	}
	return nil
}
