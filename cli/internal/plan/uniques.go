package plan

import (
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// Unique is a unique index of one of a tied flow's targets, by that one's place in the flow.
type Unique struct {
	Target  int      `json:"target"`
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
}

// findUniques lists the unique indexes whose clashes are settled before the load. It lists none if the target has
// other rows, or if the source has no key to order its records by. The sink then finds the clashes.
func (f *Flow) findUniques() {
	// A comparison plans with a mode of its own, so the config's mode is checked too.
	amongOthers := f.HoldsOthers() && (f.Config.Mode == core.ModeAppend || f.Config.Mode == core.ModeUpsert)
	if amongOthers || len(f.MainSource().Entity.Key) == 0 {
		return
	}
	for t, target := range f.Targets {
		for i := 0; target.Forecast != nil && i < len(target.Forecast.Uniques); i++ {
			unique := target.Forecast.Uniques[i]
			hasKey := len(target.Key) > 0 && !slices.ContainsFunc(target.Key, func(name string) bool { return !slices.Contains(unique.Columns, name) })
			if !unique.Late && !hasKey {
				f.Uniques = append(f.Uniques, Unique{t, unique.Name, unique.Columns})
			}
		}
	}
}
