package pipeline

import (
	"context"
	"sync"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Snapshots keeps one snapshot open on each source that has them. It takes a new one when that is
// lost, or when a flow comes to read what an earlier flow has written since.
type Snapshots struct {
	sources map[string]*snapshotHolder
	// joined has the snapshots that another process holds.
	joined map[string]string
}

type snapshotHolder struct {
	source core.Snapshotter

	mu       sync.Mutex
	entities []core.Entity
	covered  map[string]bool
	current  core.Snapshot
	// taken counts the snapshots so far, of which the first was taken at since.
	taken int
	since time.Time
}

// NewSnapshots prepares to cover what the flows read. No snapshot is taken until a read needs it.
func NewSnapshots(connections *connect.Set, flows []*plan.Flow) *Snapshots {
	s := &Snapshots{sources: map[string]*snapshotHolder{}}
	for _, c := range connections.All {
		if source := c.Snapshotter(); source != nil {
			s.sources[c.Name] = &snapshotHolder{source: source, covered: map[string]bool{}}
		}
	}
	for _, flow := range flows {
		for _, source := range flow.Sources {
			if holder := s.sources[source.Connection]; holder != nil && source.WrittenBy == "" {
				holder.cover(source.Entity)
			}
		}
	}
	return s
}

// Joined returns snapshots that someone else holds, given their IDs by connection.
func Joined(ids map[string]string) *Snapshots { return &Snapshots{joined: ids} }

// ID returns the snapshot in which to read an entity, or "" if its source has none.
func (s *Snapshots) ID(ctx context.Context, connection string, entity core.Entity) (string, error) {
	if s == nil {
		return "", nil
	}
	holder := s.sources[connection]
	if holder == nil {
		return s.joined[connection], nil
	}
	holder.mu.Lock()
	defer holder.mu.Unlock()
	holder.cover(entity)
	if holder.current == nil {
		snapshot, err := holder.source.Snapshot(ctx, holder.entities)
		if err != nil {
			return "", err
		}
		if holder.current = snapshot; holder.taken == 0 {
			holder.since = time.Now().UTC()
		}
		holder.taken++
	}
	return holder.current.ID(), nil
}

// Lost drops a snapshot that a read could not join, unless it has been replaced already.
func (s *Snapshots) Lost(connection, id string) {
	holder := s.sources[connection]
	if holder == nil {
		return
	}
	holder.mu.Lock()
	defer holder.mu.Unlock()
	if holder.current != nil && holder.current.ID() == id {
		holder.drop()
	}
}

// Renew makes later reads of a connection see what has been committed there by now.
func (s *Snapshots) Renew(connection string) {
	if holder := s.sources[connection]; holder != nil {
		holder.mu.Lock()
		defer holder.mu.Unlock()
		holder.drop()
	}
}

// Close lets go of every snapshot, and so of the sources' locks. A later read takes a new one.
func (s *Snapshots) Close() {
	for connection := range s.sources {
		s.Renew(connection)
	}
}

// Single returns the time of the earliest snapshot, and reports whether no source has had more than one.
func (s *Snapshots) Single() (since time.Time, single bool) {
	single = true
	for _, holder := range s.sources {
		holder.mu.Lock()
		if holder.taken > 0 && (since.IsZero() || holder.since.Before(since)) {
			since = holder.since
		}
		single = single && holder.taken <= 1
		holder.mu.Unlock()
	}
	return since, single
}

func (h *snapshotHolder) cover(entity core.Entity) {
	if !h.covered[entity.Name] {
		h.entities, h.covered[entity.Name] = append(h.entities, entity), true
		h.drop()
	}
}

func (h *snapshotHolder) drop() {
	if h.current != nil {
		h.current.Close()
		h.current = nil
	}
}
