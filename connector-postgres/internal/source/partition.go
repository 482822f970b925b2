package source

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	maxPartitions = 100_000
	// Cuts are chosen from a sample of pages. With pagesPerPartition for each partition, their sizes are within about a
	// fifth of each other, even if the key follows the order of the pages.
	pagesPerPartition = 32
	minSamplePages    = 256
	maxSamplePages    = 4 * maxPartitions
	// The server sorts only some of the keys on those pages: keysPerPartition for each partition, within these limits.
	keysPerPartition = 256
	minSampleKeys    = 50_000
	maxSampleKeys    = 20 * maxPartitions
)

// Partition implements [registry.Source].
func (s *Source) Partition(ctx context.Context, entity registry.Entity, goal registry.PartitionGoal) ([]registry.Partition, error) {
	t, err := s.tableOf(entity)
	if err != nil {
		return nil, err
	}
	goal.Passing = goal.Passing && s.settings.Snapshot // whoever turns snapshots off wants no long transaction
	return partition(ctx, s.db, t, entity, goal)
}

// PartitionTable cuts a table, as it is now, into parts for [ReadTable].
func PartitionTable(ctx context.Context, db *session.DB, name session.Name, goal registry.PartitionGoal) ([]registry.Partition, error) {
	relations, err := describe(ctx, db, []session.Name{name})
	if err != nil {
		return nil, err
	}
	if relations[0] == nil {
		return nil, fmt.Errorf("there is no table `%s`", name)
	}
	t, entity := table{Relation: relations[0]}, registry.Entity{}
	if t.isStored() {
		if err := measure(ctx, db, 1, []estimate{{t, &entity}}); err != nil {
			return nil, err
		}
	}
	return partition(ctx, db, t, entity, goal)
}

func partition(ctx context.Context, db *session.DB, t table, entity registry.Entity, goal registry.PartitionGoal) ([]registry.Partition, error) {
	whole := []registry.Partition{{Rows: entity.Rows}}
	key, nullable := t.splitKey()
	rowsEach := rowsPerPartition(entity, goal)
	if entity.Rows <= rowsEach || !t.isStored() {
		return whole, nil
	}
	if parts, err := inPageOrder(ctx, db, t, key, entity.Rows, rowsEach, goal); err != nil {
		return nil, fmt.Errorf("partitioning `%s`: %w", t.Name, err)
	} else if parts != nil {
		return parts, nil
	}
	if len(key.Columns) == 0 {
		return whole, nil
	}
	cuts, err := findCuts(ctx, db, t, key, entity.Rows, rowsEach)
	if cannotOrder(err) {
		return whole, nil
	}
	if err != nil {
		return nil, fmt.Errorf("partitioning `%s`: %w", t.Name, err)
	}
	if len(cuts) == 0 {
		return whole, nil
	}
	var parts []registry.Partition
	var fields []string
	for _, column := range key.Columns {
		fields = append(fields, column.Name)
	}
	add := func(b bounds, rows int64) {
		encoded, _ := json.Marshal(b) // plain data can't fail
		parts = append(parts, registry.Partition{Bounds: encoded, Fields: fields, Rows: rows})
	}
	var last cut
	for _, next := range append(cuts, cut{before: cuts[0].total}) {
		add(bounds{splitKey: key, Lower: last.key, Upper: next.key}, next.before-last.before)
		last = next
	}
	if nullable {
		add(bounds{splitKey: key, Nulls: true}, max(entity.Rows-last.before, 0))
	}
	return parts, nil
}

// cannotOrder reports whether a query failed because the key's type has no `<` operator, although it has an index.
func cannotOrder(err error) bool { return session.HasCode(err, "42883", "42809") }

func rowsPerPartition(entity registry.Entity, goal registry.PartitionGoal) int64 {
	rows := int64(math.MaxInt64)
	if goal.Rows > 0 {
		rows = goal.Rows
	}
	if goal.Bytes > 0 {
		rows = min(rows, goal.Bytes/max(entity.RowBytes, 1))
	}
	return max(rows, entity.Rows/maxPartitions+1)
}

// cut is a key at which a partition begins, with estimates of the rows before it and of all that have a key.
type cut struct {
	key           []string
	before, total int64
}

// findCuts has the server order a sample of the keys, by the operators that reads will compare
// with, and return those at even steps.
func findCuts(ctx context.Context, db *session.DB, t table, key splitKey, rows, rowsEach int64) ([]cut, error) {
	parts := float64(rows) / float64(rowsEach)
	pages := parts * pagesPerPartition
	if t.condition != "" { // the rows that it keeps may lie in few of the pages
		pages *= max(float64(t.size().Rows)/float64(rows), 1)
	}
	from, share := t.sample(min(max(pages, minSamplePages), maxSamplePages))
	kept := min(1, min(max(parts*keysPerPartition, minSampleKeys), maxSampleKeys)/(float64(rows)*share))
	share *= kept

	var columns, aliases, order []string
	for i, column := range key.Columns {
		alias := fmt.Sprintf("k%d", i)
		columns, aliases, order = append(columns, column.sql()), append(aliases, alias), append(order, alias+" USING <")
	}
	// A key that repeats is cut at its first place, and not at all if it is the least.
	sql := fmt.Sprintf(`SELECT DISTINCT ON (first) first, total, %[1]s FROM (
		SELECT *, row_number() OVER keys - 1 AS place, rank() OVER keys - 1 AS first, count(*) OVER () AS total
		FROM (SELECT %[2]s FROM %[3]s%[4]s AND random() < %[5]g) sample(%[1]s)
		WINDOW keys AS (ORDER BY %[6]s)
	) ranked, LATERAL (SELECT ceil(total / %[7]g::float8)::int8) steps(parts)
	WHERE first > 0 AND place * parts / total > (place - 1) * parts / total ORDER BY first`,
		strings.Join(aliases, ", "), strings.Join(columns, ", "), from, t.where(columns[0]+" IS DISTINCT FROM NULL", t.readableKey(key)), kept, strings.Join(order, ", "),
		max(float64(rowsEach)*share, 1))
	mode := t.mode()
	mode.Schemas, mode.OwnFormats = key.Schemas, false // the keys are kept as text
	found, err := queryText(ctx, db, mode, sql)
	var cuts []cut
	for _, row := range found {
		// JSON would change text that is not UTF-8, and with it the order of the bounds.
		if !slices.ContainsFunc(row, func(value string) bool { return !utf8.ValidString(value) }) {
			cuts = append(cuts, cut{key: row[2:], before: int64(number(row[0]) / share), total: int64(number(row[1]) / share)})
		}
	}
	return cuts, err
}
