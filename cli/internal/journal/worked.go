package journal

import (
	"cmp"
	"context"
	"time"
)

// WorkedUntil returns the time spent on the run up to end. The pauses before each resume or retry don't count.
func (h *Header) WorkedUntil(end time.Time) time.Duration {
	return h.Worked + max(end.Sub(cmp.Or(h.Resumed, h.Started)), 0)
}

// resume starts the clock again, if the run had ended.
func (h *Header) resume(now time.Time) {
	if !h.Ended.IsZero() {
		h.Worked, h.Resumed, h.Ended = h.WorkedUntil(h.Ended), now, time.Time{}
	}
}

// LastActive returns the time of the last work that the run has stored. It stands in for the end of a run that was killed.
func (j *Journal) LastActive(accounts map[string]*Account, steps []Step) time.Time {
	last := cmp.Or(j.Header.Resumed, j.Header.Started)
	note := func(at time.Time) {
		if at.After(last) {
			last = at
		}
	}
	note(j.Following.AsOf)
	for _, step := range steps {
		note(step.Ended)
	}
	for _, account := range accounts {
		for _, partition := range account.Partitions {
			for _, attempt := range partition.Attempts {
				note(cmp.Or(attempt.Ended, attempt.Started))
			}
		}
	}
	return last
}

// TakeUp is [Journal.Refresh] for a process that has just become the run's owner. If the last one was killed, it stops the
// run's clock where that one's work ends.
func (j *Journal) TakeUp(ctx context.Context) error {
	stored, err := ReadHeader(ctx, j.Store, j.Run)
	if err != nil {
		return err
	}
	if err := j.refreshFrom(ctx, stored); err != nil || stored.Status != Running {
		return err
	}
	accounts, err := j.Accounts(ctx)
	if err != nil {
		return err
	}
	steps, err := j.Steps(ctx)
	j.Header.Ended = j.LastActive(accounts, steps)
	return err
}
