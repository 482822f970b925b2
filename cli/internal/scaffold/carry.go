package scaffold

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/core"
)

// CanCarry reports whether the config can bring the whole schema: both URLs have one type, whose sink
// can do that, and the tables keep their names.
func (p *Project) CanCarry(sink core.Sink) bool {
	const namespace = "schema" // the option by which a connector may put bare names elsewhere
	_, able := sink.(core.Carrier)
	moved := p.Target.option(namespace) != p.Source.option(namespace)
	return able && p.Source.Type() == p.Target.Type() && !p.Normalize && !moved
}

// LeaveUnpicked adds to `leave_behind` each entity that is in all, and in neither picked nor views, so that a carry skips it.
// It returns picked without the entities that `leave_behind` covers.
func (p *Project) LeaveUnpicked(all, picked, views []core.Listing) []core.Listing {
	literal := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
	taken := map[string]bool{}
	for _, listing := range slices.Concat(picked, views) {
		taken[listing.Name] = true
	}
	for _, listing := range all {
		if !taken[listing.Name] {
			p.LeaveBehind = append(p.LeaveBehind, literal.Replace(cmp.Or(listing.Qualified, listing.Name)))
		}
	}
	return slices.DeleteFunc(picked, func(listing core.Listing) bool {
		return core.LeaveBehind(p.LeaveBehind).Covers("", cmp.Or(listing.Qualified, listing.Name))
	})
}

func (p *Project) carryYAML() string {
	if !p.Carry {
		return ""
	}
	return "carry:\n  - {from: " + p.Source.Name + ", to: " + p.Target.Name + "}\n"
}
