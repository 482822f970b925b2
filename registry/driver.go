package registry

import (
	"context"
	"errors"
	"time"
)

// Profile is the version of the interfaces for API connectors that this release supports.
const Profile = 1

// API is what the manifest of a connector for a system without transactions declares.
// Its endpoints are a [Pager] in place of a source, and a [Sender] in place of a sink.
type API struct {
	// Profile is the [Profile] that the driver was written for.
	Profile int `json:"profile"`
	// Operations are all that any of its targets can do. Update and delete need an [Observer].
	Operations []Operation `json:"operations,omitempty"`
	// Recovery means that the sender is a [Recoverer].
	Recovery bool `json:"recovery,omitempty"`
	// MaxRequestBytes and MaxResponseBytes are the largest bodies allowed.
	MaxRequestBytes  int `json:"max_request_bytes"`
	MaxResponseBytes int `json:"max_response_bytes"`
}

// Operation is what a request does.
type Operation string

// The operations.
const (
	Create Operation = "create"
	Update Operation = "update"
	Delete Operation = "delete"
)

// Driver is what a [Pager] and a [Sender] share. It is the base of an API connector, and not a database's client
// library. The connector keeps no progress of its own: the engine, called the host here, decides what is asked,
// when and how often.
//
// Every method must be safe for concurrent use and return soon after ctx ends. Errors are classified by
// [ErrorKind], or are a [*Throttled].
type Driver interface {
	// Locate gives the physical target of a name, as [Locator] says, with no I/O.
	Locator
	// Limits does no I/O.
	Limits() Limits
	// Credential is called before each request, so it must be quick. The host redacts what it
	// returns and hands it back: a driver logs in with nothing else.
	Credential(ctx context.Context) (Secret, error)
	// Close releases what a run held in the system, and the run is complete only once it has
	// succeeded. It must be safe to repeat, also from a process that has made no other call.
	Close(ctx context.Context) error
}

// Limits are how hard the host may press one connection. Zero means no limit, unless noted.
type Limits struct {
	// Concurrency is how many sends may be under way at once. Zero means one.
	Concurrency    int
	RequestsPerSec int
	// MaxPages and MaxBytes are the budget for reading one entity. Zero means a million pages, and 16 GiB.
	MaxPages, MaxBytes int64
}

// Throttled is the error of a read that the system wants repeated later.
type Throttled struct {
	// Wait is how long it asked for, or zero.
	Wait time.Duration
	Err  error
}

func (t *Throttled) Error() string { return t.Err.Error() }
func (t *Throttled) Unwrap() error { return t.Err }

// Pager reads entities a page at a time.
type Pager interface {
	Driver
	// Entity gives the Fields and the Key of an entity, with no I/O, or else a [Refusal]. A field is
	// a boolean, bigint, double precision, numeric, text or jsonb.
	Entity(name string) (Entity, error)
	// Page reads the page at a cursor, which is empty for the first. Whatever is not a whole, good
	// page is an error: never an empty page, nor a last one.
	Page(ctx context.Context, credential Secret, entity, cursor string) (Page, error)
}

// Page is one answer to a read.
type Page struct {
	// Raw is the body as it came, of which the host keeps the size and the digest.
	Raw []byte
	// Records are JSON objects whose members are the fields. One that is absent is null.
	Records []JSON
	// Next is the next page's cursor, or empty on the last page. It is stored and shown: no secrets.
	Next string
	// Total, if the system gives it, is the count of records in all pages.
	Total *int64
}

// Sender turns rows into requests, and sends one when told to. Only Account and Send do I/O; the
// other methods give the same answer for the same arguments, in any process.
type Sender interface {
	Driver
	// Mapping says what can be done with a target, or else gives a [Refusal].
	Mapping(target string) (Mapping, error)
	// Account names whom a credential acts as. It is stored and shown: no secrets.
	Account(ctx context.Context, credential Secret) (string, error)
	// Request builds the request for a row. An error rejects the row.
	Request(row Facts) (Request, error)
	// Facts reads back, from a request alone, what it would do to a target. Unless that is the
	// row that it was built for, the host does not send it.
	Facts(target string, request Request) (Facts, error)
	// Footprint is the most objects that a request can touch.
	Footprint(request Request) int
	// Send transmits a request once at most, whatever happens: no retry and no redirect, by the
	// driver or by its client. Any answer is a response. An error means that the outcome is unknown,
	// unless it wraps [ErrNotSent].
	Send(ctx context.Context, credential Secret, send Send) (Response, error)
	// Project interprets a response: it says whether the request was applied. If it returns an error, the host keeps
	// the response, and asks again on resume.
	Project(send Send, response Response) (Result, error)
}

