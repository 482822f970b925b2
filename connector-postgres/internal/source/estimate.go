package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	pageBytes = 8192
	// A table's row count is estimated from countedPages pages. Its mean row size is estimated from weighedRows rows,
	// or from fewer if they would store more than weighedBytes.
	countedPages = 64
	weighedRows  = 32
	weighedBytes = 4 << 20
	// Its largest row is looked for in searchedPages pages.
	searchedPages = 2048
	// tablesPerQuery keeps the locks of a query for each worker well inside the server's lock table.
	tablesPerQuery = 25
)

// isStored reports whether all the rows are in this server's own pages, which can be sampled.
func (t table) isStored() bool {
	if t.Kind == catalog.PartitionedTable {
		return !slices.ContainsFunc(t.Descendants, func(d catalog.Descendant) bool { return d.Kind == catalog.ForeignTable })
	}
	return t.Kind == catalog.Table || t.Kind == catalog.MaterializedView
}

// size is that of the rows that [table.from] reads.
func (t table) size() catalog.Size {
	if t.Kind != catalog.PartitionedTable {
		return t.Size
	}
	var total catalog.Size
	for _, part := range t.Descendants {
		total.HeapBytes += part.Size.HeapBytes
		total.Bytes += part.Size.Bytes
		if total.Rows < 0 || part.Size.Rows < 0 {
			total.Rows = -1
		} else {
			total.Rows += part.Size.Rows
		}
	}
	return total
}

// sample returns a FROM item of about so many pages, and the share of the table that they are.
func (t table) sample(pages float64) (string, float64) {
	share := pages * pageBytes / float64(t.size().HeapBytes)
	if share >= 1 {
		return t.from(), 1
	}
	return fmt.Sprintf("%s TABLESAMPLE SYSTEM (%g) REPEATABLE (0)", t.from(), 100*share), share
}

// estimate is a stored table whose entity's Rows and RowBytes are to be set.
type estimate struct {
	table
	entity *registry.Entity
}

// measure samples the tables, since the catalog has no count of one that was never analysed and
// knows values only by their compressed size.
func measure(ctx context.Context, db *session.DB, connections int, tables []estimate) error {
	tables = slices.DeleteFunc(tables, func(e estimate) bool { return e.size().HeapBytes == 0 })
	err := measureSideBySide(ctx, db, connections, tables)
	if connections > 1 && len(tables) > tablesPerQuery {
		if errors.Is(err, registry.ErrTooManyConnections) {
			err = measureSideBySide(ctx, db, 1, tables)
		}
		db.CloseIdle() // the target may need them, if one limit counts both
	}
	return err
}

func measureSideBySide(ctx context.Context, db *session.DB, connections int, tables []estimate) error {
	var group errgroup.Group // a cancelled query would keep its connection for a while
	group.SetLimit(max(connections, 1))
	for chunk := range slices.Chunk(tables, tablesPerQuery) {
		group.Go(func() error { return measureTogether(ctx, db, chunk) })
	}
	return group.Wait()
}

func measureTogether(ctx context.Context, db *session.DB, tables []estimate) error {
	selects := make([]string, len(tables))
	for i, e := range tables {
		selects[i] = fmt.Sprintf("SELECT %d, %s, %s, %s", i, e.rowsSQL(), e.rowBytesSQL(), e.largestRowSQL())
	}
	mode := session.Mode{ReadOnly: true, UserPath: true, RowSecurity: tables[0].rowSecurity}
	rows, err := queryText(ctx, db, mode, strings.Join(selects, " UNION ALL "))
	if err != nil {
		return fmt.Errorf("estimating the size of tables: %w", err)
	}
	for _, row := range rows {
		e := tables[int(number(row[0]))]
		size := e.size()
		e.entity.Rows = int64(math.Round(number(row[1])))
		// A few rows can miss the rare large values, which the size out of line does show.
		e.entity.RowBytes = max(int64(number(row[2])), (size.Bytes-size.HeapBytes)/max(e.entity.Rows, 1), 1)
		e.entity.LargestRowBytes = int64(number(row[3]))
	}
	return nil
}

