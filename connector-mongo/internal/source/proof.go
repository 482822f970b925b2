package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// mark is the state of a collection when a run began, against which Prove looks for writes. On a replica set or a cluster it is a
// time in the change stream, since the write counters miss a transaction's commit. A standalone server has no change stream and
// no transactions, so there it is the counters.
type mark struct {
	server.Moment
	Writes server.Writes `json:"writes,omitempty"`
}

const (
	// logPatience bounds the wait for a majority, and for the log to be read.
	logPatience = 30 * time.Second
	// rereadTime is roughly what it costs to verify a document without a proof.
	rereadTime = 10 * time.Microsecond
	// leastClusterWait is about the soonest that all of a cluster's shards answer for their logs.
	leastClusterWait = 100 * time.Millisecond
)

// watches holds a watch for each time that was marked, or nil once it has failed.
type watches struct {
	sync.Mutex
	since map[bson.Timestamp]*server.Watch
}

// cannotProve reports whether an error only means that the server won't give a proof, or not in time. The collection is then read
// again.
func cannotProve(ctx context.Context, err error) bool {
	_, refused := errors.AsType[registry.Refusal](err)
	return err != nil && ctx.Err() == nil && !refused && registry.KindOf(err) == registry.Permanent
}

// Mark implements [registry.Prover]. Views and time series get no mark.
func (s *Source) Mark(ctx context.Context, entities []registry.Entity) ([]json.RawMessage, error) {
	marks, provable := make([]json.RawMessage, len(entities)), map[int]bool{}
	var names []string
	for i, entity := range entities {
		detail, err := DetailOf(entity)
		if err != nil {
			return nil, err
		}
		if detail.Kind == server.KindPlain && !strings.HasPrefix(detail.Name, "system.") { // a change stream leaves those out
			provable[i], names = true, append(names, detail.Name)
		}
	}
	now, err := s.Now(ctx)
	if err != nil {
		return nil, err
	}
	var writes map[string]server.Writes
	if now.Time.IsZero() {
		writes, err = s.WritesOf(ctx, names)
	} else {
		waiting, cancel := context.WithTimeout(ctx, logPatience)
		defer cancel()
		err = s.Watch(now.Time).AwaitStart(waiting)
	}
	if cannotProve(ctx, err) {
		return marks, nil
	} else if err != nil {
		return nil, fmt.Errorf("noting how the source stands: %w", err)
	}
	for i := range provable {
		if m := (mark{now, writes[entities[i].Name]}); m.Writes != "" || !m.Time.IsZero() {
			if marks[i], err = json.Marshal(m); err != nil {
				return nil, err
			}
		}
	}
	return marks, nil
}

// Prove implements [registry.Prover]. Any write withholds the proof, even a deletion or a write to a document that the flow's
// filter leaves out.
func (s *Source) Prove(ctx context.Context, entity registry.Entity, stored json.RawMessage) (proof registry.Proof, err error) {
	var m mark
	if json.Unmarshal(stored, &m) != nil {
		m = mark{}
	}
	var writes server.Writes
	if m.Writes != "" {
		err = s.confirmed(ctx, entity, func(detail Detail) (err error) {
			proof.Count, writes, err = s.CountThenWrites(ctx, detail.Collection, detail.query)
			return err
		})
	}
	if m.Writes == "" || cannotProve(ctx, err) {
		proof.Count, err = s.Count(ctx, entity)
	}
	if err != nil || m == (mark{}) || writes != m.Writes {
		return proof, err
	}
	now, err := s.Now(ctx)
	if err != nil || now.Incarnation != m.Incarnation || now.Time.Before(m.Time) {
		return proof, err
	}
	if m.Time.IsZero() {
		proof.Unchanged = true
	} else {
		proof.Unchanged, err = s.unwritten(ctx, entity.Name, proof.Count, m.Time, now)
	}
	return proof, err
}

// unwritten reports whether the log shows no write to a collection between two times. An idle cluster can take
// ten seconds to answer, so it gets only as long as reading the collection again would take.
func (s *Source) unwritten(ctx context.Context, name string, count int64, since bson.Timestamp, now server.Moment) (bool, error) {
	patience := time.Duration(count) * rereadTime
	if !now.Routed {
		patience += logPatience
	} else if patience < leastClusterWait {
		return false, nil
	}
	s.watches.Lock()
	defer s.watches.Unlock()
	if s.watches.since == nil {
		s.watches.since = map[bson.Timestamp]*server.Watch{}
	}
	watch, begun := s.watches.since[since]
	if !begun {
		watch = s.Watch(since)
		s.watches.since[since] = watch
	} else if watch == nil {
		return false, nil
	}
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	written, err := watch.Written(waiting, name, now)
	if !cannotProve(ctx, err) {
		return err == nil && !written, err
	}
	if waiting.Err() == nil || !now.Routed { // the log has moved on, is withheld or is too long
		s.watches.since[since] = nil
	}
	return false, nil
}
