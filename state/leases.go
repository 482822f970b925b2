package state

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferry-migrate/ferry/registry"
)

// A lease is in force while its epoch is the partition's latest and its owner has not been dismissed.
// Raising the epoch and marking the partition as done both hold the partition's lock until they
// commit, so whichever comes second sees the first.
const (
	atPartition = `run = $1 and flow = $2 and part = $3`
	inForce     = atPartition + ` and epoch = $4 and summary is null and term in (select term from @owners)`
	doneByLease = atPartition + ` and epoch = $4 and summary is not null`
)

// maxLetterBytes keeps a statement's dead letters well under any database's limit for a parameter.
const maxLetterBytes = 8 << 20

func partitionLock(id registry.PartitionID) Lock {
	return lockIn(id.Run, fmt.Sprintf("partition %d %s", id.Index, id.Flow))
}

// onLease makes a statement with the lease in $1 to $4.
func (s *store) onLease(text string, lease registry.Lease, more ...any) Statement {
	return s.sql(text, append([]any{lease.Run, lease.Flow, int64(lease.Index), lease.Epoch}, more...)...)
}

func (s *store) Acquire(ctx context.Context, id registry.PartitionID, ownerID string) (registry.Lease, error) {
	lease := registry.Lease{PartitionID: id}
	checkRight := func() error {
		var obstacle error
		if err := s.read(ctx, s.obstacleTo(id, ownerID, &obstacle)); err != nil {
			return err
		}
		return obstacle
	}
	err := s.writeUnless(ctx, checkRight, partitionLock(id), s.sql(`
		update @partitions
		set epoch = epoch + 1, term = (select term from @owners where owner = $4), failed = 0, `+startAttempt+`
		where `+atPartition+` and summary is null
		and exists (select 1 from @owners where owner = $4)
		and coalesce(term, '') not in (select term from @owners where owner <> $4 and expires > {now})
		returning epoch`, id.Run, id.Flow, int64(id.Index), ownerID).into(&lease.Epoch))
	if err == nil && lease.Epoch > 0 {
		return lease, nil
	}
	if err == nil {
		err = checkRight()
	}
	if err != nil {
		return registry.Lease{}, err
	}
	return registry.Lease{}, registry.Classify(registry.Transient, errors.New("an owner changed while the partition was being leased"))
}

// obstacleTo makes a query that finds why the owner can't lease the partition, or nil if it can.
func (s *store) obstacleTo(id registry.PartitionID, ownerID string, obstacle *error) Statement {
	return s.sql(`
		select p.epoch + 1, p.summary, (select count(*) from @owners where owner = $4), o.process, o.expires - {now}
		from (select 1) one
		left join @partitions p on `+atPartition+`
		left join @owners o on o.term = p.term and o.owner <> $4 and o.expires > {now}`,
		id.Run, id.Flow, int64(id.Index), ownerID).each(func(row Row) error {
		switch {
		case row.Int(0) == 0:
			*obstacle = fmt.Errorf("run %s has no partition %d in flow `%s`", id.Run, id.Index, id.Flow)
		case len(row.Bytes(1)) > 0:
			committed := &registry.Committed{}
			*obstacle = committed
			return decode(row.Bytes(1), &committed.Summary)
		case row.Int(2) == 0:
			*obstacle = registry.ErrStaleLease
		case len(row.Bytes(3)) > 0:
			held := &registry.Held{Run: id.Run, ExpiresIn: timeLeft(row.Int(4))}
			*obstacle = held
			return decode(row.Bytes(3), &held.Owner)
		}
		return nil
	})
}

func (s *store) CheckLease(ctx context.Context, lease registry.Lease) error {
	var found int64
	err := s.read(ctx, s.onLease(`select 1 from @partitions where (`+inForce+`) or (`+doneByLease+`)`, lease).into(&found))
	return staleUnless(found, err)
}

// writeAs writes under a partition's lock. If the lock is busy and the lease is stale, it fails and ends nobody's
// connection.
func (s *store) writeAs(ctx context.Context, lease registry.Lease, statements ...Statement) error {
	return s.writeUnless(ctx, func() error { return s.CheckLease(ctx, lease) }, partitionLock(lease.PartitionID), statements...)
}

func (s *store) Release(ctx context.Context, lease registry.Lease, cause string, failed bool) error {
	var flag int64
	if failed {
		flag = 1
	}
	err := s.writeAs(ctx, lease, s.onLease(`
		update @partitions set term = null, failed = $6, `+endAttempt+` where `+inForce, lease, encodeCause(cause), flag))
	if errors.Is(err, registry.ErrStaleLease) {
		return nil
	}
	return err
}

func (s *store) RecordDone(ctx context.Context, lease registry.Lease, summary registry.WriteSummary) error {
	var done int64
	statements, err := s.doneRecord(lease, summary, &done)
	if err != nil {
		return err
	}
	// A repeat of a call that did commit succeeds too.
	statements = append(statements, s.onLease(`select 1 from @partitions where `+doneByLease, lease).into(&done))
	err = s.writeAs(ctx, lease, statements...)
	return staleUnless(done, err)
}

// doneRecord makes the statements that record a partition as done. They set recorded if they do.
func (s *store) doneRecord(lease registry.Lease, summary registry.WriteSummary, recorded *int64) ([]Statement, error) {
	rejections := summary.Rejections
	summary.Rejections = nil
	encoded, err := encode(summary)
	if err != nil {
		return nil, err
	}
	statements := []Statement{s.onLease(`
		update @partitions set term = null, summary = $6, `+endAttempt+` where `+inForce+` returning 1`,
		lease, encodeCause(""), encoded).into(recorded)}

	var letters List
	size := 0
	for i, rejection := range rejections {
		letter, err := encodeLetter(rejection)
		if err != nil {
			return nil, err
		}
		letters, size = append(letters, letter), size+len(letter)
		if size < maxLetterBytes && i < len(rejections)-1 {
			continue
		}
		statements = append(statements, s.sql(`
			insert into @dead_letters (run, flow, part, n, letter)
			select $2, $3, $4, $7 + n - 1, item from {list}
			where exists (select 1 from @partitions where run = $2 and flow = $3 and part = $4 and epoch = $5 and summary = $6)
			on conflict do nothing`,
			letters, lease.Run, lease.Flow, int64(lease.Index), lease.Epoch, encoded, int64(i+1-len(letters))))
		letters, size = nil, 0
	}
	return statements, nil
}

type ledger[Conn any] struct {
	store   *store
	dialect Dialect[Conn]
}

// RecordDone, unlike the store's, refuses a repeat: that would commit the rows a second time.
func (l ledger[Conn]) RecordDone(ctx context.Context, conn Conn, lease registry.Lease, summary registry.WriteSummary) error {
	var recorded int64
	statements, err := l.store.doneRecord(lease, summary, &recorded)
	if err != nil {
		return err
	}
	err = l.dialect.Join(ctx, conn, partitionLock(lease.PartitionID), statements)
	return staleUnless(recorded, err)
}
