package command

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/effect"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/work"
)

// sendCommands are the commands for connectors that send to an API.
type sendCommands struct {
	Preview previewCommand `cmd:"" help:"Store and show the requests that a run would send to an API. Sends nothing."`
	Sends   sendsCommand   `cmd:"" help:"Export a run's requests and their receipts, as JSON lines."`
	Resolve resolveCommand `cmd:"" help:"Record whether an unknown send was applied."`
}

type sendsCommand struct {
	runArgument
	Unknown bool `help:"Only those whose outcome is unknown."`
}

func (c *sendsCommand) Run(ctx context.Context, s *session) error {
	j, _, err := s.openRun(ctx, c.RunID)
	if err != nil {
		return err
	}
	return s.eachSend(ctx, j, func(_ string, send *effect.Send) error {
		if c.Unknown && send.State != effect.Unknown {
			return nil
		}
		return s.export(send)
	})
}

// eachSend visits the approved rows of a run's flows.
func (s *session) eachSend(ctx context.Context, j *journal.Journal, visit func(flow string, send *effect.Send) error) error {
	if j.Header.Approval == "" {
		return diag.List{diag.New(diag.Usage, diag.Position{}, "run %s sends to no API", j.Run)}
	}
	hosts := s.connections.Hosts
	preview, err := hosts.Preview(ctx, j.Header.Approval)
	for i := 0; err == nil && i < len(preview.Targets); i++ {
		target := preview.Targets[i]
		if flow := j.Plan.Writer(target.Connection, target.Name); flow != nil {
			err = hosts.EachSend(ctx, target, func(send *effect.Send) error { return visit(flow.Name, send) })
		}
	}
	if err != nil {
		return s.connections.ExplainStore(err)
	}
	return nil
}

type resolveCommand struct {
	runArgument
	Keys         []string `arg:"" name:"key" sep:"none" help:"The keys of unknown sends, as the run and the sends command list them."`
	Sent         bool     `xor:"finding" required:"" help:"The system has applied the request."`
	NotSent      bool     `xor:"finding" required:"" help:"The system has not applied it, so resume may send it."`
	Flow         string   `placeholder:"NAME" help:"The flow, if several have an unknown send with the key."`
	ClaimantGone bool     `help:"Vouch that a process on another machine, which claimed the send, has ended."`
}

func (c *resolveCommand) Run(ctx context.Context, s *session) error {
	j, _, err := s.openRun(ctx, c.RunID)
	if err != nil {
		return err
	}
	s.next = s.command("sends", "--unknown", j.Run)
	return s.own(ctx, j, diag.RunLive, func(ctx context.Context, _ *work.Pool, _ string) error {
		sends, left, err := c.pick(ctx, s, j)
		if err != nil {
			return err
		}
		state := effect.Sent
		if c.NotSent {
			state = effect.Unsent
			for _, send := range sends {
				if problems := s.connections.Hosts.CheckClaimants(send, c.ClaimantGone); problems != nil {
					return problems
				}
			}
		}
		if err := effect.Resolve(ctx, sends, state); err != nil {
			return s.connections.ExplainStore(err)
		}
		resolved := struct {
			Resolved int64        `json:"resolved"`
			As       effect.State `json:"as"`
			Unknown  int          `json:"unknown"`
		}{int64(len(sends)), state, left}
		if left == 0 {
			s.next = s.command("resume", j.Run)
		}
		return s.result("resolved", resolved, func(w io.Writer) {
			_, _ = fmt.Fprintf(w, "recorded %s as %s; %d still unknown\nnext: %s\n", report.Plural(resolved.Resolved, "request"), state, left, diag.Printable(s.next))
		})
	})
}

// pick finds the one unknown send that each key names, and counts the others.
func (c *resolveCommand) pick(ctx context.Context, s *session, j *journal.Journal) (sends []*effect.Send, left int, err error) {
	keys := slices.Compact(slices.Sorted(slices.Values(c.Keys)))
	matches := make([]int, len(keys))
	err = s.eachSend(ctx, j, func(flow string, send *effect.Send) error {
		switch i, named := slices.BinarySearch(keys, send.Key); {
		case send.State != effect.Unknown:
		case named && (c.Flow == "" || c.Flow == flow):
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
			problems.Add(diag.New(diag.Usage, diag.Position{}, "run %s has no unknown send with the key `%s`", j.Run, key))
		} else if matches[i] > 1 {
			problems.Add(diag.New(diag.Usage, diag.Position{}, "several flows have an unknown send with the key `%s`", key).WithHelp("pick one with --flow"))
		}
	}
	return sends, left, s.check(problems)
}
