package limits

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferry-migrate/ferry/core"
)

func TestOutlastWaitsForAnOutageAndForNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Retrier
		back, broken := time.Now().Add(time.Hour), errors.New("no such table")
		work := func(ctx context.Context) error {
			return r.Retry(ctx, "a round", func(context.Context) error {
				if time.Now().Before(back) {
					return core.Classify(core.Unreachable, errors.New("connection refused"))
				}
				return broken
			})
		}
		if err := work(t.Context()); err == nil || errors.Is(err, broken) {
			t.Fatalf("Retry alone gave %v", err)
		}
		briefly, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		if err := r.Outlast(briefly, "following", work); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("when its context ended, it gave %v", err)
		}
		if err := r.Outlast(t.Context(), "following", work); !errors.Is(err, broken) || time.Since(back) > 10*time.Second {
			t.Errorf("it gave %v, %s after the outage", err, time.Since(back))
		}
	})
}
