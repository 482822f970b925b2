// Package journal keeps a run in the state store, so that any process can report on it or go on with it.
//
//   - journal.go has the run's [Header] and plan, and names.go finds a run by its id or name.
//   - account.go adds up a flow's partitions, and lists its dead letters.
//   - verification.go has the last verdict, failure.go the last error, changes.go the counts of a sync, and steps.go the timeline.
//   - worked.go has the time spent on the run.
//   - following.go, liveletters.go and requests.go are for a followed run, and fleet.go for a fleet.
//   - privacy.go and letters.go keep masked values out of the target's database. Any new text that may quote the source must be
//     stored through hide.
package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Format is the version of the values that this package stores.
const Format = 2

// The names of a run's values.
const (
	headerValue       = "header"
	planValue         = "plan"
	verificationValue = "verification"
	finishedPrefix    = "finished/"
)

// Status is the state of a run as its last process stored it.
type Status string

// The statuses of a run. One that is Running with no live owner was killed.
const (
	Queued      Status = "waiting for a worker"
	Running     Status = "running"
	Interrupted Status = "interrupted"
	Failed      Status = "failed"
	Loaded      Status = "loaded" // and not verified
	Verified    Status = "verified"
	Mismatched  Status = "failed verification"
	Undone      Status = "undone"
	// CaughtUp is a followed run whose process has caught up and ended, as under --once.
	CaughtUp Status = "following"
	// PartlyUndone is a run that `undo --force` took back, but for the targets that had rows before it.
	PartlyUndone Status = "partly undone"
)

// Finished reports whether the run has loaded everything and given its verdict.
func (s Status) Finished() bool { return s == Loaded || s == Verified || s == Mismatched }

// TakenBack reports whether the run has been undone as far as it can be.
func (s Status) TakenBack() bool { return s == Undone || s == PartlyUndone }

