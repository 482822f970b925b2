package apihost

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Preview is an exact set of requests.
type Preview struct {
	Digest  string   `json:"digest"`
	Targets []Target `json:"targets"`
}

// Target is one target's part of a preview.
type Target struct {
	Connection string             `json:"connection"`
	Name       string             `json:"target"`
	Operation  registry.Operation `json:"operation"`
	Address    string             `json:"address"`
	Account    string             `json:"account"`
	// Digest covers each row's request, version and serial number.
	Digest string    `json:"digest"`
	Book   core.Book `json:"book,omitzero"`
}

// Summary is what a person needs to approve a target's requests.
type Summary struct {
	Target
	// Requests are yet to be sent, and Footprint is the most objects that they can touch.
	Requests  int64 `json:"requests"`
	Footprint int64 `json:"footprint"`
	// Sent and Unknown count the rows that earlier runs left so.
	Sent    int64    `json:"already_sent"`
	Unknown int64    `json:"unknown"`
	Samples []Sample `json:"samples"`
}

// Sample is a request as it is shown.
type Sample struct {
	Key     string            `json:"key"`
	Method  string            `json:"method"`
	Address string            `json:"address"`
	Header  map[string]string `json:"header,omitempty"`
	Body    string            `json:"body,omitempty"`
}

// DraftOptions are the command line's settings for a preview.
type DraftOptions struct {
	// Again also approves the rows that already have a receipt.
	Again   bool
	Samples int
	// Refuse is told of each row that is not approved.
	Refuse func(key, cause string)
}

// Draft gathers one target's requests. It reads from the system, and sends nothing.
type Draft struct {
	DraftOptions
	sink    *Sink
	builder builder
	sorter  *spill.Sorter
	summary Summary

	hash         hash.Hash
	pending      []*draftRow
	pendingBytes int
}

type draftRow struct {
	key core.EntryKey
	approved
	state State
	// undone means that the row has a receipt, but ferry has since done the opposite, such as delete what it created.
	undone bool
	// rows counts the records that gave this key. If there are several, they are all refused.
	rows int
}

// NewDraft takes over the sorter, which the caller closes.
func (s *Sink) NewDraft(target *core.TargetPlan, sorter *spill.Sorter, options DraftOptions) *Draft {
	return &Draft{DraftOptions: options, sink: s, builder: s.builderFor(target), sorter: sorter, hash: sha256.New()}
}

// Add takes rows that have passed CheckRows. Calls must not overlap.
func (d *Draft) Add(batch core.Batch) error {
	for n := range batch.Rows {
		built, err := d.builder.build(batch, n)
		if err != nil {
			return err
		}
		value, _ := json.Marshal(approved{Label: built.label, Facts: built.facts, Request: built.request})
		if err := d.sorter.Add(built.key[:], value); err != nil {
			return err
		}
	}
	return nil
}

// Store decides on each row and stores the requests, in the order of their keys, so that the digest
// does not depend on how they were read. Even with an error, the summary names the book to discard.
func (d *Draft) Store(ctx context.Context) (_ Summary, err error) {
	name := d.builder.target.Spec.Name
	t := &d.summary.Target
	*t = Target{Connection: d.sink.name, Name: name, Operation: d.builder.operation, Book: core.Book{Name: "preview " + rand.Text()}}
	if t.Address, err = d.sink.Locate(ctx, name); err != nil {
		return d.summary, err
	}
	if t.Account, err = d.sink.Account(ctx); err != nil {
		return d.summary, err
	}
	if !d.Again {
		if err := d.sink.checkNaming(ctx, t.Address, d.builder.target); err != nil {
			return d.summary, err
		}
	}
	table, err := d.sorter.Sort(ctx)
	if err != nil {
		return d.summary, err
	}
	defer table.Close()

	var last draftRow
	err = table.Scan(ctx, func(key, value []byte) error {
		if last.rows > 0 && last.key == core.EntryKey(key) {
			last.rows++
			return nil
		}
		if err := d.place(ctx, last); err != nil {
			return err
		}
		last = draftRow{key: core.EntryKey(key), rows: 1}
		return json.Unmarshal(value, &last.approved)
	})
	if err == nil {
		err = d.place(ctx, last)
	}
	if err == nil {
		err = d.flush(ctx)
	}
	t.Digest = hex.EncodeToString(d.hash.Sum(nil))
	return d.summary, err
}

