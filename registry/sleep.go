package registry

import (
	"context"
	"time"
)

// Sleep waits for a duration and returns nil. If ctx ends first, it returns the cause at once.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
