package target

import (
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// changesAtOnce reports whether one transaction changes the table, with all that are linked to it in the same mode.
func (d *draft) changesAtOnce() bool {
	return d.spec.Mode == registry.ModeReplace || d.spec.Mode == registry.ModeSync
}

// takesChanges reports whether rows are put and deleted by key.
func (d *draft) takesChanges() bool { return d.spec.Mode == registry.ModeSync || d.spec.Followed }

// groups returns the targets by the transaction that replaces or syncs them. Each other target is alone.
func (p *planner) groups() (groups [][]*draft) {
	links, firstOfFlow, named := map[*draft][]*draft{}, map[string]*draft{}, map[string]*draft{}
	link := func(a, b *draft) {
		if b != nil && a.changesAtOnce() && a.spec.Mode == b.spec.Mode {
			links[a], links[b] = append(links[a], b), append(links[b], a)
		}
	}
	for _, d := range slices.Backward(p.drafts) {
		firstOfFlow[d.spec.Flow], named[d.spec.Name] = d, d
	}
	for _, d := range p.drafts {
		link(d, firstOfFlow[d.spec.Flow])
		for _, reference := range d.plan.References {
			link(d, named[reference.Target])
		}
	}
	seen := map[*draft]bool{}
	for _, first := range p.drafts {
		var group []*draft
		for next := []*draft{first}; len(next) > 0; next = next[1:] {
			if d := next[0]; !seen[d] {
				seen[d], group, next = true, append(group, d), append(next, links[d]...)
			}
		}
		if len(group) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// locks counts those that a transaction takes for the table: ferry's own, and one for each table and index, staging's too.
func (d *draft) locks() int {
	own := max(d.hooks.Relations, 1) + len(d.Steps)
	if d.Staged {
		return 1 + own + min(own, 1+len(d.Constraints))
	}
	return 1 + own
}

// checkLocks refuses a transaction that the server's table of locks may have no room for.
func (p *planner) checkLocks(group []*draft) {
	locks := 0
	for _, d := range group {
		locks += d.locks()
	}
	if d := group[0]; d.changesAtOnce() && locks > p.limits.Locks {
		p.refuse(d, "", fmt.Sprintf("multiply `max_locks_per_transaction` by %d and restart the server, or load fewer of these tables", locks/p.limits.Locks+1),
			"`%s` and %d related tables change in one transaction, which takes about %d locks, and the server has room for %d",
			d.spec.Name, len(group)-1, locks, p.limits.Locks)
	}
}

// checkPublications refuses the updates and deletes that a publication would make the server refuse.
func (p *planner) checkPublications(d *draft) {
	events, publications := d.events(), d.hooks.Unpublishable
	if d.spec.Mode == registry.ModeUpsert && !d.Merges && !d.spec.Followed {
		events &^= Update
	}
	if !d.plan.HadRows && d.changesAtOnce() && !d.spec.Followed {
		return
	}
	if d.existing == nil && len(d.plan.Key) == 0 {
		publications = p.limits.Publications[d.Name.Schema]
	}
	if names := hookNames(publications, events, "A"); len(names) > 0 {
		help := "give it a primary key, or run: ALTER TABLE " + d.Name.SQL() + " REPLICA IDENTITY FULL"
		if d.existing == nil {
			help = "give it a `key:`, or create it beforehand with REPLICA IDENTITY FULL"
		}
		p.refuse(d, "", help, "the rows of `%s` can't be updated or deleted, as it has no replica identity that suits the publication %s", d.spec.Name, Listed(names))
	}
}
