package command

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

// checkIDReuse refuses a map whose ids, given for another database or by a run that was undone,
// may be those of rows that ferry did not write.
func (s *session) checkIDReuse(ctx context.Context, p *plan.Plan, runs []core.RunInfo) (problems diag.List) {
	strangers, err := s.neverLoaded(ctx, p, runs)
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	for _, holder := range strangers {
		lowest, err := s.lowestID(ctx, work.IDMap(p.Name, holder.Map))
		if err != nil {
			return s.connections.ExplainStore(err)
		}
		if name := holder.Flow.Targets[holder.Target].Spec.Name; lowest > 0 && lowest <= holder.Highest {
			problems.Add(diag.New(diag.IDsTaken, plan.Place(holder.Flow, name, ""),
				"the map `%s` has given ids from %d, and `%s` has rows up to %d that no run of this config loaded", holder.Map, lowest, name, holder.Highest).
				WithHelp("for new ids, give the config another `name:` or state store; if those rows are ferry's, moved here since, pass --reuse-ids"))
		}
	}
	return problems
}

// neverLoaded returns the holders that no earlier run which still stands has loaded with their maps.
func (s *session) neverLoaded(ctx context.Context, p *plan.Plan, runs []core.RunInfo) ([]plan.IDHolder, error) {
	holders := slices.Clone(p.IDHolders)
	for i := 0; i < len(runs) && len(holders) > 0; i++ {
		j, err := journal.Open(ctx, s.connections.Store, runs[i].ID)
		if err != nil {
			return nil, err
		}
		holders = slices.DeleteFunc(holders, func(holder plan.IDHolder) bool {
			_, used := j.Plan.IDFloors[holder.Map]
			return used && j.Plan.Name == p.Name && j.Header.Status != journal.Undone && slices.ContainsFunc(j.Plan.Flows, func(flow *plan.Flow) bool {
				return slices.Contains(flow.Addresses, holder.Flow.Addresses[holder.Target])
			})
		})
	}
	return holders, nil
}

// lowestID returns 0 for a map that has given none.
func (s *session) lowestID(ctx context.Context, name string) (lowest int64, err error) {
	found := errors.New("found")
	err = s.connections.Store.EachID(ctx, name, func(_ string, id int64) error {
		lowest = id
		return found
	})
	if lowest > 0 {
		return lowest, nil
	}
	return 0, err
}
