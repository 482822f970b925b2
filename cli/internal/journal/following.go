package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Phase is how far a followed run has come.
type Phase string

// The phases, in order.
const (
	PhaseLoading    Phase = "loading"
	PhaseCatchingUp Phase = "catching up"
	PhaseIndexing   Phase = "indexing"
	PhaseFollowing  Phase = "following"
	// PhaseFencing is a cutover that may still be given up. The source's writes may be stopped.
	PhaseFencing Phase = "cutting over"
	// PhaseMoved means that the application may move, and that no round will run again.
	PhaseMoved    Phase = "finishing the cutover"
	PhaseCutOver  Phase = "cut over"
	PhaseReopened Phase = "reopened"
)

// HasRounds reports whether rounds may have changed the targets, so that the load's counts no longer describe them.
func (p Phase) HasRounds() bool { return p != "" && p != PhaseLoading }

// Ended reports whether following is over for good.
func (p Phase) Ended() bool { return p == PhaseMoved || p == PhaseCutOver || p == PhaseReopened }

// Following is the state of a followed run. It changes only by compare-and-swap, which shuts out a process that wakes late.
type Following struct {
	Phase Phase `json:"phase"`
	// Positions has, by connection, how far the logs are applied.
	Positions map[string]core.Position `json:"positions,omitempty"`
	// Resync names the flows that the next round must compare in full.
	Resync []string `json:"resync,omitempty"`
	// Links identifies the file whose links are those of the targets' rows.
	Links string `json:"links,omitempty"`
	// Replanned means that the plan was made anew, and its targets have yet to be taken and prepared.
	Replanned bool `json:"replanned,omitempty"`
	// Rejected counts each flow's dead letters. It is nil until the rounds have taken over those of the load.
	Rejected map[string]int64 `json:"rejected"`
	// Adjusted has, for each flow that was synced since the load, what its policies did the last time.
	Adjusted map[string]map[string]int64 `json:"adjusted,omitempty"`
	// Verified means that a verification has passed, and that every round since its start has read back what it wrote.
	Verified bool `json:"verified,omitempty"`
	// Compared is what Changes was at the end of the last verification.
	Compared int64 `json:"compared,omitempty"`
	// Fenced means that the fence may be in place, and Pause is how long cutover stopped the writes.
	Fenced bool          `json:"fenced,omitempty"`
	Pause  time.Duration `json:"pause,omitempty"`
	// Cutovers counts those that have begun.
	Cutovers int `json:"cutovers,omitempty"`
	// Synced has the digests of the carried data that no fence guards, as the pause copied it.
	Synced map[string]string `json:"synced,omitempty"`
	// SyncedTargets has the digests of the targets that are synced at cutover, as the pause left them.
	SyncedTargets TargetDigests `json:"synced_targets,omitempty"`
	// SyncedSources has the digests of the sources of those flows that also read a target.
	SyncedSources []SourceDigest `json:"synced_sources,omitempty"`
	// LogsChecked means that the cutover has read the logs for the last time, and may have removed them.
	LogsChecked bool `json:"logs_checked,omitempty"`

	// AsOf is when the last finished round began: all that was committed before is applied.
	AsOf    time.Time `json:"as_of,omitzero"`
	Rounds  int64     `json:"rounds"`
	Changes int64     `json:"changes"`
	// Samples trace the lag over the whole run, and the last few seconds in detail.
	Samples []LagSample `json:"samples,omitempty"`

	stamp uint64
}

// SourceDigest sums up what a flow reads of one of its sources.
type SourceDigest struct {
	Flow string `json:"flow"`
	// Source is an index into the flow's Sources.
	Source     int                `json:"source"`
	Selections []core.Selection   `json:"selections"`
	Sum        core.TargetSummary `json:"sum"`
}

// AddResync has the next round compare a flow in full. It leaves copies of the state as they are.
func (f *Following) AddResync(flow string) {
	if !slices.Contains(f.Resync, flow) {
		f.Resync = append(slices.Clip(f.Resync), flow)
	}
}

// LagSample is how following stood at the end of a round.
type LagSample struct {
	At time.Time `json:"at"`
	// Lag is the longest that a change had waited for its round, since the sample before.
	Lag time.Duration `json:"lag"`
	// Changes counts all so far.
	Changes int64 `json:"changes"`
}

func (j *Journal) book(name string) core.Book { return core.Book{Run: j.Run, Name: name} }

// followingKey is above zero, where a listing of entries starts.
var followingKey = core.EntryKey{1}

// ReadFollowing reads how a followed run stands.
func (j *Journal) ReadFollowing(ctx context.Context) error {
	if !j.Plan.Follow {
		return nil
	}
	entries, err := j.Store.(core.BookStore).Entries(ctx, j.book("following"), []core.EntryKey{followingKey})
	if err != nil {
		return err
	}
	state := Following{Phase: PhaseLoading, stamp: entries[0].Stamp}
	if state.stamp != 0 {
		if err := json.Unmarshal(entries[0].Value, &state); err != nil {
			return fmt.Errorf("the position of run %s is damaged: %w", j.Run, err)
		}
	}
	j.Following = state
	return nil
}

// ReadPhase returns a run's phase without reading its plan, or "" if it doesn't follow its source.
func ReadPhase(ctx context.Context, store core.StateStore, run string) (Phase, error) {
	j := &Journal{Store: store, Run: run, Plan: &plan.Plan{}}
	_, j.Plan.Follow = store.(core.BookStore)
	if err := j.ReadFollowing(ctx); err != nil || j.Following.stamp == 0 {
		return "", err
	}
	return j.Following.Phase, nil
}

// SaveFollowing stores a state in place of j.Following, or returns [core.ErrStaleLease] if another process has stored one since.
func (j *Journal) SaveFollowing(ctx context.Context, retrier limits.Retrier, state Following) error {
	value, err := json.Marshal(state)
	if err != nil {
		return err
	}
	// Every try has the same stamp, so a repeat recognises an earlier one that was stored.
	state.stamp = rand.Uint64() | 1
	change := core.Change{Entry: core.Entry{Key: followingKey, Stamp: state.stamp, Value: value}, Was: j.Following.stamp}
	made, err := limits.Fetch(ctx, retrier, "storing the position", func(ctx context.Context) ([]bool, error) {
		return j.Store.(core.BookStore).Swap(ctx, j.book("following"), []core.Change{change})
	})
	switch {
	case err != nil:
		return err
	case !made[0]:
		return core.ErrStaleLease
	}
	j.Following = state
	return nil
}

// SetPosition returns positions with one set. A position may quote a key, so it is sealed if a flow may mask one.
func (j *Journal) SetPosition(positions map[string]core.Position, connection string, position core.Position) map[string]core.Position {
	masksKey := func(flow *plan.Flow) bool {
		return flow.MasksAny(flow.MainSource().Entity.Key) || flow.Masks && len(flow.Sources) > 1
	}
	if j.Seals() && slices.ContainsFunc(j.Plan.Flows, masksKey) {
		position = j.sealJSON(position)
	}
	set := map[string]core.Position{}
	maps.Copy(set, positions)
	set[connection] = position
	return set
}

// Position returns how far a source's log is applied.
func (j *Journal) Position(connection string) core.Position {
	position, _ := j.openJSON(j.Following.Positions[connection])
	return position
}
