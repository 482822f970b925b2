package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// target is a plan, with what the server has for it now.
type target struct {
	targetStatus
	detail
	plan *registry.TargetPlan
	name string
	// holder is the process in whose name it is changed.
	holder string
}

func (s Sink) targets(ctx context.Context, plans []registry.TargetPlan, holder string) ([]*target, error) {
	names := make([]string, len(plans))
	for i, plan := range plans {
		names[i] = plan.Spec.Name
	}
	statuses, err := s.readStatuses(ctx, names)
	if err != nil {
		return nil, err
	}
	targets := make([]*target, len(plans))
	for i, name := range names {
		targets[i] = &target{targetStatus: statuses[i], plan: &plans[i], name: name, holder: holder}
		if targets[i].detail, err = detailOf(&plans[i]); err != nil {
			return nil, err
		}
	}
	return targets, nil
}

func (t *target) stages() bool { return t.plan.Spec.Mode == registry.ModeReplace }

// loaded confirms the target, and returns the collection that its run writes.
func (t *target) loaded() (server.Collection, error) {
	switch err := t.Confirm(t.name, t.holder); {
	case err != nil:
		return server.Collection{}, err
	case t.Record.Prepared == nil:
		return server.Collection{}, fmt.Errorf("`%s` has not been prepared", t.name)
	case !t.stages() || t.Record.Published:
		return t.current, nil
	case t.staging.Name == "":
		return server.Collection{}, t.refusal("start a new run", "the collection that was to replace `%s` has been dropped", t.name)
	}
	return t.staging, nil
}

func (t *target) refusal(help, format string, args ...any) registry.Refusal {
	return registry.Refusal{{Subject: t.name, Message: fmt.Sprintf(format, args...), Help: help}}
}

// alter runs a command that changes a collection's definition.
func (s Sink) alter(ctx context.Context, t *target, collection server.Collection, command string, arguments ...any) error {
	if err := s.confirmHolder(ctx, t); err != nil {
		return err
	}
	return s.Write(ctx, collection.Pin(server.With(server.Command(command, collection.Name, "comment", server.Command(holderField, t.holder)), arguments...)))
}

// confirmHolder reads the target record again to check the holder, since a command may come long after the target was read.
func (s Sink) confirmHolder(ctx context.Context, t *target) error {
	list, err := s.storedTargetRecords(ctx, server.Command("_id", t.name))
	if err != nil {
		return err
	}
	now := registry.TargetState{Record: registry.TargetRecord{Target: t.name}}
	for _, stored := range list {
		now.Record.Run, now.Record.Holder = stored.Run, stored.Holder
	}
	return now.ConfirmHolder(t.holder)
}

func (s Sink) drop(ctx context.Context, collections ...server.Collection) error {
	for _, collection := range collections {
		if err := s.Write(ctx, collection.Pin(server.Command("drop", collection.Name))); err != nil && !wasDroppedOrRenamed(err) {
			return err
		}
	}
	return nil
}

// action is something done for one target of a load.
type action func(ctx context.Context, t *target) error

// forEach runs the first action for all of a load's targets in parallel, then the second, and so on. The last command of a killed
// process can arrive after the targets were read, at most one for each target. An action then finds its target record or its
// collection changed, and forEach reads the targets again and starts over.
func (s Sink) forEach(ctx context.Context, load registry.Load, actions ...action) (err error) {
	for range len(load.Targets) + 1 {
		if err = s.takeActions(ctx, load, actions); !errors.Is(err, registry.ErrRecordChanged) && !wasDroppedOrRenamed(err) {
			break
		}
	}
	return err
}

// takeActions gathers the refusals of an action into one.
func (s Sink) takeActions(ctx context.Context, load registry.Load, actions []action) error {
	targets, err := s.targets(ctx, load.Targets, load.Holder)
	if err != nil {
		return err
	}
	for _, act := range actions {
		refusals := make([]registry.Refusal, len(targets))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(max(load.Connections, 1))
		for i, t := range targets {
			group.Go(func() error {
				if err := s.RefuseIfForbidden(act(ctx, t), t.name, "readWrite"); err != nil && !errors.As(err, &refusals[i]) {
					return fmt.Errorf("collection `%s`: %w", t.name, err)
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if refusal := slices.Concat(refusals...); len(refusal) > 0 {
			return refusal
		}
	}
	return nil
}
