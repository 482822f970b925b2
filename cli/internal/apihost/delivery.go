package apihost

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// After Ctrl-C, a send under way gets sendGrace to be answered, and its answer gets storeGrace to be stored.
	sendGrace  = 3 * time.Second
	storeGrace = 5 * time.Second
	// longestUnknownStreak is how many consecutive rows may end as unknown before sending stops. With a high
	// concurrency, the limit is twice that instead.
	longestUnknownStreak = 20
	// longestDetail is the most bytes that are stored of an API's message.
	longestDetail = 500
)

var errUnknown = errors.New("the send's outcome is unknown")

// delivery sends one approved row. It ends with a receipt, a rejection, or the state Unknown.
//
// No row is applied twice, because:
//   - Only transmit calls the connector's Send. It calls it once, after a claim is durable.
//   - A claim is a compare-and-swap on the row's entry. If two processes claim a row, only one goes on.
//   - The claim sets the state to Unknown, so after a crash a row that may have been sent never looks unsent.
//   - Unknown goes back to Unsent only if the API or a person says that the request was not applied, and no process
//     that claimed it can still send it. Otherwise the row is sent again only under the same idempotency key, and
//     only while the API remembers that key.
type delivery struct {
	*txn
	row
	record   int32
	approved approved
	entry    entry
	stamp    uint64
	// sends counts the sends of this delivery, and unanswered those whose outcome stayed unknown.
	sends, unanswered int
}

func (d *delivery) take(stored core.Entry) (err error) {
	d.stamp = stored.Stamp
	d.entry, err = decode[entry](stored)
	return err
}

// run delivers the row. It uses three contexts. ctx ends as soon as any row fails the partition, and then no new
// request starts. partitionCtx ends only when the whole partition is interrupted, so a request under way is not cut
// off by another row's failure. storeCtx, made in deliver, lasts a little longer still, so that the answer can be
// stored.
func (d *delivery) run(ctx, partitionCtx context.Context) error {
	for {
		err := d.deliver(ctx, partitionCtx)
		if !errors.Is(err, errEntryChanged) {
			return err
		}
		// Either another partition has a row with the same key, or another process has taken over.
		if err := d.attempt.CheckLease(ctx); err != nil {
			return err
		}
		entries, err := d.target.sendLog.get(ctx, d.key)
		if err == nil {
			err = d.take(entries[0])
		}
		if err != nil {
			return err
		}
	}
}

func (d *delivery) deliver(ctx, partitionCtx context.Context) error {
	storeCtx, stop := withGrace(partitionCtx, storeGrace)
	defer stop()
	if err := d.assign(storeCtx); err != nil {
		return err
	}
	for d.entry.State != Sent {
		if d.entry.State == Unknown {
			if err := d.findOutcome(ctx, storeCtx); err != nil || d.entry.State == Sent {
				return err
			}
		}
		if d.entry.State == Unknown && (time.Since(d.entry.First) >= d.target.keyLifetime || d.unanswered >= maxTries || d.sends >= maxThrottled) {
			return d.giveUp()
		}
		if d.sends > 0 {
			if err := d.env.pause(ctx, "sending "+d.approved.Label+" to `"+d.target.Name+"`", d.sends, errors.New(d.entry.Detail)); err != nil {
				return err
			}
		}
		result, by, err := d.transmit(ctx, partitionCtx, storeCtx)
		if err != nil {
			return err
		}
		if result.Outcome == registry.Unknown || by == "" {
			d.unanswered++
		}
		if err := d.conclude(storeCtx, result, by); err != nil {
			return err
		}
	}
	return nil
}

// assign ties the row's entry to this run and partition. It rejects the row if another partition of the run has the
// entry, or a later preview has replaced the request.
func (d *delivery) assign(storeCtx context.Context) error {
	lease := d.attempt.Lease
	switch d.approved.stateOf(&d.entry, d.target.Account) {
	case Superseded:
		return reject("since this preview, run %s has sent another request for the row", d.entry.Run)
	case Unsent:
		earlier := d.entry.Earlier
		if d.entry.State == Sent {
			earlier = new(d.entry)
		}
		d.entry = entry{
			State: Unsent, Serial: d.approved.Serial, Facts: d.facts, Account: d.target.Account, Version: d.approved.Version,
			Run: lease.Run, Partition: lease.Index, Earlier: earlier,
		}
		return nil
	default:
	}
	if d.entry.Run != lease.Run {
		if d.entry.State == Sent {
			d.entry.Sender = cmp.Or(d.entry.Sender, d.entry.Run)
		}
		d.entry.Run, d.entry.Partition = lease.Run, lease.Index
		return d.store(storeCtx)
	}
	if d.entry.Partition != lease.Index {
		return errDuplicate
	}
	return nil
}

