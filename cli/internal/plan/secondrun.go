package plan

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/targets"
	"github.com/ferry-migrate/ferry/core"
)

// adviseSync suggests a sync after an insert was refused, if every target with rows was filled by a finished run. It suggests a dry
// run of it, because a sync deletes rows too.
func (p *planner) adviseSync() {
	filled := false
	for _, flow := range p.Flows {
		for t, record := range flow.Records {
			if flow.Mode != core.ModeInsert || flow.Seen[t].Rows == 0 {
				continue
			}
			if filled = true; record.Run == "" || record.Progress != targets.Finished || len(record.Owed) > 0 {
				return
			}
		}
	}
	if i := slices.IndexFunc(p.problems, func(d diag.Diagnostic) bool { return d.Code == diag.TargetRefused }); filled && i >= 0 {
		p.problems[i].Next = "run --dry-run --mode sync"
	}
}
