package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/core"
)

// commitsAtOnce is how many commits of a long backlog are under way at a time: enough to keep source, ferry and sink all busy.
const commitsAtOnce = 4

// refreshDirty replaces the rows of the dirty records with what the flows give now. It uses one commit for each sink if
// they fit in one, and otherwise several.
func (r *round) refreshDirty(ctx context.Context) error {
	next := &commit{}
	for _, fl := range r.flows {
		if of := r.dirty.flows[fl.index]; !of.all && len(of.added)+len(of.removed) > 0 {
			next.parts, next.weight = append(next.parts, &part{flow: fl, added: of.added, removed: of.removed}), next.weight+of.weight
		}
	}
	// With links or enforced foreign keys, a commit depends on the one before it, so they must run in turn.
	sideBySide := !r.enforcesForeignKeys && !slices.ContainsFunc(r.flows, func(fl *flow) bool {
		return r.dirty.flows[fl.index].any && fl.hasLinks()
	})
	group, working := errgroup.WithContext(ctx)
	if group.SetLimit(1); sideBySide {
		group.SetLimit(min(commitsAtOnce, r.pipe.Connections.Workers))
	}
	start := func() error {
		c := next
		next = &commit{}
		group.Go(func() error { return diag.Guard(func() error { return r.refresh(working, c.parts) }) })
		return working.Err()
	}
	records, err := r.dirty.records.Sort(ctx)
	if err != nil {
		return err
	}
	defer records.Close()
	err = eachKey(working, records, 1, func(numbers [2]int, key pipeline.Key) (err error) {
		if r.dirty.flows[numbers[0]].all {
			return nil
		}
		if next.weight >= 1 {
			err = start()
		}
		next.add(r.flows[numbers[0]], key)
		return err
	})
	if err == nil && next.parts != nil {
		err = start()
	}
	if err = cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	if r.dirty.changes == 0 && r.retriedConflicts {
		return nil
	}
	return r.retryConflicts(ctx)
}

func hasEnforced(target core.TargetPlan) bool {
	return slices.ContainsFunc(target.References, func(reference core.Reference) bool { return reference.Enforced })
}

// retryConflicts tries again the records that were rejected for a duplicate key or a missing parent, since a change to
// another record may have ended the conflict. One such record may be waiting for another, so it repeats for as long as
// their number falls.
func (r *round) retryConflicts(ctx context.Context) error {
	for before := math.MaxInt; ; {
		var commits []*commit
		count := 0
		for _, fl := range r.flows {
			for _, key := range r.letters.conflicts(fl) {
				if count++; len(commits) == 0 || commits[len(commits)-1].weight >= 1 {
					commits = append(commits, &commit{})
				}
				commits[len(commits)-1].add(fl, key)
			}
		}
		if count == 0 || count >= before {
			r.retriedConflicts = true
			return nil
		}
		before = count
		for _, c := range commits {
			if err := r.saveResyncsOf(ctx, c.parts); err != nil {
				return err
			}
			if err := r.refresh(ctx, c.parts); err != nil {
				return err
			}
		}
	}
}

func (r *round) saveResyncsOf(ctx context.Context, parts []*part) error {
	for _, p := range parts {
		r.dirty.flows[p.index].any = true
	}
	return r.saveResyncs(ctx)
}

// commit is the records that are refreshed together.
type commit struct {
	parts  []*part
	weight float64
}

func (c *commit) add(fl *flow, key pipeline.Key) {
	if len(c.parts) == 0 || c.parts[len(c.parts)-1].flow != fl {
		c.parts = append(c.parts, &part{flow: fl})
	}
	last := c.parts[len(c.parts)-1]
	last.records, c.weight = append(last.records, key), c.weight+fl.weight
}

func (f *Follower) openTransformers(ctx context.Context, parts []*part) (err error) {
	f.opening.Lock()
	defer f.opening.Unlock()
	for i := 0; i < len(parts) && err == nil; i++ {
		if fl := parts[i].flow; fl.transformer == nil {
			fl.transformer, err = f.pipe.Open(ctx, f.journal.Plan, fl.Flow, f.pipe.GivingIDs(f.journal.Plan))
		}
	}
	return err
}

// refresh reads some records again, and replaces their rows.
func (r *round) refresh(ctx context.Context, parts []*part) error {
	if err := r.openTransformers(ctx, parts); err != nil {
		return err
	}
	for _, p := range parts {
		if err := p.read(ctx, r.Follower); err != nil {
			return err
		}
	}
	for _, ofSink := range bySink(parts, func(p *part) *flow { return p.flow }) {
		if err := r.write(ctx, ofSink); err != nil {
			return err
		}
	}
	return nil
}

