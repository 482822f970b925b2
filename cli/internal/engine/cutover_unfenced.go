package engine

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/core"
)

// unfencedDigests gathers the digests of all the carried data that no fence guards.
func (r *runner) unfencedDigests(of func(*carrying, core.UnfencedCarry) (map[string]string, error)) (map[string]string, error) {
	all := map[string]string{}
	for _, c := range r.carries {
		move, ok := c.move.(core.UnfencedCarry)
		if !ok || len(c.Detail) == 0 {
			continue
		}
		digests, err := of(c, move)
		if err != nil {
			return nil, c.explain(err, diag.StepFailed, "look for late writes")
		}
		for name, digest := range digests {
			all[fmt.Sprintf("%s of `%s`", name, c.From)] = digest
		}
	}
	return all, nil
}

// syncedDigests returns the digests of the carried data as it was last synced.
func (r *runner) syncedDigests() map[string]string {
	all, _ := r.unfencedDigests(func(_ *carrying, move core.UnfencedCarry) (map[string]string, error) {
		return move.SyncedDigests(), nil
	})
	return all
}

// unfencedWrites names the carried data whose digests now differ from those in synced.
func (r *runner) unfencedWrites(ctx context.Context, synced map[string]string) (changed []string, _ error) {
	now, err := r.unfencedDigests(func(c *carrying, move core.UnfencedCarry) (digests map[string]string, err error) {
		err = c.call(ctx, "looking for late writes", false, func(ctx context.Context, _ core.CarryJob) (err error) {
			digests, err = move.DigestData(ctx)
			return err
		})
		return digests, err
	})
	for _, name := range slices.Sorted(maps.Keys(synced)) {
		if now[name] != synced[name] {
			changed = append(changed, name)
		}
	}
	return changed, err
}

// refuseUnfencedWrites gives a cutover up if data that the log doesn't cover has changed since the pause copied it.
// The fence can't stop every such change: a large object has no trigger, a materialized view can be refreshed, and
// a view can call a function that reads a table which has no fence.
func (f *following) refuseUnfencedWrites(ctx context.Context) error {
	synced := f.syncedDigests()
	if f.journal.Following.Fenced && len(synced)+len(f.syncedTargets) == 0 {
		return nil
	}
	if err := f.engine.awaitWriters(ctx, f.journal, f.plan.Logs(f.journal.Run)); err != nil { // those who have begun to write since
		return err
	}
	changed, err := f.unfencedWrites(ctx, synced)
	if err != nil {
		return err
	}
	outdated, err := f.outdatedTargets(ctx, f.journal.Following.Fenced)
	for _, target := range outdated {
		changed = append(changed, target.String())
	}
	if err != nil || changed == nil {
		return err
	}
	return blocked("no fence can stop those writers, so stop them yourself, and cut over again", "someone wrote to %s during the cutover, so it was given up", changed[0])
}

// checkUnfenced is refuseUnfencedWrites for a cutover that can no longer be given up. It returns a failed check for each change.
func (r *runner) checkUnfenced(ctx context.Context) (checks []journal.Check, _ error) {
	changed, err := r.unfencedWrites(ctx, r.journal.Following.Synced)
	if err != nil {
		return nil, err
	}
	for _, name := range changed {
		checks = append(checks, lateWrite(journal.Check{Name: journal.SchemaCheck, Code: diag.SchemaDiffers}, name))
	}
	late, err := r.checkSyncedFlows(ctx)
	return append(checks, late...), err
}