func (d *delivery) store(storeCtx context.Context) error {
	c := change(d.key, d.stamp, d.entry.toStore())
	err := d.target.sendLog.write(storeCtx, c)
	if err == nil {
		d.stamp = c.Stamp
	}
	return err
}

func (d *delivery) send() registry.Send {
	return registry.Send{Request: d.request, Target: d.target.Name, Key: d.entry.Key, Version: d.entry.Version, Repeat: d.entry.Repeat}
}

// withSlot calls do once fewer requests are under way than the connection's concurrency allows.
func (s *Sink) withSlot(ctx context.Context, do func() error) error {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return do()
}

// transmit makes the last checks, stores a claim, and sends once. by says what gave the result, and is empty if no
// answer came.
func (d *delivery) transmit(ctx, partitionCtx, storeCtx context.Context) (result registry.Result, by string, err error) {
	err = d.withSlot(ctx, func() error {
		credential, err := d.precheck(ctx)
		if err != nil {
			return err
		}
		if err := d.claim(storeCtx); err != nil {
			return err
		}
		sending, stop := withGrace(partitionCtx, sendGrace)
		defer stop()
		response, failure := d.sender.Send(sending, credential, d.send())
		d.sends, d.entry.Claimants = d.sends+1, d.otherClaimants()
		if failure = cmp.Or(failure, tooLarge("response", len(response.Body), d.api.MaxResponseBytes)); failure != nil {
			if result.Detail = failure.Error(); errors.Is(failure, registry.ErrNotSent) {
				result.Outcome = registry.NotApplied
			}
			return nil
		}
		d.entry.Response = &response
		result, by, err = d.project(storeCtx)
		d.holdOff(result.Wait) // before the next row takes this slot
		return err
	})
	return result, by, err
}

// precheck makes sure that neither the object nor the account has changed since the preview, and returns the
// credential to send with.
func (d *delivery) precheck(ctx context.Context) (registry.Secret, error) {
	if unknownStreak := d.unknownStreak.Load(); unknownStreak >= int64(max(longestUnknownStreak, 2*d.limits.Concurrency)) {
		return registry.Secret{}, d.stopped("%d sends in a row ended as unknown", unknownStreak)
	}
	// A repeated send skips this check, since its own first send may have changed the object's version.
	if d.target.Operation != registry.Create && d.entry.State == Unsent {
		switch version, err := d.observe(ctx, d.request); {
		case err != nil:
			return registry.Secret{}, err
		case version == "":
			return registry.Secret{}, reject("the object has been deleted since the preview")
		case version != d.approved.Version:
			return registry.Secret{}, reject("the object has changed since the preview")
		}
	}
	credential, err := d.awaitTurn(ctx, d.sender)
	if err != nil {
		return credential, err
	}
	return credential, d.checkAccount(ctx, credential)
}

func (d *delivery) checkAccount(ctx context.Context, credential registry.Secret) error {
	account, err := d.accountOf(ctx, credential)
	if err != nil {
		return fmt.Errorf("could not learn the account of `%s`: %w", d.name, err)
	}
	return d.target.CheckAccount(diag.SendsStopped, account)
}

func (s *Sink) observe(ctx context.Context, request registry.Request) (version string, err error) {
	err = s.ask(ctx, s.sender, "observing "+request.Address, func(credential registry.Secret) (err error) {
		version, err = s.sender.(registry.Observer).Observe(ctx, credential, request) // registration has checked
		return err
	})
	return version, err
}

func (d *delivery) claim(storeCtx context.Context) error {
	e := &d.entry
	if e.Repeat = e.State == Unknown; !e.Repeat {
		e.Key, e.First = rand.Text(), time.Now().UTC()
	} else if time.Since(e.First) >= d.target.keyLifetime {
		return d.giveUp() // the key ran out while this waited for its turn
	}
	e.State, e.Response, e.Receipt = Unknown, nil, Receipt{Detail: "the process ended before it stored an answer"}
	e.Claimants = append(d.otherClaimants(), d.claimant)
	return d.store(storeCtx)
}

