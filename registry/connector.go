package registry

import (
	"context"
	"encoding/json"
	"strings"
)

// Connector is what a connector author writes. O is a struct of options: its `json` tags name
// the keys, and its `jsonschema` tags give descriptions, defaults, enums and what is required.
// A connector is a value with no state; the methods may be called in any order and at once.
type Connector[O any] interface {
	Manifest() Manifest
	// Build returns exactly the endpoints that wants asks for. It does no I/O, DNS included:
	// the first call on an endpoint connects. Bad options are returned as [OptionErrors].
	Build(bc BuildContext, options O, wants Roles) (Endpoints, error)
	// Describe says in one line, with no secrets, what the connection points at.
	Describe(options O) string
}

// StateCapable is a connector whose system can also hold ferry's state, so that rows and
// progress commit together. Pool and Conn are the driver's own types.
type StateCapable[O, Pool, Conn any] interface {
	Connector[O]
	// Pool returns the pool that the source, the sink and the store will share. It does no I/O.
	Pool(bc BuildContext, options O) (Pool, error)
	// BuildWithLedger is Build on that pool, which Endpoints.Close closes. Its sink offers [TxnWithState].
	BuildWithLedger(bc BuildContext, options O, wants Roles, pool Pool, ledger Ledger[Conn]) (Endpoints, error)
}

// StateBackend puts a state store on a connector's pool.
type StateBackend[Pool, Conn any] interface {
	// Open does no I/O. The store does not own the pool.
	Open(pool Pool) (StateStore, Ledger[Conn])
}

// Scoped is a driver's pool with the namespace, such as a schema, in which state is kept.
// It serves as the Pool type of a system that has namespaces.
type Scoped[Pool any] struct {
	Pool      Pool
	Namespace string
	// Classify, if set, gives an error of connecting the connector's own kind and help.
	Classify func(error) error
}

// Ledger stores a partition's done-record in the sink's own transaction, so that the rows and the progress commit
// together.
type Ledger[Conn any] interface {
	// RecordDone is called just before COMMIT. If it fails the sink must roll back and return the
	// error, which is [ErrStaleLease] if the lease was superseded.
	RecordDone(ctx context.Context, conn Conn, lease Lease, summary WriteSummary) error
}

// SecretDeriver is a connector whose options hold secrets inside other values, such as the
// password in a URL. It is also asked about options that failed to build.
type SecretDeriver[O any] interface {
	DerivedSecrets(options O) []string
}

// URLOptioner is a connector that needs more than `url:` to reach what a URL names, for
// `ferry init` and `ferry copy`. The options that it returns are written into the config: no secrets.
type URLOptioner interface {
	OptionsForURL(url string) (map[string]string, error)
}

// Manifest says what a connector is.
type Manifest struct {
	// Type is what users write after `type:`.
	Type    string `json:"type"`
	Version string `json:"version"`
	Summary string `json:"summary,omitempty"`
	Roles   Roles  `json:"roles"`
	// Schemes are the URL schemes that `ferry init` and `ferry copy` give to this connector, as its `url` option.
	Schemes []string `json:"schemes,omitempty"`
	// API is set by an API connector, which builds a [Pager] and a [Sender] in place of a source and a sink.
	API *API `json:"api,omitempty"`
}

// Roles is a set of the two things that a connection can be used for.
type Roles uint8

// The sets of roles.
const (
	RoleNone   Roles = 0
	RoleSource Roles = 1
	RoleSink   Roles = 2
	RoleBoth         = RoleSource | RoleSink
)

// Has reports whether r includes all of other.
func (r Roles) Has(other Roles) bool { return r&other == other }

func (r Roles) String() string {
	return [...]string{"none", "source", "sink", "source and sink"}[r&RoleBoth]
}

// BuildContext is plain data about the connection being built. It may gain fields.
type BuildContext struct {
	// Name is the connection's name in the config.
	Name string `json:"name"`
	// Dir is the config directory, against which a relative path in the options is resolved.
	Dir string `json:"dir"`
	// MaxConnections is the size for a pool. The engine never needs more at once, and the
	// connector must not open more. Zero leaves it to the connector.
	MaxConnections int `json:"max_connections"`
	// Workers is how many things it is worth doing at once, as when scanning for discovery.
	Workers int `json:"workers"`
}

// Endpoints is a built connection. It may gain fields.
type Endpoints struct {
	Source Source
	Sink   Sink
	// Pager and Sender take the place of Source and Sink if the manifest declares an [API].
	Pager  Pager
	Sender Sender
	// Close, if set, frees the connections. It is called once, last.
	Close func() error
	// CloseIdle, if set, closes the connections that no call is using. It is called, from any
	// goroutine, after any endpoint has returned [ErrTooManyConnections].
	CloseIdle func()
}

// OptionError is one bad option. Path leads from the connection's entry to the value, through
// keys and decimal indexes; it is empty for the entry as a whole. Message never quotes a secret.
type OptionError struct {
	Path    []string `json:"path"`
	Message string   `json:"message"`
	// Unknown marks a key that is no option. Candidates are the keys or values that would do.
	Unknown    bool     `json:"unknown,omitempty"`
	Candidates []string `json:"candidates,omitempty"`
}

// OptionErrors is every bad option of a connection. The CLI shows each at its file and line.
type OptionErrors []OptionError

func (e OptionErrors) Error() string {
	lines := make([]string, len(e))
	for i, option := range e {
		lines[i] = option.Message
		if len(option.Path) > 0 {
			lines[i] = strings.Join(option.Path, ".") + ": " + option.Message
		}
	}
	return strings.Join(lines, "; ")
}

// DynConnector is a connector with its option type erased; [Typed] and [WithState] make one, and
// anyone may write one by hand. Only data crosses it. Its methods are safe for concurrent use
// and do no I/O.
type DynConnector interface {
	Manifest() Manifest
	// Schema is the JSON Schema of the options: an object, with no key of ferry's own. The CLI
	// reads it to give each YAML scalar the JSON type that its option wants.
	Schema() json.RawMessage
	// Build is [Connector.Build] for a JSON object of options. Even with an error, it returns
	// the secrets that it could find.
	Build(bc BuildContext, options json.RawMessage, wants Roles) (Connection, error)
}

// Connection is what a [DynConnector] builds.
type Connection struct {
	Endpoints
	Description string
	// Secrets are the values to redact from all output.
	Secrets []string
}
