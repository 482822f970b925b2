package sink

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// Each table is always counted up to sureCount rows. The larger ones then share countingTime, and one that isn't counted by then
	// is reported as being at its limit.
	sureCount    = 10_000
	countingTime = 500 * time.Millisecond
)

// lookUp returns the status of some tables with their whole records. It waits for no lock on them.
func (s *Sink) lookUp(ctx context.Context, names []catalog.Name) (status map[catalog.Name]*owntables.Status, err error) {
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		found, err := s.own.Find(ctx, tx, owntables.Reading)
		if err == nil {
			status, err = s.own.Status(ctx, tx, names, found.Detail())
		}
		return err
	})
	return status, err
}

// Inspect implements [registry.Keeper].
func (s *Sink) Inspect(ctx context.Context, requests []registry.InspectRequest) ([]registry.TargetState, error) {
	names := make([]catalog.Name, len(requests))
	var wanted []catalog.Name
	for i, request := range requests {
		var err error
		if names[i], err = s.db.Resolve(request.Name); err == nil { // Plan says what is wrong with the others
			wanted = append(wanted, names[i], s.staging(names[i]).Name)
		}
	}
	status, err := s.lookUp(ctx, wanted)
	if err != nil {
		return nil, err
	}
	states := make([]registry.TargetState, len(requests))
	var counts []count
	for i, request := range requests {
		found, staging := status[names[i]], s.staging(names[i])
		if found == nil {
			states[i].Record.Target = request.Name
			continue
		}
		states[i] = found.State()
		if request.Count > 0 && found.Readable {
			counts = append(counts, count{target.Relation{Name: names[i], Partitioned: found.Partitioned}, request.Count, &states[i].Rows})
		}
		if request.Count > 0 && status[staging.Name].Readable && found.Record.Prepared != nil && !found.Record.Published {
			counts = append(counts, count{staging, request.Count, &states[i].Staged})
		}
	}
	return states, s.countAll(ctx, counts)
}

// count is a table to count the rows of, up to a limit.
type count struct {
	target.Relation
	limit int64
	rows  *int64
}

func (c count) upTo(limit int64) string {
	return fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) some_rows", c.Rows(), min(limit, c.limit))
}

func (s *Sink) countAll(ctx context.Context, counts []count) error {
	mode := s.readingMode()
	mode.RowSecurity = true // Plan refuses a table whose policies were not expected
	var large []count
	names := make([]catalog.Name, len(counts))
	for i, c := range counts {
		names[i] = c.Name
	}
	var err error
	if len(names) > 0 {
		if mode.Unforced, err = s.Forced(ctx, names); err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(counts, target.Chunk) {
		queries := make([]string, len(chunk))
		for i, c := range chunk {
			queries[i] = c.upTo(sureCount)
		}
		results, err := s.query(ctx, mode, queries...)
		if err != nil {
			return err
		}
		for i, c := range chunk {
			if *c.rows = firstNumber(results[i]); *c.rows == sureCount && c.limit > sureCount {
				*c.rows, large = c.limit, append(large, c)
			}
		}
	}
	until := time.Now().Add(countingTime)
	for _, c := range large {
		results, err := s.query(ctx, mode, fmt.Sprint("SET LOCAL statement_timeout = ", max(time.Until(until).Milliseconds(), 1)), c.upTo(c.limit))
		if session.HasCode(err, "57014") && ctx.Err() == nil {
			break
		}
		if err != nil {
			return err
		}
		*c.rows = firstNumber(results[1])
	}
	return nil
}

// query runs statements as one transaction, in one round trip, so that a process that freezes holds no lock.
func (s *Sink) query(ctx context.Context, mode session.Mode, statements ...string) ([]*pgconn.Result, error) {
	tx, results, err := s.db.Begin(ctx, mode, append(statements, "COMMIT")...)
	if err == nil {
		tx.Rollback(ctx)
	}
	return results, err
}

// firstNumber reads the first value of a result, which is 0 if it is null or absent.
func firstNumber(result *pgconn.Result) int64 {
	if len(result.Rows) == 0 {
		return 0
	}
	n, _ := strconv.ParseInt(string(result.Rows[0][0]), 10, 64)
	return n
}

// Records implements [registry.Keeper].
func (s *Sink) Records(ctx context.Context) (records []registry.TargetRecord, err error) {
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		found, err := s.own.Find(ctx, tx, owntables.Reading)
		if err != nil {
			return err
		}
		names, err := s.own.Targets(ctx, tx, found)
		if err != nil {
			return err
		}
		status, err := s.own.Status(ctx, tx, names, found.Detail())
		for i := 0; err == nil && i < len(names); i++ {
			records = append(records, status[names[i]].Record)
		}
		return err
	})
	return records, err
}

