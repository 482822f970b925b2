package temporal

import (
	"errors"
	"time"

	"go.temporal.io/api/enums/v1"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/ferry-migrate/ferry/cli"
)

// The names in a cluster's history.
const (
	runWorkflow        = "ferry.run"
	partitionsWorkflow = "ferry.partitions"
	leadActivity       = "ferry.lead"
	partitionActivity  = "ferry.partition"
	refusedError       = "ferry.refused"
)

const (
	// forever stands in for no limit: a worker is judged by its heartbeat, not by how long its work takes.
	forever = 365 * 24 * time.Hour
	// afterRefusal is how long another worker has to take a run that one has refused.
	afterRefusal = 5 * time.Second
	// partitionTries outlasts a database's restart, as a local run's retries do.
	partitionTries = 24
)

// leaders names the task queue of the activities that lead runs. They have their own, so that a leader never takes
// a partition's slot.
func leaders(queue string) string { return queue + "-leaders" }

func activityOptions(job cli.FleetJob, tries int32) workflow.ActivityOptions {
	return workflow.ActivityOptions{
		StartToCloseTimeout: forever, HeartbeatTimeout: job.Patience, WaitForCancellation: true,
		RetryPolicy: &sdk.RetryPolicy{InitialInterval: 100 * time.Millisecond, MaximumInterval: 5 * time.Second, MaximumAttempts: tries},
	}
}

// run has one worker after another lead, until one reaches the end.
func run(ctx workflow.Context, job cli.FleetJob) error {
	options := activityOptions(job, 0)
	options.TaskQueue = leaders(workflow.GetInfo(ctx).TaskQueueName)
	options.RetryPolicy.NonRetryableErrorTypes = []string{refusedError}
	var refusal error
	for {
		err := workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), leadActivity, job).Get(ctx, nil)
		if timeout, ok := errors.AsType[*sdk.TimeoutError](err); ok && timeout.TimeoutType() == enums.TIMEOUT_TYPE_SCHEDULE_TO_START {
			return refusal
		}
		if asRefusal(err) == nil {
			return err
		}
		// That worker is leaving. One stray worker must not end a run that others could take.
		refusal, options.ScheduleToStartTimeout = err, afterRefusal
		if err := workflow.Sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

// partitions runs an activity for each partition, so many at once. The engine gives it a thousand
// at most, which keeps its history far below Temporal's limit of 51,200 events.
func partitions(ctx workflow.Context, job cli.FleetJob, indexes []int, atOnce int) error {
	ctx = workflow.WithActivityOptions(ctx, activityOptions(job, partitionTries))
	ended, running := workflow.NewSelector(ctx), 0
	var failure error
	for len(indexes) > 0 && failure == nil || running > 0 {
		if len(indexes) == 0 || failure != nil || running >= atOnce {
			ended.Select(ctx)
			continue
		}
		ended.AddFuture(workflow.ExecuteActivity(ctx, partitionActivity, job, indexes[0]), func(f workflow.Future) {
			running--
			if err := f.Get(ctx, nil); failure == nil {
				failure = err
			}
		})
		indexes, running = indexes[1:], running+1
	}
	return failure
}

func asRefusal(err error) *cli.FleetRefusal {
	if failure, ok := errors.AsType[*sdk.ApplicationError](err); ok && failure.Type() == refusedError {
		return &cli.FleetRefusal{Reason: failure.Message()}
	}
	return nil
}
