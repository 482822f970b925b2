package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

// IDs serves id_for: it returns the id of each key in the named map.
type IDs = func(ctx context.Context, name string, keys []string) ([]int64, error)

// idState is what the flows of one process share about ids.
type idState struct {
	// reserving is held while ids are taken from a target's sequence. Only one connection is kept for that.
	// It also keeps two partitions that meet the same new key from each using up an id.
	reserving sync.Mutex
	// given caches the ids that are stored in the maps.
	given idCache

	mu sync.Mutex
	// trial is a scratch store for the ids that [Pipeline.TrialIDs] makes up.
	trial      core.StateStore
	closeTrial func() error
}

// GivingIDs serves id_for in a load: it stores an id for each new key. If a target generates keys too, the ids are
// taken from its sequence, so that an application may insert at any time.
func (p *Pipeline) GivingIDs(whole *plan.Plan) IDs { return p.givingIDs(whole, "") }

// givingIDs is GivingIDs. If run is set, each reservation is named after the run and its keys, so that a repeat gets the same ids.
func (p *Pipeline) givingIDs(whole *plan.Plan, run string) IDs {
	store := p.Connections.Store
	return p.ids.given.over(func(ctx context.Context, name string, keys []string) ([]int64, error) {
		m := whole.IDMaps[name]
		exact, ok := store.(core.IDStore)
		if !ok || len(m.Generators()) == 0 {
			return store.IDs(ctx, m.Stored, keys, m.Floor)
		}
		p.ids.reserving.Lock()
		defer p.ids.reserving.Unlock()
		return p.giveReserved(ctx, exact, m, run, keys)
	})
}

// giveReserved gives new keys ids from a target's sequence. The store refuses them if another process has given higher ones
// meanwhile, and then new ones are reserved.
func (p *Pipeline) giveReserved(ctx context.Context, store core.IDStore, m *plan.IDMap, run string, keys []string) ([]int64, error) {
	for range maxReservations {
		ids, err := findOrGive(ctx, store, m, keys, func(missing []string) ([]int64, error) {
			reserved, err := p.reserve(ctx, m, batchName(run, m, missing), len(missing))
			if err != nil {
				return nil, err
			}
			return store.GiveIDs(ctx, m.Stored, missing, reserved)
		})
		if err != nil || !slices.Contains(ids, 0) {
			return ids, err
		}
		run = "" // under its name, the same reservation would come again
	}
	return nil, core.Classify(core.Transient, fmt.Errorf("other processes keep giving ids from the map `%s` first", m.Stored))
}

type idFinder interface {
	FindIDs(ctx context.Context, name string, keys []string) ([]int64, error)
}

// findOrGive looks keys up, and has give supply the ids of those that have none. give gets each key once.
func findOrGive(ctx context.Context, store idFinder, m *plan.IDMap, keys []string, give func(missing []string) ([]int64, error)) ([]int64, error) {
	ids, err := store.FindIDs(ctx, m.Stored, keys)
	if err != nil {
		return nil, err
	}
	var missing []string
	places := map[string]int{}
	for i, key := range keys {
		if _, listed := places[key]; ids[i] == 0 && !listed {
			places[key], missing = len(missing), append(missing, key)
		}
	}
	if len(missing) == 0 {
		return ids, nil
	}
	given, err := give(missing)
	for i := 0; i < len(keys) && err == nil; i++ {
		if ids[i] == 0 {
			ids[i] = given[places[keys[i]]]
		}
	}
	return ids, err
}

// batchName names a reservation, or is empty if run is. It covers the keys and their order, so all processes that
// get a reservation by this name give each of its ids to the same key. That holds for one that wakes from a freeze too.
func batchName(run string, m *plan.IDMap, keys []string) string {
	if run == "" {
		return ""
	}
	text := rowcode.AppendBytes(nil, []byte(m.Stored))
	for _, key := range keys {
		text = rowcode.AppendBytes(text, []byte(key))
	}
	return fmt.Sprintf("%s/%x", run, sha256.Sum256(text))
}

// maxReservations is how often ids are taken for one batch of keys before ferry gives up.
const maxReservations = 100