func (t table) rowsSQL() string {
	// Statistics scale with the pages, so they miss what was added to a table's only page.
	if size := t.size(); size.Rows > 0 && size.HeapBytes > pageBytes && !t.RowSecurity {
		return fmt.Sprintf("%d::float8", size.Rows)
	}
	from, share := t.sample(countedPages)
	return fmt.Sprintf("(SELECT count(*) / %g::float8 FROM %s)", share, from)
}

func (t table) rowBytesSQL() string {
	const lengthWord, typicalRow = 4, 100
	fixed, terms := 0, ""
	for _, column := range t.readable() {
		fixed += lengthWord
		codec := wire.Typed(&column.Type)
		if width := codec.Width(); width > 0 {
			fixed += width
			continue
		}
		value := session.Quote(column.Name) // the length of text and bytea is known without fetching them
		if codec.Type.Kind != registry.KindBytes {
			value += "::text"
		}
		terms += " + coalesce(octet_length(" + value + "), 0)"
	}
	if terms == "" {
		return fmt.Sprintf("%d::float8", fixed)
	}
	size := t.size()
	stored := size.Bytes / max(1, size.Rows, size.HeapBytes/typicalRow)
	from, _ := t.sample(countedPages)
	return fmt.Sprintf("(SELECT avg(bytes) FROM (SELECT %d::float8%s FROM %s LIMIT %d) sample(bytes))",
		fixed, terms, from, min(weighedRows, 2+weighedBytes/max(stored, 1)))
}

// largestRowSQL fetches no value that is stored out of line, and gives zero if there is none.
func (t table) largestRowSQL() string {
	if size := t.size(); size.Bytes <= size.HeapBytes {
		return "0"
	}
	sum := "0::int8"
	for _, column := range t.readable() {
		codec, length := wire.Typed(&column.Type), "pg_column_size" // which is after compression
		if codec.OID != 0 && (codec.Type.Kind == registry.KindText || codec.Type.Kind == registry.KindBytes) {
			length = "octet_length"
		}
		if codec.Width() == 0 {
			sum += " + coalesce(" + length + "(" + session.Quote(column.Name) + "), 0)"
		}
	}
	from, _ := t.sample(searchedPages)
	return "(SELECT max(" + sum + ") FROM " + from + ")"
}

// estimateByPlanner sets the size of a view or a foreign table from the planner's guess. Planning also checks the
// privileges and policies of all that a view reads.
func estimateByPlanner(ctx context.Context, db *session.DB, t table, entity *registry.Entity) ([]registry.Problem, error) {
	var names []string
	for _, column := range t.readable() {
		names = append(names, column.Name)
	}
	var err error
	if entity.Rows, entity.RowBytes, err = guessSize(ctx, db, t, session.QuoteAll(names)); err != nil {
		if registry.KindOf(err) != registry.Permanent || ctx.Err() != nil {
			return nil, err
		}
		problem := registry.Problem{Subject: entity.Name, Message: fmt.Sprintf("`%s` can't be read: %v", t.Name, err)}
		if session.RaisedBy(err, "check_enable_rls") {
			problem.Help = rowSecurityHelp
		}
		return []registry.Problem{problem}, nil
	}
	return nil, nil
}

// guessSize returns the planner's guess at the rows of a query for some columns, and at their width.
func guessSize(ctx context.Context, db *session.DB, t table, columns string) (count, width int64, err error) {
	rows, err := queryText(ctx, db, t.mode(), "EXPLAIN (FORMAT JSON) SELECT "+columns+" FROM "+t.from()+t.where())
	if err != nil {
		return 0, 0, err
	}
	var plans [1]struct {
		Plan struct {
			Rows  float64 `json:"Plan Rows"`
			Width int64   `json:"Plan Width"`
		} `json:"Plan"`
	}
	if err := json.Unmarshal([]byte(rows[0][0]), &plans); err != nil {
		return 0, 0, fmt.Errorf("reading the plan of `%s`: %w", t.Name, err)
	}
	const mostRows = 1 << 50 // the guess at a join can pass any integer
	return int64(min(plans[0].Plan.Rows, mostRows)), max(plans[0].Plan.Width, 1), nil
}
