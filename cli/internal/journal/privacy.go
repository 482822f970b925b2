package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/seal"
	"github.com/ferry-migrate/ferry/core"
)

// Privacy keeps the values that a flow may be masking out of the target's database, which holds the sink's receipts
// and perhaps the state. Rejected records go to the work directory. What other processes need, such as a message
// or a partition's bounds, is stored sealed.
type Privacy struct {
	// Key is nil if this process has no secret.
	Key seal.Key
	// Dir holds the rejected records.
	Dir string
	// Exposed means that the state store is in a database, which may be a target's.
	Exposed bool
}

// What a process shows in place of a text that was sealed with a secret that it lacks.
const (
	WithheldText = "(withheld, since it may quote a masked value: it takes the run's work directory or its FERRY_SECRET)"
	WithheldKey  = `"(withheld)"`
)

// Unseal gives the journal its privacy, and opens what is sealed in its plan.
func (j *Journal) Unseal(privacy Privacy) {
	j.Privacy = privacy
	opened := j.Plan.Rewritten(func(text string) string {
		text, _ = privacy.Key.Open(text)
		return text
	})
	j.Plan.Warnings, j.Plan.Unread = opened.Warnings, opened.Unread
	for i, flow := range j.Plan.Flows {
		flow.MainSource().Entity.Filters = opened.Flows[i].MainSource().Entity.Filters
	}
}

// Seals reports whether what goes into the state store must be sealed.
func (j *Journal) Seals() bool { return j.Privacy.Exposed && j.Plan.Masks() }

// hide encrypts a message for the state store, if a flow may be masking values. Any message may quote one, as a server's errors
// do.
func (j *Journal) hide(text string) string {
	if !j.Seals() {
		return text
	}
	if _, opens := j.Privacy.Key.Open(text); !opens {
		return text // it is still as another process sealed it
	}
	return j.Privacy.Key.Seal(text)
}

func (j *Journal) show(text string) string { return j.showOr(text, WithheldText) }

func (j *Journal) showKey(key string) string { return j.showOr(key, WithheldKey) }

func (j *Journal) showOr(text, withheld string) string {
	if opened, ok := j.Privacy.Key.Open(text); ok {
		return opened
	}
	return withheld
}

// Warnings returns the plan's warnings, to show.
func (j *Journal) Warnings() diag.List { return j.Plan.Warnings.Rewritten(j.show) }

// Unread returns the fields that no flow reads, to show.
func (j *Journal) Unread() []plan.Unread {
	return plan.RewriteUnread(j.Plan.Unread, func(path string) string { return j.showOr(path, "(withheld)") })
}

// storedPlan is the plan as the state store gets it.
func (j *Journal) storedPlan() *plan.Plan {
	if !j.Seals() {
		return j.Plan
	}
	stored := j.Plan.Rewritten(j.hide)
	stored.ForgetUnreadNames()
	return stored
}

// rewritten returns a copy in which the texts that may quote the source have gone through text, or key if they are its keys.
// The other findings name rows as the flows give them.
func (v *Verification) rewritten(text, key func(string) string) *Verification {
	if v == nil {
		return nil
	}
	copied := *v
	copied.Checks = slices.Clone(v.Checks)
	for i := range copied.Checks {
		check := &copied.Checks[i]
		if check.Outcome == Broken || strings.HasPrefix(check.Name, ExpectCheck) {
			check.Detail, check.Help = text(check.Detail), text(check.Help)
		}
		if check.Name != RecordsCheck {
			continue
		}
		check.Findings = slices.Clone(check.Findings)
		for f := range check.Findings {
			keys := slices.Clone(check.Findings[f].Keys)
			for k := range keys {
				keys[k] = key(keys[k])
			}
			check.Findings[f].Keys = keys
		}
	}
	return &copied
}

// Release is [core.PartitionStore.Release].
func (j *Journal) Release(ctx context.Context, lease core.Lease, cause string, failed bool) error {
	return j.Store.Release(ctx, lease, j.hide(cause), failed)
}

// AddPartitions is [core.PartitionStore.AddPartitions].
func (j *Journal) AddPartitions(ctx context.Context, flows ...core.NewPartitions) error {
	flows = slices.Clone(flows)
	for f := range flows {
		flow, parts := j.Plan.Flow(flows[f].Flow), slices.Clone(flows[f].Parts)
		for i, part := range parts {
			fields := part.Fields
			if fields == nil && part.Retries == nil { // a retry's bounds are stored ones, which may be of any field
				fields = flow.MainSource().Entity.Key
			}
			if j.Privacy.Exposed && len(part.Bounds) > 0 && flow.MasksAny(fields) {
				parts[i].Bounds = j.sealJSON(part.Bounds)
			}
		}
		flows[f].Parts = parts
	}
	return j.Store.AddPartitions(ctx, j.Run, flows...)
}

func (j *Journal) sealJSON(value json.RawMessage) json.RawMessage {
	return core.AppendJSONString(nil, []byte(j.hide(string(value))))
}

// openJSON reports false if the value was sealed with another secret.
func (j *Journal) openJSON(value json.RawMessage) (json.RawMessage, bool) {
	text := string(bytes.Trim(value, `"`))
	if opened, ok := j.Privacy.Key.Open(text); opened != text || !ok {
		return json.RawMessage(opened), ok
	}
	return value, true
}

// partitions is [core.PartitionStore.Partitions], with what is sealed opened. Bounds that can't be opened stay as they are.
func (j *Journal) partitions(ctx context.Context, flow string) ([]core.PartitionState, error) {
	partitions, err := j.Store.Partitions(ctx, j.Run, flow)
	for i := range partitions {
		partition := &partitions[i]
		if opened, ok := j.openJSON(partition.Plan.Bounds); ok {
			partition.Plan.Bounds = opened
		}
		for a := range partition.Attempts {
			partition.Attempts[a].Cause = j.show(partition.Attempts[a].Cause)
		}
	}
	return partitions, err
}

// NeedsSecret reports whether going on with the run takes bounds or keys that were sealed with a secret which this process lacks.
func (j *Journal) NeedsSecret(ctx context.Context) (needs bool, _ error) {
	if !j.Plan.Masks() {
		return false, nil
	}
	for _, position := range j.Following.Positions {
		if _, opens := j.openJSON(position); !opens {
			return true, nil
		}
	}
	accounts, err := j.Accounts(ctx)
	for i := 0; i < len(j.Plan.Flows) && err == nil && !needs; i++ {
		flow := j.Plan.Flows[i].Name
		needs = slices.ContainsFunc(accounts[flow].Partitions, func(p core.PartitionState) bool {
			_, opens := j.openJSON(p.Plan.Bounds)
			return !opens && (p.Status != core.PartitionDone || p.Summary.Rejected > 0)
		})
		err = j.EachDeadLetter(ctx, flow, accounts[flow], func(_ int, letter core.Rejection) error {
			needs = needs || letter.Key == WithheldKey
			return nil
		})
	}
	return needs, err
}