// reserve takes ids from the first target that generates them, and moves the other targets' generators past those.
// If one of the others may have generated one of the ids already, it starts again from higher up.
func (p *Pipeline) reserve(ctx context.Context, m *plan.IDMap, batch string, count int) ([]int64, error) {
	last, err := p.Connections.Store.LastID(ctx, m.Stored)
	if err != nil {
		return nil, err
	}
	generators, above := m.Generators(), max(last, m.Floor)
	for range maxReservations {
		taken, err := p.reserveIn(ctx, generators[0], batch, above, count)
		if err != nil {
			return nil, err
		}
		var generated int64
		for _, other := range generators[1:] {
			passed, err := p.reserveIn(ctx, other, batch, taken.IDs[count-1], 0)
			if err != nil {
				return nil, err
			}
			generated = max(generated, passed.Was)
		}
		if generated < taken.IDs[0] {
			return taken.IDs, nil
		}
		above = generated
	}
	return nil, fmt.Errorf("another target keeps generating the ids that are taken from `%s`: "+
		"stop what inserts into it or, if they share a sequence, write both through one connection", generators[0].Name)
}

func (p *Pipeline) reserveIn(ctx context.Context, target plan.IDTarget, batch string, above int64, count int) (reservation core.Reservation, err error) {
	sink := p.Connections.Get(target.Sink).Sink
	if repeatable, ok := sink.(core.RepeatableIDReserver); ok && batch != "" && target.Prepared {
		reservation, err = repeatable.ReserveIDsOnce(ctx, batch, target.Name, above, count)
	} else {
		reservation, err = sink.(core.IDReserver).ReserveIDs(ctx, target.Name, above, count)
	}
	if err == nil && len(reservation.IDs) != count {
		err = errors.New("it no longer generates keys")
	}
	if err != nil {
		return reservation, fmt.Errorf("reserving ids in `%s`: %w", target.Name, err)
	}
	return reservation, nil
}

// AdvanceSequences moves the sequences of a map's targets past every id that the map has given or that the targets hold.
// It reports whether a sequence was still below the map's last id. No partition may be under way.
func (p *Pipeline) AdvanceSequences(ctx context.Context, m *plan.IDMap) (moved bool, err error) {
	last, err := p.Connections.Store.LastID(ctx, m.Stored)
	for i := 0; i < len(m.Targets) && err == nil; i++ {
		if reserver, ok := p.Connections.Get(m.Targets[i].Sink).Sink.(core.IDReserver); ok {
			var reservation core.Reservation
			reservation, err = reserver.ReserveIDs(ctx, m.Targets[i].Name, max(last, m.Floor), 0)
			moved = moved || reservation.Generates && reservation.Was < last
		}
	}
	return moved, err
}

// TrialIDs serves id_for in a dry run or a verification, and adds nothing to the maps. A key that has no id
// gets one that no row has, and keeps it until the pipeline is closed.
func (p *Pipeline) TrialIDs(whole *plan.Plan) IDs {
	store := p.Connections.Store
	// The load's cache is not shared. A trial id must never be loaded, and a verification must read what is really stored.
	cache := &idCache{limit: p.SortMemory(8 * min(len(whole.Flows), p.Connections.Workers))}
	return cache.over(func(ctx context.Context, name string, keys []string) ([]int64, error) {
		m := whole.IDMaps[name]
		finder, ok := store.(idFinder)
		if !ok {
			finder = scannedIDs{store}
		}
		return findOrGive(ctx, finder, m, keys, func(missing []string) ([]int64, error) {
			last, err := store.LastID(ctx, m.Stored)
			if err != nil {
				return nil, err
			}
			return p.trialStore().IDs(ctx, m.Stored, missing, max(last, m.Floor))
		})
	})
}

func (p *Pipeline) trialStore() core.StateStore {
	p.ids.mu.Lock()
	defer p.ids.mu.Unlock()
	if p.ids.trial == nil {
		p.ids.trial, p.ids.closeTrial = sqlitestate.OpenFile(filepath.Join(p.Scratch, "ids.db"))
	}
	return p.ids.trial
}

// Close removes the pipeline's scratch files.
func (p *Pipeline) Close() {
	p.Unsettle()
	if p.ids.trial != nil {
		_ = p.ids.closeTrial() // its ids are thrown away
	}
	_ = os.RemoveAll(p.Scratch)
}

// scannedIDs finds ids in a store that can only list them.
type scannedIDs struct{ store core.StateStore }

func (s scannedIDs) FindIDs(ctx context.Context, name string, keys []string) ([]int64, error) {
	places, ids := map[string][]int{}, make([]int64, len(keys))
	for i, key := range keys {
		places[key] = append(places[key], i)
	}
	return ids, s.store.EachID(ctx, name, func(key string, id int64) error {
		for _, i := range places[key] {
			ids[i] = id
		}
		return nil
	})
}
