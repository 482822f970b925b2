package changelog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// publishChunk is how many tables one transaction adds to a publication. It holds a lock on each.
const publishChunk = 100

// OpenLog implements [registry.Follower]. The publications come first, because the slot reads them as of each change.
func (f *Follower) OpenLog(ctx context.Context, log registry.Log, waiting func(whom string)) (registry.Position, error) {
	p, err := f.plan(ctx, log)
	if err != nil {
		return nil, err
	}
	if err := f.closeLog(ctx, p.name); err != nil {
		return nil, err
	}
	start := position{Tables: map[uint32]stamp{}}
	for _, t := range p.tables {
		start.Tables[t.OID] = stamp{Level: t.level(p.survey.Tables[t.OID], p.server.Version)}
	}
	err = f.reportingBlockers(ctx, waiting, func(ctx context.Context) error {
		if err := f.createPublications(ctx, p, start.Tables); err != nil {
			return fmt.Errorf("publishing the source's tables: %w", err)
		}
		// Stamp the tables before the slot is made, so that the first round notices any DDL in between.
		s, err := f.surveyNow(ctx, p.scope)
		if err != nil {
			return err
		}
		if err := start.stampAll(p, s); err != nil {
			return err
		}
		return f.createSlot(ctx, p.name, &start)
	})
	if session.HasCode(err, "42710") { // an earlier try, whose connection was cut, has made it meanwhile
		return nil, registry.Classify(registry.Transient, err)
	} else if err != nil {
		return nil, err
	}
	return json.Marshal(start)
}

func (start *position) stampAll(p logPlan, s *survey) error {
	start.Publications = s.Publications
	for _, t := range p.tables {
		if changes := t.changes(s); len(changes) > 0 {
			return changes
		}
		now, published := s.stamp(p.name, t, start.Tables[t.OID].Level)
		if !published {
			now.Storage = ""
		}
		start.Tables[t.OID] = now
	}
	for _, oid := range slices.Sorted(maps.Keys(s.Listed)) {
		if _, followed := start.Tables[oid]; !followed {
			start.Others = append(start.Others, oid)
		}
	}
	return nil
}

func (f *Follower) createPublications(ctx context.Context, p logPlan, stamps map[uint32]stamp) error {
	err := f.exec(ctx, 0, "CREATE PUBLICATION "+p.name.publication(registry.ByKey),
		"CREATE PUBLICATION "+p.name.publication(registry.ByInserts)+" WITH (publish = 'insert, truncate')")
	if err != nil {
		return err
	}
	members := map[string]map[uint32]string{p.name.publication(registry.ByKey): {}, p.name.publication(registry.ByInserts): {}}
	for _, t := range p.tables {
		if level := stamps[t.OID].Level; level != registry.NotLogged {
			for _, leaf := range p.survey.Tables[t.OID].Leaves {
				members[p.name.publication(level)][leaf.OID] = "ONLY " + leaf.Name.SQL()
			}
		}
	}
	for publication, leaves := range members {
		add := "ALTER PUBLICATION " + publication + " ADD TABLE "
		for chunk := range slices.Chunk(slices.Sorted(maps.Values(leaves)), publishChunk) {
			// Waiting for one table while holding others could deadlock with the application's DDL.
			if err = f.exec(ctx, time.Millisecond, add+strings.Join(chunk, ", ")); lockTimedOut(err) {
				err = f.execEach(ctx, add, chunk)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Follower) execEach(ctx context.Context, statement string, tables []string) error {
	for _, table := range tables {
		if err := f.exec(ctx, forever, statement+table); err != nil {
			return err
		}
	}
	return nil
}

// forever is the lock timeout for a wait that blocks no reader or writer, and so may last.
const forever = 500 * time.Hour

// createSlot makes the slot, and fills in the position's LSN and snapshot. The slot leaves out every transaction whose
// commit was written before the slot was ready. Such a transaction may still be waiting for a standby, and so be
// invisible to the load. So createSlot waits for the open writers before it takes the snapshot.
func (f *Follower) createSlot(ctx context.Context, name logName, start *position) error {
	rows, err := f.db.Texts(ctx, session.Mode{LockTimeout: forever},
		session.Query{SQL: "SELECT lsn, " + timelineSQL + " FROM pg_create_logical_replication_slot('" + string(name) + "', 'pgoutput')"})
	if err != nil {
		return fmt.Errorf("creating the replication slot `%s`: %w", name, err)
	}
	if err := start.LSN.Scan(rows[0][0]); err != nil {
		return err
	}
	start.Timeline = rows[0][1]
	published := "SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE starts_with(pubname, '" + string(name) + "')"
	if err := f.awaitLockers(ctx, writersOf(published)); err != nil {
		return err
	}
	if rows, err = f.query(ctx, "SELECT pg_current_snapshot()"); err != nil {
		return err
	}
	start.Snapshot = rows[0][0]
	return Flush(ctx, f.db)
}

// reportingBlockers runs work, and meanwhile tells waiting about the oldest transaction that could hold it up.
func (f *Follower) reportingBlockers(ctx context.Context, waiting func(whom string), work func(context.Context) error) error {
	watching, stop := context.WithCancel(ctx)
	var watcher errgroup.Group
	watcher.Go(func() error {
		for last := ""; waiting != nil && registry.Sleep(watching, time.Second) == nil; {
			if rows, err := f.query(watching, oldestTransactionSQL); err == nil && len(rows) > 0 && rows[0][0] != last {
				last = rows[0][0]
				waiting(last)
			}
		}
		return nil
	})
	err := work(ctx)
	stop()
	_ = watcher.Wait() // it only gives news
	return err
}
