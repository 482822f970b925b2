// Package registry is all that the author of a ferry connector imports.
//
// # Writing a connector
//
// Implement [Connector] for a struct of options. Its Build returns [Endpoints]: a [Source], a
// [Sink], or both. Sources fill batches through a [Batcher], and every error is sorted once with
// [Classify]. Package connectortest checks the result against the contract.
//
// # Writing an API connector
//
// For a system without transactions, declare an [API] in the manifest and build a [Pager], a
// [Sender], or both. The engine hosts them, and owns approval, claims, receipts and checkpoints.
//
// # Declaring options
//
// The struct is the one source of decoding, defaults, the editor's schema and the reference:
//
//	type Options struct {
//		URL    registry.Secret `json:"url" jsonschema:"required" jsonschema_description:"Where the server is."`
//		Format string          `json:"format" jsonschema:"default=csv,enum=csv,enum=tsv"`
//		Port   int             `json:"port" jsonschema:"default=443,minimum=1,maximum=65535"`
//	}
//
// Decoding enforces required, enum, minimum and maximum, and fills in each default. A null counts
// as absent. Structs, pointers, slices, maps with string keys and embedded structs nest freely,
// and a [time.Duration] is written as 30s. A type with UnmarshalJSON or UnmarshalText decodes
// itself, and describes itself with a JSONSchema method. A map[string]any takes anything, with
// numbers as [encoding/json.Number]. Build reports what else is wrong as [OptionErrors].
//
// # Keeping secrets
//
// A [Secret] never prints, and ferry redacts its value from all output. A field of another type
// is not redacted. Implement [SecretDeriver] for a secret inside a value, such as a URL's password.
//
// # Holding ferry's state
//
// A [StateCapable] connector shares its pool with a [StateBackend], and its sink calls the
// [Ledger] before each commit, so that rows and progress commit together.
//
// # Registering
//
// [Typed] and [WithState] turn a connector into a [DynConnector], which is what a [Registry] and
// the command line's builder take. There is no global registry. A wiring mistake panics at once.
package registry
