package carry

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// A cutover fences the source with triggers. Large objects can't have triggers. An extension's table gets one only if the role owns
// it, and the extension's own code may write past that. So a cutover also detects writes to both by comparing digests.

var _ registry.UnfencedCarry = (*move)(nil)

// SyncedDigests implements [registry.UnfencedCarry].
func (m *move) SyncedDigests() map[string]string { return m.synced }

// DigestData implements [registry.UnfencedCarry].
func (m *move) DigestData(ctx context.Context) (digests map[string]string, err error) {
	err = m.source.InTx(ctx, m.reading(""), func(source *session.Tx) (err error) {
		digests, err = m.digestData(ctx, source)
		return err
	})
	return digests, err
}

func (m *move) digestData(ctx context.Context, source *session.Tx) (digests map[string]string, err error) {
	digests = map[string]string{}
	for _, table := range m.tablesOfRows() {
		if digests[fmt.Sprintf("the table `%s`", table.Name)], err = digestRows(ctx, source, table); err != nil {
			return nil, err
		}
	}
	if m.LargeObjects != nil || m.NoLargeObjects {
		digests["the large objects"], err = m.digestAllLargeObjects(ctx, source)
	}
	return digests, err
}

// digestRows adds up the rows' hashes, since they come in any order.
func digestRows(ctx context.Context, tx *session.Tx, table extensionTable) (string, error) {
	var sums [2]uint64
	_, err := tx.PgConn().CopyTo(ctx, lines(func(row []byte) error {
		hash := sha256.Sum256(row)
		sums[0], sums[1] = sums[0]+binary.BigEndian.Uint64(hash[:]), sums[1]+binary.BigEndian.Uint64(hash[8:])
		return nil
	}), "COPY ("+table.query()+") TO STDOUT")
	return fmt.Sprintf("%016x%016x", sums[0], sums[1]), err
}

// digestAllLargeObjects reads their bytes only if the run copies them.
func (m *move) digestAllLargeObjects(ctx context.Context, tx *session.Tx) (string, error) {
	hash := sha256.New()
	for after := uint32(0); ; {
		page, err := listLargeObjects(ctx, tx, after)
		if err != nil || len(page) == 0 {
			return fmt.Sprintf("%x", hash.Sum(nil)[:16]), err
		}
		var contents map[uint32]string
		if m.LargeObjects != nil {
			if contents, err = digestLargeObjects(ctx, tx, numbersOf(page)); err != nil {
				return "", err
			}
		}
		if err := json.NewEncoder(hash).Encode([]any{page, contents}); err != nil {
			return "", err
		}
		after = page[len(page)-1].OID
	}
}

// SyncData implements [registry.FollowedCarry]. It reads in one snapshot, so the digests are of just what it has copied.
func (m *move) SyncData(ctx context.Context, job registry.CarryJob) (problems []registry.Problem, err error) {
	err = m.source.InTx(ctx, m.reading(""), func(source *session.Tx) (err error) {
		if err = source.QueryRow(ctx, "SELECT pg_export_snapshot()").Scan(&job.Snapshot); err != nil {
			return err
		}
		if m.synced, err = m.digestData(ctx, source); err == nil {
			problems, err = m.syncData(ctx, job)
		}
		return err
	})
	return problems, err
}
