package apirun

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// EachSend visits the approved rows of a run's flows.
func (r Run) EachSend(ctx context.Context, visit func(flow string, send *apihost.Send) error) error {
	if r.Header.Approval == "" {
		return diag.List{diag.New(diag.Usage, diag.Position{}, "run %s sends to no API", r.Journal.Run)}
	}
	hosts := r.Connections.Hosts
	preview, err := hosts.Preview(ctx, r.Header.Approval)
	for i := 0; err == nil && i < len(preview.Targets); i++ {
		target := preview.Targets[i]
		if flow := r.Plan.Writer(target.Connection, target.Name); flow != nil {
			err = hosts.EachSend(ctx, target, func(send *apihost.Send) error { return visit(flow.Name, send) })
		}
	}
	if err != nil {
		return r.Connections.ExplainStore(err)
	}
	return nil
}

// Finding is what a person found out about some unknown sends, by looking in the API's system.
type Finding struct {
	Keys []string
	// Flow may be empty, unless several flows have an unknown send with one of the keys.
	Flow string
	Sent bool
	// ClaimantGone vouches that a process on another machine, which claimed a send, has ended.
	ClaimantGone bool
}

// Resolved is the result of [Run.Resolve].
type Resolved struct {
	Resolved int64         `json:"resolved"`
	As       apihost.State `json:"as"`
	Unknown  int           `json:"unknown"`
}

// Resolve records a finding. The caller owns the run.
func (r Run) Resolve(ctx context.Context, finding Finding) (Resolved, error) {
	sends, left, err := r.pick(ctx, finding)
	if err != nil {
		return Resolved{}, err
	}
	state := apihost.Sent
	if !finding.Sent {
		state = apihost.Unsent
		for _, send := range sends {
			if problems := r.Connections.Hosts.CheckClaimants(send, finding.ClaimantGone); problems != nil {
				return Resolved{}, problems
			}
		}
	}
	if err := apihost.Resolve(ctx, sends, state); err != nil {
		return Resolved{}, r.Connections.ExplainStore(err)
	}
	return Resolved{int64(len(sends)), state, left}, nil
}

// pick finds the one unknown send that each key names, and counts the others.
func (r Run) pick(ctx context.Context, finding Finding) (sends []*apihost.Send, left int, err error) {
	keys := slices.Compact(slices.Sorted(slices.Values(finding.Keys)))
	matches := make([]int, len(keys))
	err = r.EachSend(ctx, func(flow string, send *apihost.Send) error {
		switch i, named := slices.BinarySearch(keys, send.Key); {
		case send.State != apihost.Unknown:
		case named && (finding.Flow == "" || finding.Flow == flow):
			sends = append(sends, send)
			matches[i]++
		default:
			left++
		}
		return nil
	})
	if err != nil {
		return nil, 0, err
	}
	var problems diag.List
	for i, key := range keys {
		if matches[i] == 0 {
			problems.Add(diag.New(diag.Usage, diag.Position{}, "run %s has no unknown send with the key `%s`", r.Journal.Run, key))
		} else if matches[i] > 1 {
			problems.Add(diag.New(diag.Usage, diag.Position{}, "several flows have an unknown send with the key `%s`", key).WithHelp("pick one with --flow"))
		}
	}
	return sends, left, problems.Err()
}
