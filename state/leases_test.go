package state_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

var oneRejected = registry.WriteSummary{Read: 1, Rejected: 1, Rejections: []registry.Rejection{{Key: "1", Cause: "bad"}}}

func TestAttemptsAndStatuses(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		const cause = "a; \"b\"\n\x00\xff é \\;"
		lease := leased(t, store)
		equal(t, firstState(t, store).Status, registry.PartitionLeased)
		check(t, store.Release(ctx, lease, cause, true))
		check(t, store.Release(ctx, lease, "a repeat", false))
		equal(t, firstState(t, store).Status, registry.PartitionFailed)
		is(t, store.RecordDone(ctx, lease, oneRejected), registry.ErrStaleLease)

		lease = must(store.Acquire(ctx, first, ann.ID))
		check(t, store.Renew(ctx, ann.ID, expired))
		equal(t, firstState(t, store).Status, registry.PartitionPending)
		check(t, store.CheckLease(ctx, lease)) // nobody has taken over

		lease = must(store.Acquire(ctx, first, ann.ID))
		equal(t, lease, registry.Lease{PartitionID: first, Epoch: 3})
		check(t, store.RecordDone(ctx, lease, oneRejected))
		check(t, store.Release(ctx, lease, "too late", true))
		state := firstState(t, store)
		equal(t, state.Status, registry.PartitionDone)
		var history []string
		for _, attempt := range state.Attempts {
			history = append(history, fmt.Sprint(attempt.Cause, attempt.Ended.Before(attempt.Started), attempt.Started.IsZero()))
		}
		equal(t, history, []string{cause + "false false", "true false", "false false"})

		missing := failure(store.Acquire(ctx, registry.PartitionID{Run: "run", Flow: "flow", Index: 9}, ann.ID))
		equal(t, fmt.Sprint(missing), "run run has no partition 9 in flow `flow`")
	})
}

func TestSupersededLeaseRecordsNothing(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		refused := func(lease registry.Lease) {
			t.Helper()
			is(t, store.CheckLease(ctx, lease), registry.ErrStaleLease)
			is(t, store.RecordDone(ctx, lease, oneRejected), registry.ErrStaleLease)
			end, err := b.record(lease, oneRejected)
			is(t, err, registry.ErrStaleLease)
			check(t, end(true))
			before := firstState(t, store)
			check(t, store.Release(ctx, lease, "stale", true))
			equal(t, firstState(t, store), before)
			equal(t, before.Summary.Read, 0)
			equal(t, len(rejections(t, store, "")), 0)
		}
		old := leased(t, store)
		lease := must(store.Acquire(ctx, first, ann.ID))
		refused(old)

		check(t, store.Dismiss(ctx, ann.ID))
		refused(lease)
		is(t, failure(store.Acquire(ctx, first, ann.ID)), registry.ErrStaleLease)
		check(t, store.Claim(ctx, ann, "run", nil, long))
		refused(lease)

		lease = must(store.Acquire(ctx, first, ann.ID))
		check(t, store.Claim(ctx, bob, "another", nil, long))
		equal(t, as[*registry.Held](t, failure(store.Acquire(ctx, first, bob.ID))).Owner, ann)
		check(t, store.Renew(ctx, ann.ID, expired))
		next := must(store.Acquire(ctx, first, bob.ID))
		refused(lease)
		check(t, store.RecordDone(ctx, next, registry.WriteSummary{}))
		refused(lease)
	})
}

func TestDoneRecordKeepsItsRejectionsOnce(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		lease := leased(t, store)
		want := registry.WriteSummary{
			Read: 5002, Rejected: 5002, Snapshot: "s", Joined: map[string]int64{"a": 1},
			Targets: []registry.TargetSummary{{Rows: 1, Digest: [2]uint64{math.MaxUint64, 1}}},
		}
		summary := want
		summary.Rejections = []registry.Rejection{
			{Key: `"deep"`, Record: []byte(strings.Repeat("[\n", 20_000) + strings.Repeat("]", 20_000))},
			{Key: `"large"`, Record: []byte(`"` + strings.Repeat("x", 9<<20) + `"`)},
		}
		for i := range 5000 {
			summary.Rejections = append(summary.Rejections, registry.Rejection{
				Key: fmt.Sprint(i), Target: "注文", Column: "c", Cause: "a\nb",
				Duplicate: &registry.DuplicateKey{Columns: []string{"c"}, Value: "[1]"},
			})
		}
		for range 2 {
			check(t, store.RecordDone(ctx, lease, summary))
		}
		equal(t, rejections(t, store, "flow"), summary.Rejections)
		equal(t, len(rejections(t, store, "other")), 0)
		equal(t, firstState(t, store).Summary, want)
		equal(t, as[*registry.Committed](t, failure(store.Acquire(ctx, first, ann.ID))).Summary, want)

		stop := errors.New("enough")
		equal(t, store.EachRejection(ctx, "run", "", func(registry.PartitionID, registry.Rejection) error { return stop }), stop)
	})
}

func TestLedgerCommitsWithTheSink(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		store := b.open()
		lease := leased(t, store)
		check(t, must(b.record(lease, oneRejected))(false))
		equal(t, firstState(t, store).Status, registry.PartitionLeased)
		equal(t, len(rejections(t, store, "")), 0)

		// Acquire waits for the commit in flight, for longer than the role's timeouts, and then sees it.
		end := must(b.record(lease, oneRejected))
		acquired := make(chan error, 1)
		go func() { acquired <- failure(store.Acquire(t.Context(), first, ann.ID)) }()
		select {
		case err := <-acquired:
			t.Fatalf("Acquire did not wait for the commit: %v", err)
		case <-time.After(400 * time.Millisecond):
		}
		check(t, end(true))
		equal(t, as[*registry.Committed](t, <-acquired).Summary.Read, 1)
		equal(t, rejections(t, store, ""), oneRejected.Rejections)

		end, err := b.record(lease, oneRejected)
		is(t, err, registry.ErrStaleLease)
		check(t, end(false))
	})
}
