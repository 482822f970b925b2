package apihost

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// Send is a previewed row, and what has become of it.
type Send struct {
	Target  string `json:"target"`
	Key     string `json:"key"`
	State   State  `json:"state"`
	Method  string `json:"method"`
	Address string `json:"address"`
	// Body is given only for an unknown send, which a person has to look for.
	Body string `json:"body,omitempty"`
	// RequestKey is the idempotency key or request id of the last claim.
	RequestKey string `json:"request_key,omitempty"`
	Receipt

	sendLog book
	stored  core.Entry
	entry   entry
}

// Sender is the run that got the row's receipt.
func (s *Send) Sender() string { return cmp.Or(s.entry.Sender, s.entry.Run) }

// EachSend visits the rows of a previewed target. visit may call the store.
func (e *Env) EachSend(ctx context.Context, target Target, visit func(*Send) error) error {
	sendLog := e.sendLogOf(target.Address)
	return book{target.Book, e}.scan(ctx, core.EntryKey{}, func(previewed []core.Entry) error {
		keys := make([]core.EntryKey, len(previewed))
		for i := range previewed {
			keys[i] = previewed[i].Key
		}
		entries, err := sendLog.get(ctx, keys...)
		for i := 0; i < len(previewed) && err == nil; i++ {
			send := &Send{Target: target.Name, sendLog: sendLog, stored: entries[i]}
			if err = send.read(previewed[i], target.Account); err == nil {
				err = visit(send)
			}
		}
		return err
	})
}

func (s *Send) read(previewed core.Entry, account string) error {
	row, err := decode[approved](previewed)
	if err != nil {
		return err
	}
	if s.entry, err = decode[entry](s.stored); err != nil {
		return err
	}
	s.Key, s.Method, s.Address, s.State = row.Label, row.Request.Method, row.Request.Address, row.stateOf(&s.entry, account)
	if s.Detail = row.Refused; s.State != Refused && s.entry.Serial == row.Serial && s.entry.Facts == row.Facts {
		s.RequestKey, s.Receipt = s.entry.Key, s.entry.Receipt
	}
	if s.State == Unknown {
		s.Body = string(row.Request.Body)
	}
	return nil
}

// CheckClaimants refuses to mark an unknown send as unsent while a process that claimed it may still send it.
// vouched means that the user has made sure that such processes on other machines have ended.
func (e *Env) CheckClaimants(send *Send, vouched bool) diag.List {
	for _, owner := range send.entry.Claimants {
		problem := diag.New(diag.ClaimantAlive, diag.Position{}, "process %d on %s claimed %s of `%s`, and may yet send it", owner.PID, owner.Host, send.Key, send.Target)
		switch liveness := e.Liveness(owner); {
		case liveness == Alive:
			return diag.List{problem.WithHelp("end that process, and then look in the system again")}
		case liveness == Unseen && !vouched:
			return diag.List{problem.WithHelp("resolve it on that machine; or make sure that the process has ended, and pass --claimant-gone")}
		}
	}
	return nil
}

// Resolve records what a person found of unknown sends.
func Resolve(ctx context.Context, sends []*Send, state State) error {
	for len(sends) > 0 {
		sendLog := sends[0].sendLog
		var changes []core.Change
		for len(sends) > 0 && sends[0].sendLog == sendLog && len(changes) < chunkEntries {
			e := sends[0].entry
			e.State, e.Claimants, e.Response, e.Receipt = state, nil, nil, Receipt{By: ByPerson, At: time.Now().UTC()}
			changes, sends = append(changes, change(sends[0].stored.Key, sends[0].stored.Stamp, e.toStore())), sends[1:]
		}
		made, err := sendLog.swap(ctx, changes...)
		if err != nil {
			return err
		}
		if slices.Contains(made, false) {
			return diag.List{diag.New(diag.ClaimantAlive, diag.Position{}, "another process changed one of the sends just now").WithHelp("list them again")}
		}
	}
	return nil
}

// UnknownSends names the first of a target's unknown sends.
func UnknownSends(run, target string, keys []string) diag.Diagnostic {
	const shown = 20
	slices.Sort(keys)
	list := strings.Join(keys[:min(len(keys), shown)], ", ")
	if len(keys) > shown {
		list += fmt.Sprintf(" and %d more", len(keys)-shown)
	}
	return diag.New(diag.SendsUnknown, diag.Position{}, "it is unknown whether `%s` applied the requests for these keys: %s", target, list).
		WithHelp("`sends --unknown %[1]s` shows them; look for each in the system, record it with `resolve %[1]s KEY --sent` or `--not-sent`, and resume", run)
}
