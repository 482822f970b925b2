package plan

import (
	"context"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// leaveBehind joins the config's entries and those of the command line.
func leaveBehind(cfg *config.Config, flags []string) core.LeaveBehind {
	entries := slices.Clone(flags)
	for _, entry := range cfg.LeaveBehind {
		entries = append(entries, entry.Value)
	}
	slices.Sort(entries)
	return slices.Compact(entries)
}

// noteLeaveBehindNames collects the qualified names that `leave_behind` could match.
func (p *planner) noteLeaveBehindNames(names ...string) {
	p.leaveBehindNames = append(p.leaveBehindNames, names...)
}

// checkLeaveBehind refuses an entry that matches nothing: a misspelt one would bring what was to stay behind.
func (p *planner) checkLeaveBehind(context.Context) {
	var kinds []string
	for _, kind := range core.ObjectKinds() {
		kinds = append(kinds, string(kind))
	}
	for _, entry := range p.LeaveBehind.Names() {
		if (core.LeaveBehind{entry}).Covers("", p.leaveBehindNames...) {
			continue
		}
		var at diag.Position
		if i := slices.IndexFunc(p.cfg.LeaveBehind, func(name config.Name) bool { return name.Value == entry }); i >= 0 {
			at = p.cfg.LeaveBehind[i].At
		}
		code, where := diag.NothingToLeave, "the source"
		if p.Partial {
			code, where = diag.NothingToLeaveHere, "the flows that --flow picks"
		}
		p.problems.Add(diag.New(code, at, "`%s` is no kind that can be left behind, and matches nothing in %s", entry, where).
			WithHelp("give a qualified name, a glob of such names, or one of %s", strings.Join(kinds, ", ")).
			Suggesting(entry, slices.Concat(kinds, p.leaveBehindNames)))
	}
}