// Header is the part of a run that is small enough to read for a list of runs.
type Header struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Engine is the version of ferry that last worked on the run.
	Engine string `json:"engine"`
	// Params are the values given with --param.
	Params map[string]string `json:"params,omitempty"`
	// ID is the name given with --id, and Mode the one given with --mode.
	ID   string    `json:"id,omitempty"`
	Mode core.Mode `json:"mode,omitempty"`
	// AsOfStart and ReuseIDs are the flags of those names.
	AsOfStart bool `json:"as_of_start,omitempty"`
	ReuseIDs  bool `json:"reuse_ids,omitempty"`
	// Approval is the digest of the preview whose requests the run may send.
	Approval string `json:"approval,omitempty"`
	// NoVerify means that no digests are kept.
	NoVerify bool      `json:"no_verify,omitempty"`
	Status   Status    `json:"status"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	// Resumed is when work on the run last began again, and Worked is the time spent on it before that.
	Resumed time.Time     `json:"resumed,omitzero"`
	Worked  time.Duration `json:"worked,omitempty"`
	// Policies are those of the process that gave the run to a fleet, by flow. Its workers follow them.
	Policies map[string]Policy `json:"policies,omitempty"`
	// Accepted describes each change that --accept-changes let through.
	Accepted []string `json:"accepted,omitempty"`
}

// Policy is what a flow does about rejected records.
type Policy struct {
	OnError   config.OnError `json:"on_error"`
	MaxErrors int64          `json:"max_errors"`
}

// Journal is one run in a store.
type Journal struct {
	Store  core.StateStore
	Run    string
	Header Header
	Plan   *plan.Plan
	// Privacy is set by Unseal, before anything is stored.
	Privacy Privacy
	// Following is how a followed run stood when it was last read or saved.
	Following Following

	unsaved unsavedSteps
}

// New returns the journal of a run that is not stored yet.
func New(store core.StateStore, run string, header Header, p *plan.Plan) *Journal {
	header.Format, header.Name, header.Status, header.Started = Format, p.Name, Running, time.Now().UTC()
	return &Journal{Following: Following{Phase: PhaseLoading}, Store: store, Run: run, Header: header, Plan: p}
}

// Create stores a new run.
func (j *Journal) Create(ctx context.Context) error {
	if j.Header.ID != "" {
		if err := j.name(ctx); err != nil {
			return err
		}
	}
	header, err := json.Marshal(j.Header)
	if err != nil {
		return err
	}
	stored, err := encodePlan(j.storedPlan())
	if err != nil {
		return err
	}
	return j.Store.CreateRun(ctx, j.Run, map[string][]byte{headerValue: header, planValue: stored})
}

// encodePlan is json.Marshal a flow at a time. All at once, it would hold three copies of a large plan.
func encodePlan(p *plan.Plan) ([]byte, error) {
	rest, err := json.Marshal(struct {
		*plan.Plan
		Flows []struct{} `json:"flows,omitempty"`
	}{Plan: p})
	pieces := [][]byte{bytes.TrimSuffix(rest, []byte("}")), []byte(`,"flows":[`)}
	for i := 0; i < len(p.Flows) && err == nil; i++ {
		if i > 0 {
			pieces = append(pieces, []byte(","))
		}
		var flow []byte
		flow, err = json.Marshal(p.Flows[i])
		pieces = append(pieces, flow)
	}
	return bytes.Join(append(pieces, []byte("]}")), nil), err
}

// ReadHeader reads a run's header alone.
func ReadHeader(ctx context.Context, store core.StateStore, run string) (Header, error) {
	var header Header
	err := (&Journal{Store: store, Run: run}).get(ctx, headerValue, &header)
	if err == nil && header.Format > Format {
		err = fmt.Errorf("run %s is in format %d, and this ferry reads up to %d: %w", run, header.Format, Format, core.ErrNewerFormat)
	}
	return header, err
}

// Open reads a stored run.
func Open(ctx context.Context, store core.StateStore, run string) (*Journal, error) {
	header, err := ReadHeader(ctx, store, run)
	if err != nil {
		return nil, err
	}
	j := &Journal{Store: store, Run: run, Header: header, Plan: &plan.Plan{}}
	if err := j.get(ctx, planValue, j.Plan); err != nil {
		return nil, err
	}
	return j, j.ReadFollowing(ctx)
}

// Refresh takes up the stored status. It fails if the run has been undone, or its plan changed,
// since the journal was opened. A run that is not stored yet is left as it is.
func (j *Journal) Refresh(ctx context.Context) error {
	stored, err := ReadHeader(ctx, j.Store, j.Run)
	if err != nil {
		return err
	}
	return j.refreshFrom(ctx, stored)
}

func (j *Journal) refreshFrom(ctx context.Context, stored Header) error {
	switch {
	case stored.Format == 0:
		return nil
	case stored.Status.TakenBack() && !j.Header.Status.TakenBack(), len(stored.Accepted) != len(j.Header.Accepted):
		return diag.List{diag.New(diag.RunLive, diag.Position{}, "another process has just changed run %s", j.Run).WithHelp("repeat the command")}
	default:
		j.Header.Status, j.Header.Ended, j.Header.Resumed, j.Header.Worked = stored.Status, stored.Ended, stored.Resumed, stored.Worked
		return j.ReadFollowing(ctx)
	}
}

// SavePlan stores the plan again, after an accepted change.
func (j *Journal) SavePlan(ctx context.Context) error { return j.put(ctx, planValue, j.storedPlan()) }

// SetStatus stores the header with a new status. A later verdict on a finished run doesn't move its end.
func (j *Journal) SetStatus(ctx context.Context, status Status) error {
	if now := time.Now().UTC(); status == Running || status == Queued {
		j.Header.resume(now)
	} else if !status.Finished() || !j.Header.Status.Finished() || j.Header.Ended.IsZero() {
		j.Header.resume(now)
		j.Header.Ended = now
	}
	j.Header.Format, j.Header.Status = Format, status
	return j.put(ctx, headerValue, j.Header)
}

// Revert puts back the status that a run had.
func (j *Journal) Revert(ctx context.Context, status Status, ended time.Time) error {
	j.Header.Status, j.Header.Ended = status, ended
	return j.put(ctx, headerValue, j.Header)
}

// MarkFinished records that a flow's targets were finished when it had so many partitions.
func (j *Journal) MarkFinished(ctx context.Context, flow string, partitions int) error {
	return j.put(ctx, finishedPrefix+flow, partitions)
}

// Finished returns what MarkFinished recorded, by flow.
func (j *Journal) Finished(ctx context.Context) (map[string]int, error) {
	values, err := j.Store.Values(ctx, j.Run, finishedPrefix)
	finished := make(map[string]int, len(values))
	for name, value := range values {
		finished[strings.TrimPrefix(name, finishedPrefix)], _ = strconv.Atoi(string(value))
	}
	return finished, err
}

// get decodes a value into dst, which it leaves alone if there is none.
func (j *Journal) get(ctx context.Context, name string, dst any) error {
	values, err := j.Store.Values(ctx, j.Run, name)
	if err != nil || values[name] == nil {
		return err
	}
	if err := json.Unmarshal(values[name], dst); err != nil {
		return fmt.Errorf("the %s of run %s is damaged: %w", name, j.Run, err)
	}
	return nil
}

func (j *Journal) put(ctx context.Context, name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return j.Store.Put(ctx, j.Run, name, encoded)
}