// write commits the changes of some parts that share a sink. If the sink refuses a row, its record is rejected and the
// commit is tried again.
func (r *round) write(ctx context.Context, parts []*part) error {
	// Under enforced foreign keys the sink gets all of the run's targets, so that it can tell whether a row that refers
	// to a deleted one is ours.
	flows := slices.DeleteFunc(slices.Clone(r.flows), func(fl *flow) bool {
		return fl.Sink != parts[0].Sink || !r.enforcesForeignKeys && !slices.ContainsFunc(parts, func(p *part) bool { return p.flow == fl })
	})
	var targets []rowsOf
	for _, fl := range flows {
		for _, t := range fl.targets {
			targets = append(targets, rowsOf{fl, t})
		}
	}
	for {
		for _, p := range parts {
			if err := p.prepare(ctx, r.Follower); err != nil {
				return err
			}
		}
		if err := r.resyncParts(ctx, parts); err != nil {
			return err
		}
		parts = slices.DeleteFunc(parts, func(p *part) bool { return p.resynced })
		err := r.pipe.Change(ctx, r.journal.Run, plansOf(flows), func(ctx context.Context, txn *pipeline.ChangeTxn) error {
			for _, p := range parts {
				if err := p.send(ctx, r.pipe, txn, slices.IndexFunc(targets, func(of rowsOf) bool { return of.flow == p.flow })); err != nil {
					return err
				}
			}
			return nil
		})
		refused, ok := errors.AsType[core.RefusedRows](err)
		if ok {
			parts, err = r.rejectRefused(ctx, parts, targets, refused)
		}
		if err != nil {
			return err
		} else if !ok {
			break
		}
	}
	for _, p := range parts {
		if err := p.afterCommit(ctx, r.Follower); err != nil {
			return err
		}
	}
	return nil
}

// rowsOf is a target with its flow.
type rowsOf struct {
	flow   *flow
	target *target
}

// resyncParts compares in full the flows of the parts that need it.
func (r *round) resyncParts(ctx context.Context, parts []*part) error {
	for _, p := range parts {
		if p.needsResync {
			if err := r.resync(ctx, r.pipe, []*flow{p.flow}); err != nil {
				return err
			}
			p.resynced = true
		}
	}
	return nil
}

// rejectRefused rejects the records whose rows a sink has refused, and returns the parts to try again. The row may
// belong to a record that was not dirty, such as the child of a deleted row. That record is added to the commit, and is
// rejected only if its row is refused again.
func (r *round) rejectRefused(ctx context.Context, parts []*part, targets []rowsOf, refused core.RefusedRows) ([]*part, error) {
	progress := false
	for _, p := range parts {
		// Some of its rows may have been written, and would be doubled.
		if !p.allKeyed() && !r.pipe.Connections.Get(p.Sink).Atomic() {
			progress, p.needsResync = true, true
		}
	}
	for _, row := range refused {
		of := targets[row.Target]
		at := slices.IndexFunc(parts, func(p *part) bool { return p.flow == of.flow })
		if at < 0 {
			at, parts = len(parts), append(parts, &part{flow: of.flow})
			if err := r.openTransformers(ctx, parts[at:]); err != nil {
				return nil, err
			}
		}
		p, ref := parts[at], rowRef{of.target.index, of.target.identify(row.Key)[0]}
		row.Cause.Target = of.target.Spec.Name
		if p.byRows() || p.needsResync {
			progress, p.needsResync = true, true
			continue
		}
		if !p.byKey() {
			continue
		}
		if known, fresh := p.reject(r.Follower, ref, row.Cause); known {
			progress = progress || fresh
			continue
		}
		owners, err := r.owners(ctx, p.flow, []rowRef{ref})
		if err != nil {
			return nil, err
		}
		if owner := owners[0]; owner.ID != "" && !p.wasAsked(owner.ID) {
			if progress, p.records = true, append(p.records, owner); p.derived {
				p.gone = append(p.gone, ref)
			}
			if err := p.read(ctx, r.Follower); err != nil {
				return nil, err
			}
		}
	}
	if !progress {
		return nil, core.Classify(core.Permanent, fmt.Errorf("`%s` refused a change for a row that no dirty record gives: %w", refused[0].Cause.Target, refused[0].Cause))
	}
	return parts, nil
}