// place queues all the rows that have one key. Rows that share a real key are refused. Identical rows of a target
// with no key are numbered, and each is sent.
func (d *Draft) place(ctx context.Context, alike draftRow) error {
	places := min(alike.rows, 1)
	switch {
	case alike.rows <= 1:
	case len(d.builder.identity) > 0:
		// Sending either would be a guess, and one that can't be taken back.
		alike.Refused = fmt.Sprintf("%d records have this key, so none of them is sent", alike.rows)
	default:
		places, alike.Copies, alike.rows = alike.rows, alike.rows, 1
	}
	for n := range places {
		r := alike
		if r.key = numbered(r.key, n); r.Copies > 0 {
			r.Label = labelOfCopy(r.Label, n)
		}
		d.pending, d.pendingBytes = append(d.pending, &r), d.pendingBytes+len(r.Request.Body)
		if len(d.pending) == chunkEntries || d.pendingBytes >= chunkBytes {
			if err := d.flush(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Draft) flush(ctx context.Context) error {
	rows := d.pending
	if d.pending, d.pendingBytes = nil, 0; len(rows) == 0 {
		return nil
	}
	keys := make([]core.EntryKey, len(rows))
	for i, r := range rows {
		keys[i] = r.key
	}
	entries, err := d.sink.env.sendLogOf(d.summary.Address).get(ctx, keys...)
	if err == nil && d.summary.Operation != registry.Update {
		err = d.findUndone(ctx, rows, entries)
	}
	if err != nil {
		return err
	}
	deciding, decidingCtx := errgroup.WithContext(ctx)
	deciding.SetLimit(d.sink.limits.Concurrency)
	for i, r := range rows {
		deciding.Go(func() error { return diag.Guard(func() error { return d.decide(decidingCtx, r, entries[i]) }) })
	}
	if err := deciding.Wait(); err != nil {
		return err
	}
	changes := make([]core.Change, len(rows))
	for i, r := range rows {
		changes[i] = change(r.key, 0, r.approved)
		d.hash.Write(r.key[:])
		d.hash.Write(changes[i].Value)
		d.count(r)
	}
	_, err = book{d.summary.Book, d.sink.env}.swap(ctx, changes...)
	return err
}

// findUndone marks the rows whose objects ferry has deleted since it created them, or the reverse.
func (d *Draft) findUndone(ctx context.Context, rows []*draftRow, entries []core.Entry) error {
	var keys []core.EntryKey
	var sent []*draftRow
	var when []time.Time
	for i, stored := range entries {
		e, err := decode[entry](stored)
		opposite := keyFor(registry.Delete, e.Object)
		if d.summary.Operation == registry.Delete {
			opposite = keyFor(registry.Create, rows[i].Label) // only an identity that the flow chose can come again
		}
		if err == nil && e.State == Sent {
			keys, sent, when = append(keys, opposite), append(sent, rows[i]), append(when, e.At)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	opposites, err := d.sink.env.sendLogOf(d.summary.Address).get(ctx, keys...)
	for i, stored := range opposites {
		e, err := decode[entry](stored)
		sent[i].undone = err == nil && e.State == Sent && e.At.After(when[i]) && (d.summary.Operation == registry.Create || e.Object == sent[i].Label)
	}
	return err
}

// decide compares a row with what earlier runs sent, and then approves it, skips it or refuses it. For an update or
// a delete, it also notes the object's version.
func (d *Draft) decide(ctx context.Context, r *draftRow, stored core.Entry) error {
	e, err := decode[entry](stored)
	if err != nil || r.Refused != "" {
		return err
	}
	const again = "; `preview --again` sends it all the same"
	r.Serial, r.state = max(e.Serial, 1), Unsent
	switch same := e.Facts == r.Facts && e.Account == d.summary.Account; {
	case e.State == Unknown && !same:
		r.Refused = fmt.Sprintf("run %s left another request for the row unknown; resolve that first", e.Run)
	case e.State == Unknown, e.State == Sent && same && !d.Again && !r.undone:
		r.state, r.Version = e.State, e.Version
	case e.State != Sent:
	case d.Again, r.undone:
		r.Serial++
	case e.Account != d.summary.Account:
		r.Refused = fmt.Sprintf("the row was sent before, as %s%s", e.Account, again)
	case d.summary.Operation == registry.Create:
		r.Refused = "a row with this key was created before, with other values" + again
	default:
		r.Serial++
	}
	if r.Refused != "" || r.state != Unsent || d.summary.Operation == registry.Create {
		return nil
	}
	if r.Version, err = d.sink.observe(ctx, r.Request); err == nil && r.Version == "" {
		r.Refused = "there is no such object to " + string(d.summary.Operation)
	}
	return err
}

func (d *Draft) count(r *draftRow) {
	switch s := &d.summary; {
	case r.Refused != "":
		for range r.rows {
			d.Refuse(r.Label, r.Refused)
		}
	case r.state == Sent:
		s.Sent++
	case r.state == Unknown:
		s.Unknown++
	default:
		s.Requests++
		s.Footprint += int64(d.sink.sender.Footprint(r.Request))
		if len(s.Samples) < d.Samples {
			s.Samples = append(s.Samples, Sample{r.Label, r.Request.Method, r.Request.Address, r.Request.Header, string(r.Request.Body)})
		}
	}
}

func (e *Env) previews() book { return book{core.Book{Name: "previews"}, e} }

// StorePreview makes stored drafts into a preview that can be approved, and returns its digest.
func (e *Env) StorePreview(ctx context.Context, targets []Target) (string, error) {
	hash := sha256.New()
	for _, t := range targets {
		_, _ = fmt.Fprintf(hash, "%q %q %q %q %q %s\n", t.Connection, t.Name, t.Operation, t.Address, t.Account, t.Digest)
	}
	key := core.EntryKey(hash.Sum(nil))
	preview := Preview{Digest: hex.EncodeToString(key[:]), Targets: targets}
	made, err := e.previews().swap(ctx, change(key, 0, preview))
	if err == nil && !made[0] {
		e.Discard(ctx, targets) // the same set is stored already
	}
	return preview.Digest, err
}

// Discard deletes drafts that did not become a preview. It ignores errors, since a draft that stays is never used.
func (e *Env) Discard(ctx context.Context, targets []Target) {
	ctx, stop := withGrace(ctx, sendGrace)
	defer stop()
	if store, ok := e.Store.(core.BookStore); ok {
		for _, t := range targets {
			_ = store.DropBook(ctx, t.Book)
		}
	}
}

// Preview returns the stored preview with a digest.
func (e *Env) Preview(ctx context.Context, digest string) (*Preview, error) {
	var preview *Preview
	if key, err := hex.DecodeString(digest); err == nil && len(key) == sha256.Size {
		entries, err := e.previews().get(ctx, core.EntryKey(key))
		if err == nil {
			preview, err = decode[*Preview](entries[0])
		}
		if err != nil {
			return nil, err
		}
	}
	if preview == nil {
		return nil, diag.List{diag.New(diag.NotApproved, diag.Position{}, "this config's state store has no preview with the digest `%s`", digest).
			WithHelp("give all 64 digits that `preview` printed")}
	}
	return preview, nil
}
