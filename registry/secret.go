package registry

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/invopop/jsonschema"
)

const mask = "***"

// Secret is an option that must never be shown. It prints as *** through fmt, JSON, text and
// slog, and the CLI redacts its value from all output. Only Expose gives the value.
type Secret struct {
	// A pointer, because fmt prints an unexported field of a struct without calling its methods.
	value *string
}

// NewSecret wraps a value.
func NewSecret(value string) Secret { return Secret{&value} }

// Expose returns the value, which is empty if the option was not given.
func (s Secret) Expose() string {
	if s.value == nil {
		return ""
	}
	return *s.value
}

func (Secret) String() string { return mask }

// Format masks every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, mask) }

// LogValue masks the secret in slog.
func (Secret) LogValue() slog.Value { return slog.StringValue(mask) }

// MarshalText masks the secret in text and in JSON.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }

// UnmarshalText takes the value from text or from a JSON string.
func (s *Secret) UnmarshalText(text []byte) error {
	*s = NewSecret(string(text))
	return nil
}

// JSONSchema marks the option as a secret for editors and for the CLI.
func (Secret) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{
		Type:      "string",
		WriteOnly: true,
		Extras:    map[string]any{"x-ferry-secret": json.RawMessage("true")},
	}
}
