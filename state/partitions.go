package state

import (
	"context"
	"errors"

	"github.com/ferry-migrate/ferry/registry"
)

func (s *store) AddPartitions(ctx context.Context, run, flow string, first int, parts []registry.PlannedPartition) error {
	plans := make(List, len(parts))
	for i, part := range parts {
		var err error
		if plans[i], err = encode(part); err != nil {
			return err
		}
	}
	return s.write(ctx, lockIn(run, "flow "+flow), s.sql(`
		insert into @partitions (run, flow, part, plan)
		select $2, $3, $4 + n, item from {list}
		where not exists (select 1 from @partitions where run = $2 and flow = $3 and part = $4)`,
		plans, run, flow, int64(first)))
}

// ofFlow is a condition on the run in $1 and, unless it is empty, the flow in $2.
func ofFlow(flow string) string {
	if flow == "" {
		return `run = $1`
	}
	return `run = $1 and flow = $2`
}

func (s *store) Partitions(ctx context.Context, run, flow string) ([]registry.PartitionState, error) {
	var states []registry.PartitionState
	err := s.read(ctx, s.sql(`
		select flow, part, plan, summary, attempts, case
			when summary is not null then '`+string(registry.PartitionDone)+`'
			when term in (select term from @owners where expires > {now}) then '`+string(registry.PartitionLeased)+`'
			when failed = 1 then '`+string(registry.PartitionFailed)+`'
			else '`+string(registry.PartitionPending)+`' end
		from @partitions where `+ofFlow(flow)+` order by flow, part`, run, flow).each(func(row Row) error {
		state := registry.PartitionState{PartitionID: idIn(run, row), Status: registry.PartitionStatus(row.Bytes(5))}
		var err error
		state.Attempts, err = decodeAttempts(string(row.Bytes(4)))
		err = errors.Join(err, decode(row.Bytes(2), &state.Plan), decode(row.Bytes(3), &state.Summary))
		states = append(states, state)
		return err
	}))
	return states, err
}

func (s *store) EachRejection(ctx context.Context, run, flow string, visit func(registry.PartitionID, registry.Rejection) error) error {
	return s.read(ctx, s.sql(`
		select flow, part, letter from @dead_letters where `+ofFlow(flow)+` order by flow, part, n`,
		run, flow).each(func(row Row) error {
		rejection, err := decodeLetter(row.Bytes(2))
		if err != nil {
			return err
		}
		return visit(idIn(run, row), rejection)
	}))
}

// idIn reads a row that starts with a flow and a partition's index.
func idIn(run string, row Row) registry.PartitionID {
	return registry.PartitionID{Run: run, Flow: string(row.Bytes(0)), Index: int(row.Int(1))}
}
