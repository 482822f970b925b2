package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// flowsPerStatement keeps the parameters few, and the join of flows to their partitions short.
const flowsPerStatement = 100

func (s *store) AddPartitions(ctx context.Context, run string, flows ...registry.NewPartitions) error {
	var statements []Statement
	for chunk := range slices.Chunk(flows, flowsPerStatement) {
		statement, err := s.addPartitions(run, chunk)
		if err != nil {
			return err
		}
		statements = append(statements, statement)
	}
	return s.write(ctx, lockIn(run, "partitions"), statements...)
}

// addPartitions makes one insert for several flows. All their partitions go in one list. Each flow has a row of
// values: its name, its first partition's index, and where its part of the list starts and ends.
func (s *store) addPartitions(run string, flows []registry.NewPartitions) (Statement, error) {
	var plans List
	var rows []string
	args := []any{nil, run}
	for _, flow := range flows {
		rows = append(rows, fmt.Sprintf("($%d, $%d, $%d, $%d)", len(args)+1, len(args)+2, len(args)+3, len(args)+4))
		args = append(args, flow.Flow, int64(flow.First), int64(len(plans)), int64(len(plans)+len(flow.Parts)))
		for _, part := range flow.Parts {
			plan, err := encode(part)
			if err != nil {
				return Statement{}, err
			}
			plans = append(plans, plan)
		}
	}
	args[0] = plans
	return s.sql(`
		with flows (name, first, skipped, ends) as (values `+strings.Join(rows, ", ")+`)
		insert into @partitions (run, flow, part, plan)
		select $2, name, first + n - 1 - skipped, item from flows join {list} on n > skipped and n <= ends
		where (select 1 from @partitions where run = $2 and flow = name and part = first) is null`, args...), nil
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
