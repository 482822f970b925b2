package source

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"sort"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// leastPagedBytes is the least size of a table that is cut into ranges of pages. A smaller one is cheap to read in
	// any order.
	leastPagedBytes = 1 << 20
	// mostVisits is how many ranges of a key may have rows in the average page, before ranges of pages are used
	// instead. It is near 1 for a serial key, and near the number of ranges for a random one.
	mostVisits = 1.4
	// Visits are estimated for up to mostProbedRanges ranges, from a sample of probedPagesPerRange pages for each. A
	// page that lies across the bound between two ranges counts twice, which then adds at most an eighth.
	mostProbedRanges    = 256
	probedPagesPerRange = 8
	// hasTIDRangesSQL is false where each range of pages would scan the whole table.
	hasTIDRangesSQL = "current_setting('server_version_num')::int >= 140000"
)

// pageRange is the rows in the pages from From up to To, of a table or of each of its partitions. A To of zero is open.
type pageRange struct {
	From int64 `json:"from"`
	To   int64 `json:"to,omitempty"`
	// Origin is nil when a target is read back. The caller then accepts that a row which moves is missed or read twice.
	Origin *origin `json:"origin,omitempty"`
}

func (p pageRange) sql() string {
	sql := fmt.Sprintf("ctid >= '(%d,0)'::tid", p.From)
	if p.To > 0 {
		sql += fmt.Sprintf(" AND ctid < '(%d,0)'::tid", p.To)
	}
	return sql
}

// inPageOrder cuts a table so that each page is read once. It returns nil if ranges of the key would do about as well,
// or if the goal allows nothing else.
func inPageOrder(ctx context.Context, db *session.DB, t table, key splitKey, rows, rowsEach int64, goal registry.PartitionGoal) ([]registry.Partition, error) {
	inSnapshot := goal.ByPlace && goal.Snapshot != "" && t.provable()
	if !inSnapshot && !goal.Loose && !goal.Passing || !t.Can.Select || t.size().HeapBytes < leastPagedBytes {
		return nil, nil
	}
	count := (rows-1)/rowsEach + 1
	if len(key.Columns) > 0 {
		if count > t.size().HeapBytes/pageBytes { // a page would be too large a partition
			return nil, nil
		}
		if visits, err := countVisits(ctx, db, t, key, count); !cannotOrder(err) && (err != nil || visits <= mostVisits) {
			return nil, err
		}
	}
	switch {
	case goal.Loose:
		if found, err := queryText(ctx, db, session.Mode{ReadOnly: true}, "SELECT "+hasTIDRangesSQL); err != nil {
			return nil, err
		} else if found[0][0] == "t" {
			return t.pageRanges(nil, rows, count), nil
		}
	case inSnapshot:
		if from, err := noteOrigin(ctx, db, t, goal.Snapshot); err != nil {
			return nil, err
		} else if from != nil {
			return t.pageRanges(from, rows, count), nil
		}
	}
	if goal.Passing { // one statement is its own snapshot
		return []registry.Partition{{Rows: rows}}, nil
	}
	return nil, nil
}

// countVisits estimates how many ranges have a row in the average page, if the key is cut into so many ranges.
func countVisits(ctx context.Context, db *session.DB, t table, key splitKey, ranges int64) (float64, error) {
	ranges = min(ranges, mostProbedRanges)
	from, _ := t.sample(float64(max(ranges*probedPagesPerRange, countedPages)))
	var order []string
	for _, column := range key.Columns {
		order = append(order, column.sql()+" USING <")
	}
	mode := t.mode()
	mode.Schemas = key.Schemas
	found, err := queryText(ctx, db, mode, fmt.Sprintf(`SELECT avg(visits) FROM (SELECT count(DISTINCT tile) AS visits
		FROM (SELECT tableoid, (ctid::text::point)[0], ntile(%d) OVER (ORDER BY %s) FROM %s%s) sample(file, page, tile) GROUP BY file, page) pages`,
		ranges, strings.Join(order, ", "), from, t.where(t.readableKey(key))))
	if err != nil {
		return 0, err
	}
	return number(found[0][0]), nil
}

// pageRanges cuts the table into up to count ranges with about as many pages in each.
func (t table) pageRanges(from *origin, rows, count int64) []registry.Partition {
	files := []int64{t.Size.HeapBytes / pageBytes}
	if t.Kind == catalog.PartitionedTable {
		for _, part := range t.Descendants {
			files = append(files, part.Size.HeapBytes/pageBytes)
		}
	}
	pagesBefore := func(page int64) (pages int64) {
		for _, length := range files {
			pages += min(length, page)
		}
		return pages
	}
	total := pagesBefore(math.MaxInt64)
	each := (total-1)/count + 1
	var parts []registry.Partition
	for pages := (pageRange{Origin: from}); ; pages.From = pages.To {
		before := pagesBefore(pages.From)
		end := min(before+each, total)
		if pages.To = 0; end < total {
			pages.To = int64(sort.Search(int(total), func(page int) bool { return pagesBefore(int64(page)) >= end }))
		}
		encoded, _ := json.Marshal(bounds{Pages: &pages}) // plain data can't fail
		parts = append(parts, registry.Partition{Bounds: encoded, ByPlace: from != nil, Rows: int64(float64(rows) * float64(end-before) / float64(total))})
		if pages.To == 0 {
			return parts
		}
	}
}
