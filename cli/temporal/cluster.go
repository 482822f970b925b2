package temporal

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"

	"github.com/ferry-migrate/ferry/cli"
)

// stopTime is how long a cancelled workflow, or a worker's activities, get to stop in good order.
const stopTime = 8 * time.Second

// cluster is a connection to Temporal.
type cluster struct {
	client client.Client
	queue  string
	log    *slog.Logger
	// makeWorker is [worker.New], except in tests.
	makeWorker func(client.Client, string, worker.Options) worker.Worker
}

func workflowID(name string) string { return "ferry-" + name }

func (c *cluster) Close() { c.client.Close() }

func (c *cluster) checkNamespace(ctx context.Context, name string) error {
	_, err := c.client.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: name})
	return err
}

func (c *cluster) Lead(ctx context.Context, job cli.FleetJob) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Run the workflow's code in this process too, so that it can be cancelled or refused when no worker is left.
	decider := c.newWorker(c.queue, 0, stop)
	registerWorkflows(decider)
	if err := decider.Start(); err != nil {
		return err
	}
	defer decider.Stop()
	if queue, err := c.client.DescribeTaskQueue(ctx, leaders(c.queue), enums.TASK_QUEUE_TYPE_ACTIVITY); err == nil && len(queue.GetPollers()) == 0 {
		c.log.Warn("no worker is serving the task queue yet; the run starts when one does", "queue", c.queue)
	}
	return c.execute(ctx, job.Name, runWorkflow, job)
}

func (c *cluster) Leading(ctx context.Context, name string) (bool, error) {
	described, err := c.client.DescribeWorkflow(ctx, workflowID(name), "")
	if _, ok := errors.AsType[*serviceerror.NotFound](err); ok {
		return false, nil
	}
	return err == nil && described.Status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING, err
}

func (c *cluster) Load(ctx context.Context, job cli.FleetJob, indexes []int, atOnce int) error {
	return c.execute(ctx, job.Name, partitionsWorkflow, job, indexes, atOnce)
}

// execute starts a workflow, or finds it running, and waits for it. If ctx ends, it cancels it.
func (c *cluster) execute(ctx context.Context, name, workflow string, args ...any) error {
	options := client.StartWorkflowOptions{ID: workflowID(name), TaskQueue: c.queue, WorkflowIDConflictPolicy: enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING}
	var execution client.WorkflowRun
	err := c.throughOutages(ctx, func() (err error) {
		execution, err = c.client.ExecuteWorkflow(ctx, options, workflow, args...)
		return err
	})
	if err == nil {
		err = c.throughOutages(ctx, func() error { return execution.Get(ctx, nil) })
	}
	if ctx.Err() != nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTime)
		defer cancel()
		if c.client.CancelWorkflow(last, options.ID, "") == nil {
			_ = c.client.GetWorkflow(last, options.ID, "").Get(last, nil) // it can only say that it was cancelled
		}
		return context.Cause(ctx)
	}
	if refusal := asRefusal(err); refusal != nil {
		return refusal
	}
	if failure, ok := errors.AsType[*sdk.ActivityError](err); ok {
		return errors.Join(errors.New("a partition failed on every try; `status` shows why"), failure.Unwrap())
	}
	return err
}

// throughOutages repeats a call while the cluster is away, for longer than the SDK would.
func (c *cluster) throughOutages(ctx context.Context, call func() error) error {
	for {
		err := call()
		_, unavailable := errors.AsType[*serviceerror.Unavailable](err)
		_, late := errors.AsType[*serviceerror.DeadlineExceeded](err)
		if !unavailable && !late && !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return err
		}
		c.log.Warn("waiting for Temporal", "cause", err.Error())
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}
