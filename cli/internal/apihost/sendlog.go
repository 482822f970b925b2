package apihost

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"time"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// State is how far a row's request has come.
type State string

// The states. A row is Unknown from the moment that its claim is stored until its outcome is learned.
const (
	Unsent  State = "unsent"
	Unknown State = "unknown"
	Sent    State = "sent"
	// Superseded means that another request has been sent for the row since, under a later preview.
	Superseded State = "superseded"
	// Refused is a row that its preview did not approve.
	Refused State = "refused"
)

// sendLogOf returns a target's send log: the book with an entry for each row that any run has sent there.
func (e *Env) sendLogOf(address string) book {
	return book{core.Book{Name: "sends " + digestOf([]byte(address))}, e}
}

// entry is what a send log knows of one row.
type entry struct {
	State State `json:"state"`
	// Serial numbers the row's requests, such as a first and a second update. A preview raises it only when the last
	// request has a receipt. Facts is the digest of what the request does.
	Serial  int    `json:"serial"`
	Facts   string `json:"facts"`
	Account string `json:"account"`
	// Run and Partition are the last to have handled the row. No other partition of that run may count it as written.
	Run       string `json:"run"`
	Partition int    `json:"partition"`
	// Sender is the run that got the receipt, if that is not Run.
	Sender string `json:"sender,omitempty"`

	Key     string    `json:"key,omitempty"`
	Version string    `json:"version,omitempty"`
	First   time.Time `json:"first,omitzero"` // when Key was first claimed
	Repeat  bool      `json:"repeat,omitempty"`
	// Claimants are the processes that stored a claim, and have not yet stored the outcome of their send.
	Claimants []core.Owner `json:"claimants,omitempty"`
	// Response is kept until the connector has been able to read it.
	Response *registry.Response `json:"response,omitempty"`
	Receipt
	// Earlier is the row's previous request, with its receipt. It is kept until this request has a receipt too.
	Earlier *entry `json:"earlier,omitempty"`
}

// toStore returns the entry as it is stored. If a new request ends up unsent, that is the earlier entry, so its
// receipt is not lost.
func (e entry) toStore() entry {
	switch {
	case e.State == Unsent && e.Earlier != nil:
		return *e.Earlier
	case e.State == Sent:
		e.Earlier = nil
	}
	return e
}

// Receipt is what is known of a request's outcome.
type Receipt struct {
	// By says how the outcome was learned.
	By     string    `json:"by,omitempty"`
	At     time.Time `json:"at,omitzero"`
	Object string    `json:"object,omitempty"`
	Detail string    `json:"detail,omitempty"`
	// Digest is the SHA-256 of the response's body.
	Digest string `json:"response_sha256,omitempty"`
}

// The ways to learn an outcome.
const (
	byResponse = "response"
	byKey      = "idempotency key"
	byLookup   = "lookup"
	// ByPerson marks what `resolve` recorded.
	ByPerson = "resolve"
)

// approved is one row of a preview. It has the same key as the row's entry in the send log.
type approved struct {
	Label   string           `json:"label"`
	Facts   string           `json:"facts"`
	Request registry.Request `json:"request"`
	Serial  int              `json:"serial,omitempty"`
	Version string           `json:"version,omitempty"`
	// Copies counts the identical rows of a target with no key. Each is stored under a key of its own; see [copies].
	Copies int `json:"copies,omitempty"`
	// Refused says why the row must not be sent.
	Refused string `json:"refused,omitempty"`
}

// stateOf returns the state of the approved request, given the row's entry, which may be about an earlier or a
// later request.
func (a *approved) stateOf(e *entry, account string) State {
	switch {
	case a.Refused != "":
		return Refused
	case e.Serial > a.Serial:
		return Superseded
	case e.Serial < a.Serial || e.State == Unsent:
		return Unsent
	case e.Facts != a.Facts || e.Account != account:
		return Superseded
	default:
		return e.State
	}
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// numbered puts a number in the last eight bytes of a key.
func numbered(key core.EntryKey, n int) core.EntryKey {
	binary.BigEndian.PutUint64(key[24:], uint64(n))
	return key
}