// otherClaimants returns the other processes that have claimed the row and may still send it.
func (d *delivery) otherClaimants() []core.Owner {
	return slices.DeleteFunc(d.entry.Claimants, func(o core.Owner) bool { return o.ID == d.claimant.ID || d.env.Liveness(o) == Gone })
}

// project asks the connector what the entry's response means. If the connector can't tell, the response is stored
// as it is, so that a later process can read it without sending again.
func (d *delivery) project(storeCtx context.Context) (result registry.Result, by string, err error) {
	err = diag.Guard(func() (err error) {
		result, err = d.sender.Project(d.send(), *d.entry.Response)
		return err
	})
	if err != nil {
		d.entry.Detail = d.forStorage("the connector could not read the response: " + err.Error())
		if err := d.store(storeCtx); err != nil {
			return result, "", err
		}
		return result, "", core.Classify(core.Permanent, fmt.Errorf("the response for %s is saved, and the connector could not read it: %w", d.approved.Label, err))
	}
	if d.entry.Repeat {
		return result, byKey, nil
	}
	return result, byResponse, nil
}

// findOutcome tries to learn the outcome of an unknown send without sending: from a stored response, or else by a
// lookup in the API.
func (d *delivery) findOutcome(ctx, storeCtx context.Context) error {
	if d.entry.Response != nil {
		result, by, err := d.project(storeCtx)
		if err == nil {
			err = d.conclude(storeCtx, result, by)
		}
		if err != nil || d.entry.State != Unknown {
			return err
		}
	}
	recoverer, ok := d.sender.(registry.Recoverer)
	if !ok {
		return nil
	}
	identity := recoverer.Identify(d.send())
	if identity == "" {
		return nil
	}
	var result registry.Result
	err := d.withSlot(ctx, func() error {
		return d.ask(ctx, d.sender, "looking up "+d.approved.Label, func(credential registry.Secret) (err error) {
			if err = d.checkAccount(ctx, credential); err == nil {
				result, err = recoverer.LookUp(ctx, credential, identity)
			}
			return err
		})
	})
	if err != nil || result.Outcome == registry.Unknown {
		return err
	}
	return d.conclude(storeCtx, result, byLookup)
}

// conclude stores what a result proves. It returns nil if the row is sent, or may be tried again.
func (d *delivery) conclude(storeCtx context.Context, result registry.Result, by string) error {
	e := &d.entry
	e.Receipt = Receipt{At: time.Now().UTC(), Object: d.forStorage(result.Object), Detail: d.forStorage(result.Detail)}
	if e.Response != nil {
		e.Digest, e.Response = digestOf(e.Response.Body), nil
	}
	e.Claimants = d.otherClaimants()
	// If the API turns a repeat away, as with a 429, the first send may still have been applied.
	speaksForAll := !e.Repeat || by == byLookup || result.Outcome == registry.Rejected
	switch {
	case result.Outcome == registry.Applied:
		e.State, e.By, e.Claimants = Sent, by, nil
	case result.Outcome != registry.Unknown && speaksForAll && len(e.Claimants) == 0:
		e.State, e.By = Unsent, by
	}
	if err := d.store(storeCtx); err != nil {
		return err
	}
	if e.State != Unknown {
		d.unknownStreak.Store(0)
	}
	if err := d.checkWait(result.Wait); err != nil && e.State != Sent {
		return d.stopped("%v", err)
	}
	switch {
	case result.Outcome == registry.Blocked:
		return d.stopped("%s", e.Detail)
	case e.State != Unsent:
		return nil
	case result.Outcome == registry.Rejected:
		return reject("the system rejected the request: %s", e.Detail)
	case d.sends >= maxThrottled, d.unanswered >= maxTries:
		return d.stopped("%s, %d times", e.Detail, d.sends)
	default:
		return nil
	}
}

func (d *delivery) giveUp() error {
	if d.sends > 0 {
		d.unknownStreak.Add(1)
	}
	return errUnknown
}

func (d *delivery) stopped(format string, args ...any) error {
	return diag.List{diag.New(diag.SendsStopped, diag.Position{}, "sending to `%s` has stopped: %s", d.name, fmt.Sprintf(format, args...)).
		WithHelp("mend the cause and resume; no row is applied twice")}
}

// forStorage redacts an API's message, and then cuts it to size.
func (d *delivery) forStorage(text string) string {
	text = d.env.Redactor.String(text)
	return strings.ToValidUTF8(text[:min(len(text), longestDetail)], "")
}
