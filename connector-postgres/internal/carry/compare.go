package carry

import (
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// This file compares the data that no flow copies, in both directions. Data that only the target has fails `compare`. It fails a
// run that copied it, or that should have removed it. Any other run counts it in the verdict.

var _ registry.SurplusCarry = (*move)(nil)

const syncHelp = "copy again with `--mode sync`"

// Surplus implements [registry.SurplusCarry].
func (m *move) Surplus() []registry.Exception { return m.surplus }

// comparison gathers what differs between the two databases.
type comparison struct {
	*move
	job        registry.CarryJob
	inTarget   *session.Tx
	problems   []registry.Problem
	exceptions []registry.Exception
}

func (m *move) compareData(ctx context.Context, job registry.CarryJob, target *session.Tx) ([]registry.Problem, error) {
	c := &comparison{move: m, job: job, inTarget: target}
	copied := m.tablesOfRows()
	for i, table := range slices.Concat(copied, m.EmptyTables) {
		if err := c.rows(ctx, table, i < len(copied)); err != nil {
			return nil, err
		}
	}
	if !m.LeavesLargeObjects {
		ours, err := c.copiedLargeObjects(ctx)
		if err == nil {
			err = c.lackingLargeObjects(ctx, ours)
		}
		if err == nil {
			err = c.surplusLargeObjects(ctx, ours)
		}
		if err != nil {
			return nil, err
		}
	}
	m.surplus = c.exceptions
	return c.problems, nil
}

func (c *comparison) fail(help, format string, args ...any) {
	c.problems = append(c.problems, registry.Problem{Message: fmt.Sprintf(format, args...), Help: help})
}

// surplusHelp is the help for data that only the target has. entry is its name in `leave_behind`.
func surplusHelp(entry string) string {
	return "`--mode sync` removes what ferry copied; remove the rest yourself, or " + leaveHelp(entry)
}

// rows compares an extension's table. copied means that the run has a step for it.
func (c *comparison) rows(ctx context.Context, table extensionTable, copied bool) error {
	if _, err := c.inTarget.Exec(ctx, "SAVEPOINT rows"); err != nil {
		return err
	}
	var lacking int
	surplus, err := c.compareRows(ctx, c.job, c.inTarget, table, func([]byte) error { lacking++; return nil })
	// A missing extension is reported already, and a run needs no right to a table that it has nothing for.
	if session.HasCode(err, "42P01", "3F000") || isUnreadable(err) && !copied && !c.Compared {
		_, err = c.inTarget.Exec(ctx, "ROLLBACK TO rows")
		return err
	} else if err != nil {
		return err
	}
	if lacking > 0 {
		c.fail(syncHelp, "the target lacks %d of the rows in `%s`", lacking, table.Name)
	}
	if surplus == 0 {
		return nil
	}
	fault := c.Compared || copied && (c.Mirrors || c.Followed)
	if !fault { // the target's version of the extension may come with more rows, so ask whether the source has lost any
		var now int64
		if err := c.eachRow(ctx, c.job, table, func([]byte) error { now++; return nil }); err != nil {
			return err
		}
		fault = now < table.Rows
	}
	if fault {
		c.fail(surplusHelp(table.Name.String()), "the source lacks %d of the target's rows in `%s`", surplus, table.Name)
		return nil
	}
	c.exceptions = append(c.exceptions, registry.Exception{
		Kind: "rows_not_in_source", Count: int64(surplus), One: "row in the target is not in the source", Many: "rows in the target are not in the source",
		Detail: fmt.Sprintf("the source lacks %d of the target's rows in `%s`, of the extension `%s`", surplus, table.Name, table.Extension),
	})
	return nil
}

// tally counts large objects, and keeps the number of the first.
type tally struct {
	count int64
	first uint32
}

func (t *tally) add(o largeObject) {
	if t.count++; t.count == 1 {
		t.first = o.OID
	}
}

// lackingLargeObjects looks for each of the source's large objects in the target. `compare` checks the owner, grants and comment of
// each, and a run only of those that ferry has copied.
func (c *comparison) lackingLargeObjects(ctx context.Context, ours map[uint32]bool) error {
	var lacking, misdescribed tally
	err := c.eachPage(ctx, c.job, func(source *session.Tx, _ uint32, page []largeObject) error {
		wrong, _, err := differing(ctx, source, c.inTarget, page)
		for _, o := range wrong {
			lacking.add(o)
		}
		if err != nil || c.LargeObjects == nil {
			return err
		}
		_, stale, err := c.LargeObjects.mend(ctx, c.inTarget, page)
		for _, o := range stale {
			if _, copied := ours[o.OID]; copied || c.Compared {
				misdescribed.add(o)
			}
		}
		return err
	})
	if lacking.count > 0 {
		c.fail(syncHelp, "the target lacks %d of the large objects, or has other bytes in them, such as number %d", lacking.count, lacking.first)
	}
	if misdescribed.count > 0 {
		c.fail(syncHelp, "the target has another owner, grants or comment for %d of the large objects, such as number %d", misdescribed.count, misdescribed.first)
	}
	return err
}

func (c *comparison) surplusLargeObjects(ctx context.Context, ours map[uint32]bool) error {
	page, err := listLargeObjects(ctx, c.inTarget, 0)
	if err != nil || len(page) == 0 {
		return err
	}
	var stale, others tally
	err = c.inSource(ctx, c.job, func(source *session.Tx) error {
		for len(page) > 0 {
			shared, err := existing(ctx, source, page)
			if err != nil {
				return err
			}
			for _, o := range page {
				switch {
				case slices.Contains(shared, o.OID):
				case c.Compared || ours[o.OID]:
					stale.add(o)
				default:
					others.add(o)
				}
			}
			if page, err = listLargeObjects(ctx, c.inTarget, page[len(page)-1].OID); err != nil {
				return err
			}
		}
		return nil
	})
	const lacks = "the source lacks %d of the target's large objects, such as number %d"
	if stale.count > 0 {
		c.fail(surplusHelp(string(registry.LargeObjects)), lacks, stale.count, stale.first)
	}
	if others.count > 0 {
		c.exceptions = append(c.exceptions, registry.Exception{
			Kind: "large_objects_not_in_source", Count: others.count, One: "large object in the target is not in the source", Many: "large objects in the target are not in the source",
			Detail: fmt.Sprintf(lacks, others.count, others.first),
		})
	}
	return err
}

// copiedLargeObjects has a key for each large object that ferry has copied. The value is true if it is a fault for the target to
// keep the object once the source has lost it. That is so if this run copied it, or if the run prunes.
func (c *comparison) copiedLargeObjects(ctx context.Context) (map[uint32]bool, error) {
	numbers := map[uint32]bool{}
	if c.Compared || c.LargeObjects == nil {
		return numbers, nil
	}
	pages, err := c.copiedPages(ctx, c.inTarget, c.job.Run)
	for _, page := range pages {
		for _, number := range page.Numbers {
			numbers[number] = numbers[number] || c.LargeObjects.Prune || page.Run == c.job.Run
		}
	}
	return numbers, err
}
