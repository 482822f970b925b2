package retry

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestWaitsDoubleUpToFiveSeconds(t *testing.T) {
	for failures, want := range map[int]time.Duration{1: 100 * time.Millisecond, 2: 200 * time.Millisecond, 6: 3200 * time.Millisecond, 7: 5 * time.Second, 200: 5 * time.Second} {
		if got := (Backoff{First: 100 * time.Millisecond}).after(failures); got < want*3/4 || got > want*5/4+1 {
			t.Errorf("after %d failures the wait is %s, want about %s", failures, got, want)
		}
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("another task failed"))
	for _, duration := range []time.Duration{-time.Second, 0, time.Hour} {
		if err := Sleep(ctx, duration); !errors.Is(err, context.Canceled) {
			t.Errorf("Sleep(%s) = %v", duration, err)
		}
	}
}