// swap is a record to store.
type swap struct {
	name   catalog.Name
	record registry.TargetRecord
}

// SwapRecords implements [registry.Keeper].
func (s *Sink) SwapRecords(ctx context.Context, records []registry.TargetRecord) error {
	if len(records) == 0 {
		return nil
	}
	swaps := make([]swap, len(records))
	for i, record := range records {
		name, err := s.db.Resolve(record.Target)
		if err != nil {
			return err
		}
		swaps[i] = swap{name, record}
	}
	// Two processes that start together take the targets in the same order, so one of them gets them all.
	slices.SortFunc(swaps, func(a, b swap) int { return strings.Compare(a.name.SQL(), b.name.SQL()) })
	found, err := s.own.Create(ctx)
	for chunk := range slices.Chunk(swaps, target.Chunk) {
		if err == nil {
			err = s.swapRecords(ctx, found, chunk)
		}
	}
	return err
}

func (s *Sink) swapRecords(ctx context.Context, found owntables.Found, swaps []swap) error {
	names := make([]catalog.Name, len(swaps))
	for i, swap := range swaps {
		names[i] = swap.name
	}
	var before map[catalog.Name]*owntables.Status
	request := owntables.Request{Then: []string{s.own.StatusSQL(names, found.Detail())}, Confirm: func(ctx context.Context) (err error) {
		if before, err = s.lookUp(ctx, names); err != nil {
			return err
		}
		return checkTurns(swaps, before)
	}}
	if err := request.Confirm(ctx); err != nil {
		return err
	}
	var taken []catalog.Name
	for _, swap := range swaps {
		if was := before[swap.name]; was.Stored == nil || was.Record.Holder != swap.record.Holder || was.Record.Run != swap.record.Run {
			taken, request.Locks = append(taken, swap.name), append(request.Locks, owntables.TableLock(swap.name))
		}
	}
	if err := s.store(ctx, request, names, swaps); err != nil || len(taken) == 0 {
		return err
	}
	return s.own.EndFrozenReaders(ctx, taken)
}

func checkTurns(swaps []swap, status map[catalog.Name]*owntables.Status) error {
	for _, swap := range swaps {
		if status[swap.name].Record.Turn != swap.record.Turn-1 {
			return fmt.Errorf("`%s`: %w", swap.record.Target, registry.ErrRecordChanged)
		}
	}
	return nil
}

// store commits in the round trip that writes, so that a process that freezes holds no record's row.
func (s *Sink) store(ctx context.Context, request owntables.Request, names []catalog.Name, swaps []swap) error {
	tx, results, err := s.own.Begin(ctx, request)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	status, err := s.own.ReadStatus(names, results[0])
	if err != nil {
		return err
	}
	if err := checkTurns(swaps, status); err != nil {
		return err
	}
	var statements []string
	for _, swap := range swaps {
		storing, err := s.own.Store(swap.name, status[swap.name], swap.record)
		if err != nil {
			return err
		}
		statements = append(statements, storing...)
	}
	if results, err = session.Exec(ctx, tx, append(statements, "COMMIT")...); err != nil {
		return session.Classify(err)
	}
	if slices.ContainsFunc(results, func(r *pgconn.Result) bool { return r.CommandTag.Insert() && r.CommandTag.RowsAffected() == 0 }) {
		return registry.ErrRecordChanged
	}
	return nil
}
