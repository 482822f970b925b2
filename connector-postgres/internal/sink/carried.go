package sink

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

var _ registry.Carrier = (*Sink)(nil)

// refuseOwed refuses a run without `carry` if an earlier carry has unfinished steps on its tables.
func (s *Sink) refuseOwed(ctx context.Context, plans []registry.TargetPlan) error {
	var names []catalog.Name
	for _, plan := range plans {
		if name, err := s.db.Resolve(plan.Spec.Name); err == nil && plan.Exists && !plan.Spec.Carried && !plan.Spec.ReadOnly {
			names = append(names, name)
		}
	}
	if names == nil {
		return nil
	}
	return s.RefuseOwed(ctx, names)
}

// lifted says which triggers, rules and forced row security a transaction switches off while it changes carried tables.
func lifted(tables []table) session.Lifted {
	quiet := slices.ContainsFunc(tables, func(t table) bool { return t.TriggersOff })
	return session.Lifted{Tables: namesOf(only(tables, func(t table) bool { return t.TriggersOff || t.Unforced })), Reactions: quiet, EventTriggers: quiet}
}

func unforced(tables ...table) []catalog.Name {
	return namesOf(only(tables, func(t table) bool { return t.Unforced }))
}
