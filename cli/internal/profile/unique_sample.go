package profile

import (
	"cmp"
	"context"
	"slices"
)

// readSuspectedFields reads all the values of the sampled unique fields that some field seems to refer to, and counts the overlaps
// again. That shows whether they are unique beyond the sample, and which references dangle.
func (t *profiler) readSuspectedFields(ctx context.Context, sources, targets []*candidate) error {
	type name struct {
		entity *reader
		text   string
	}
	byName, byTop := map[name]*candidate{}, map[name]*reader{}
	for _, to := range targets {
		byName[name{to.entity, to.bare}] = cmp.Or(byName[name{to.entity, to.bare}], to)
	}
	suspected, echoes := map[*candidate]bool{}, map[[2]*candidate]bool{}
	for _, from := range sources {
		for _, o := range from.overlaps {
			echoes[[2]*candidate{from, o.to}] = o.isEcho()
		}
		if o := from.likeliest(func(o *overlap) bool { return o.found() > o.empty }); o != nil {
			suspected[o.to] = true
		}
		for entity, rest := range from.mentions {
			if to := byName[name{entity, rest}]; to != nil && !echoes[[2]*candidate{from, to}] {
				suspected[to] = true
			}
		}
	}
	var readers []*reader
	targets = slices.DeleteFunc(slices.Clone(targets), func(to *candidate) bool {
		to.unproven = to.entity.result.Sampled
		return to.entity.result.Sampled && (!suspected[to] || to.top == "")
	})
	for _, to := range targets {
		if top := (name{to.entity, to.top}); to.entity.result.Sampled && byTop[top] == nil {
			byTop[top] = to.entity.ofField(to.top)
			readers = append(readers, byTop[top])
		}
	}
	if len(readers) == 0 {
		return nil
	}
	if err := t.pass(ctx, readers); err != nil {
		return err
	}
	for _, to := range targets {
		if r := byTop[name{to.entity, to.top}]; r != nil {
			if n := to.entity.root.counterpart(r.root, to.node); n != nil {
				to.all, to.unproven = &tally{node: n}, n.count(to.kind().kind) != n.scalars()
			}
		}
	}
	err := t.countOverlaps(ctx, sources, targets)
	for _, from := range sources { // a record that is read again has a new tag, so only the first count could tell an echo
		from.overlaps = slices.DeleteFunc(from.overlaps, func(o *overlap) bool { return echoes[[2]*candidate{from, o.to}] })
	}
	return err
}
