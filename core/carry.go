package core

import (
	"context"
	"encoding/json"
	"strings"
)

// Carrier is a sink that can bring the whole schema from a source of its own connector, for `carry`.
type Carrier interface {
	// PlanCarry comes before [Sink.Plan], and leaves nothing in either database. If the schema can't
	// be brought, the error is a [Refusal] that lists every reason.
	PlanCarry(ctx context.Context, request CarryRequest) (CarryPlan, error)
	// Carry does no I/O. The plan may be a stored one.
	Carry(plan CarryPlan, source Source) (Carry, error)
}

// CarryRequest asks for the plan of a schema's move.
type CarryRequest struct {
	Source Source
	// Targets are those of all the flows into the sink. Only one that is copied from Source has its own Source set.
	Targets     []TargetSpec
	LeaveBehind LeaveBehind
	// ReadOnly means that the schema will only be compared, so the plan has no steps.
	ReadOnly bool
	// Again is set when a followed run is planned again, and is its earlier plan. The new plan takes over the steps
	// that are still owed.
	Again *CarryPlan
}

// CarryPlan is a sink's decision about a schema. It is stored with the run, and shown: no secrets.
type CarryPlan struct {
	// Targets names those of the request's that the steps make, or that an earlier run's did. See [TargetSpec].Carried.
	Targets []string    `json:"targets,omitempty"`
	Steps   []CarryStep `json:"steps,omitempty"`
	// Entities names those of the source whose rows the steps copy, with no flow. See [Log].Carried.
	Entities []string `json:"entities,omitempty"`
	// Creates shows how each new target is made, for its flow's part of the plan.
	Creates map[string]string `json:"-"`
	// Leavable has the qualified names that `leave_behind` could match.
	Leavable   []string    `json:"-"`
	Notes      []string    `json:"notes,omitempty"`
	Exceptions []Exception `json:"exceptions,omitempty"`
	// Detail is empty if the schema is not carried after all, as into a target that has tables of its own. Notes then say why.
	Detail json.RawMessage `json:"detail,omitempty"`
}

// CarryStep is one step of a schema's move. Steps of one phase run side by side, each on one connection to either database.
type CarryStep struct {
	Step
	Phase CarryPhase `json:"phase"`
	// Target, in [PhaseLoad], is the target whose rows the step waits for.
	Target string `json:"target,omitempty"`
	// After has the indexes in Steps of earlier steps that must end first. They have the same Phase and Target.
	After []int `json:"after,omitempty"`
	// Shown is what it runs, for `plan --detail`.
	Shown []string `json:"-"`
}

// CarryPhase says when in a run a step is taken.
type CarryPhase string

// The phases, in order.
const (
	PhaseBefore CarryPhase = "before" // before [Sink.Prepare]
	// PhaseKeys is for a followed run: the indexes that finding rows by key needs, before its first round.
	// Its other steps of PhaseLoad and PhaseAfter wait for that round, and those of PhaseVerified until the application may move.
	PhaseKeys CarryPhase = "keys"
	// PhaseLoad is before the [Sink.Finish] of the step's Target. A step with none runs while the source's snapshot is held.
	PhaseLoad     CarryPhase = "load"
	PhaseAfter    CarryPhase = "after"    // when every flow is finished
	PhaseVerified CarryPhase = "verified" // when the rows have passed verification
)

// The kinds of step that only a [Carrier] has. A sink may have others.
const (
	StepSchema   StepKind = "schema"
	StepTrigger  StepKind = "trigger"
	StepTTLIndex StepKind = "TTL index"
)

// Carry is the move of one schema. The sink keeps a log of the steps beside the targets, and refuses any plan that
// would lose a step which is still owed. A process can die or freeze inside any call, so each must be safe to
// repeat.
type Carry interface {
	// Take comes first on every start and resume. It returns the indexes of the steps that are still owed. From then
	// on, calls from the run's earlier holders return [ErrStaleLease].
	Take(ctx context.Context, job CarryJob) (owed []int, err error)
	// Do takes a step, and records it. Its problems, such as orphans, fail verification and leave the step owed.
	// It is called for many steps at once.
	Do(ctx context.Context, job CarryJob, step int) ([]Problem, error)
	// Check writes nothing. It returns a problem for each object that the target lacks, or that has changed in the source.
	Check(ctx context.Context, job CarryJob) ([]Problem, error)
	// PlanUndo says what Undo would do, and writes nothing. It is a [Refusal] if something else has come to depend on the schema.
	PlanUndo(ctx context.Context, job CarryJob) ([]string, error)
	// Undo removes what the steps made, with the targets. It comes after [Undoer.Undo], which keeps those.
	Undo(ctx context.Context, job CarryJob) error
}

// BatchCarry is a [Carry] that can take several steps with one commit.
type BatchCarry interface {
	Carry
	// DoAll is Do for each of some steps, in order. After an error, any of them may still be owed.
	DoAll(ctx context.Context, job CarryJob, steps []int) ([]Problem, error)
}

// FollowedCarry is a [Carry] with work of its own at a cutover, for targets that are Followed. Every method is safe to repeat.
type FollowedCarry interface {
	Carry
	// SchemaChanges returns a problem for each object that has changed in the source since the plan. It is called
	// just before writes are stopped, and again while they are. It writes nothing.
	SchemaChanges(ctx context.Context) ([]Problem, error)
	// Fill comes before writes are stopped. It computes what takes long and may be a little stale, such as materialized views.
	Fill(ctx context.Context, job CarryJob) error
	// SyncData copies what no flow does, as the source has it now. It returns a problem for whatever differs even then.
	SyncData(ctx context.Context, job CarryJob) ([]Problem, error)
	// Arm comes after [Receiver.Arm]. It does as much of the steps of [PhaseVerified] as the application needs, in time
	// that doesn't grow with the targets. Disarm takes that back.
	Arm(ctx context.Context, job CarryJob) error
	Disarm(ctx context.Context, job CarryJob) error
}

// UnfencedCarry is a [FollowedCarry] whose SyncData copies data that the fence can't stop writes to, such as
// PostgreSQL's large objects. A cutover detects such writes by comparing digests. Each digest has a name for
// messages, such as "the large objects".
type UnfencedCarry interface {
	FollowedCarry
	// SyncedDigests returns the digests of exactly what the last SyncData copied.
	SyncedDigests() map[string]string
	// DigestData digests the data as the source has it now. It writes nothing.
	DigestData(ctx context.Context) (map[string]string, error)
}

// SurplusCarry is a [Carry] that copies data which no flow does, to a place where the target may have data of its own.
type SurplusCarry interface {
	Carry
	// Surplus counts what the last Check or SyncData found only in the target, and did not return as a problem.
	Surplus() []Exception
}

// CarryJob says in whose name a call of a [Carry] is made.
type CarryJob struct {
	Run, Holder string
	// Snapshot is the ID of the source's [Snapshot] to read in, or empty.
	Snapshot string
	// AsOfStart has Check compare with that snapshot, and accept changes to the source since.
	AsOfStart bool
	// Moved means that the application may be writing to the target, so Check compares no data.
	Moved bool
}

// Except counts some things in the plan's Exceptions, and names them. one and many follow the count, as in "object left behind".
func (p *CarryPlan) Except(kind, one, many string, things []string) {
	if len(things) == 0 {
		return
	}
	heading := many
	if len(things) == 1 {
		heading = one
	}
	p.Exceptions = append(p.Exceptions, Exception{Kind: kind, Count: int64(len(things)), One: one, Many: many, Detail: heading + ": " + strings.Join(things, "; ")})
}