// ErrNotSent is wrapped by the error of a Send of which no byte left the machine.
var ErrNotSent = errors.New("nothing was sent")

// Mapping is what can be done with one target.
type Mapping struct {
	Operations []Operation
	// Identity names the column, a scalar that is never null, by which an object is addressed.
	// Without one the mapping is collection-only, and allows create alone.
	Identity string
	// Columns must be among the target's. Scope has those of them that, with Identity, name an object.
	Columns, Scope []string
	// KeyLifetime, unless it is zero, is for how long the system applies requests with one
	// [Send.Key] only once, and answers each of them as it did the first.
	KeyLifetime time.Duration
}

// Facts are what a row asks for, and so what its request must do.
type Facts struct {
	Operation Operation
	Target    string
	// Selector is the identity's value as text, for an update or a delete.
	Selector string
	// Values is a compact JSON object of the columns. A delete has none.
	Values JSON
}

// Request is a row in the system's terms. It is stored and shown: no secrets.
type Request struct {
	Method  string            `json:"method"`
	Address string            `json:"address"`
	Header  map[string]string `json:"header,omitempty"`
	Body    []byte            `json:"body,omitempty"`
}

// Send is a request that the host has approved and claimed.
type Send struct {
	Request
	Target string
	// Key is unique to the request, and the same when it is repeated: an idempotency key.
	Key string
	// Version is the one that was previewed, for an update or a delete. A driver makes the request
	// conditional on it if the system allows.
	Version string
	// Repeat means that an earlier send with this key may have been applied. Project may then give [Rejected] only if
	// the answer proves that the earlier send was not applied either. A 409, for example, may be that send's own
	// doing.
	Repeat bool
}

// Response is the system's answer to a send.
type Response struct {
	Status int `json:"status"`
	// Header has only what Project reads.
	Header map[string]string `json:"header,omitempty"`
	Body   []byte            `json:"body,omitempty"`
}

// Result is what an answer proves.
type Result struct {
	Outcome Outcome
	// Object is the system's name for what was made or changed, if it gave one.
	Object string
	// Detail is the answer in a line, for people.
	Detail string
	// Wait is how long the system asked to be left alone, or zero.
	Wait time.Duration
}

// Outcome is what became of a request. Any but Unknown must follow from what the system documents.
type Outcome int

const (
	// Unknown means that it may or may not have been applied.
	Unknown Outcome = iota
	// Applied gives the row a receipt.
	Applied
	// Rejected means that it was not applied, because of the row, which becomes a rejected record.
	Rejected
	// NotApplied means that it was not applied, and may be sent again under a new claim.
	NotApplied
	// Blocked means that it was not applied, and that no row would be. The run stops.
	Blocked
)

// Observer is a sender that can see the object which an update or a delete would touch.
type Observer interface {
	// Observe changes nothing. The version changes whenever the object does, and is empty if there is no such object.
	Observe(ctx context.Context, credential Secret, request Request) (version string, err error)
}

// Recoverer is a sender that can ask the system what became of a send. The host first rebuilds the
// request from the row, with [Sender.Request], and compares it with the preview.
type Recoverer interface {
	// Identify gives, with no I/O, the name under which the system would know the send, or nothing if it has none.
	Identify(send Send) string
	// LookUp changes nothing. It answers from the system's own record of that request: an object with
	// equal values proves nothing. [NotApplied] promises that it never will be, even if it is still on its way.
	LookUp(ctx context.Context, credential Secret, identity string) (Result, error)
}
