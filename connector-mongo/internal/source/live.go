package source

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// snapshotForm spells a [server.ReadPoint] as a round's snapshot.
const snapshotForm = "%d.%d %t"

// live is what the reads of followed collections share.
type live struct {
	sync.Mutex
	// floor is a cluster time up to which every read must see the writes. Without it, a read from a new primary could be older than
	// the stored position.
	floor bson.Timestamp
	// snapshotExpired means that a read took longer than the server keeps a snapshot. A repeat would too, so the next round reads without
	// one.
	snapshotExpired bool
}

func (l *live) raise(to bson.Timestamp) bson.Timestamp {
	l.Lock()
	defer l.Unlock()
	if to.After(l.floor) {
		l.floor = to
	}
	return l.floor
}

func (l *live) snapshotAt(at bson.Timestamp) string {
	l.Lock()
	defer l.Unlock()
	exact := !l.snapshotExpired
	l.snapshotExpired = false
	return fmt.Sprintf(snapshotForm, at.T, at.I, exact)
}

func (l *live) note(err error) error {
	if errors.Is(err, registry.ErrSnapshotLost) {
		l.Lock()
		defer l.Unlock()
		l.snapshotExpired = true
	}
	return err
}

// readPoint returns where to read an entity, in a round's snapshot or in none.
func (s *Source) readPoint(ctx context.Context, entity registry.Entity, snapshot string) (at server.ReadPoint, _ error) {
	if snapshot != "" {
		if _, err := fmt.Sscanf(snapshot, snapshotForm, &at.Time.T, &at.Time.I, &at.Exact); err != nil {
			return at, fmt.Errorf("%w: %q is none of this source's", registry.ErrSnapshotLost, snapshot)
		}
		return at, nil
	}
	if !entity.Live {
		return at, nil
	}
	if at.Time = s.live.raise(at.Time); !at.Time.IsZero() {
		return at, nil
	}
	head, err := s.Head(ctx)
	return server.ReadPoint{Time: s.live.raise(head.Time)}, err
}
