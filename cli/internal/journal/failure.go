package journal

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

const failureValue = "failure"

// SaveFailure stores the errors that ended a process's work on the run. The caller has redacted them.
func (j *Journal) SaveFailure(ctx context.Context, failure diag.List) error {
	return j.put(ctx, failureValue, failure.Rewritten(j.hide))
}

// Failure returns the errors that ended the run, if its status is [Failed] and they were stored.
func (j *Journal) Failure(ctx context.Context) (failure diag.List, err error) {
	if j.Header.Status == Failed {
		err = j.get(ctx, failureValue, &failure)
	}
	return failure.Rewritten(j.show), err
}
