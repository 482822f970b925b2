package mongo

import (
	"encoding/json"
	"errors"
	"strconv"

	"github.com/invopop/jsonschema"

	"github.com/ferry-migrate/ferry/registry"
)

// Options are the keys of a connection of `type: mongo`.
type Options struct {
	URL      registry.Secret `json:"url" jsonschema:"required" jsonschema_description:"A mongodb:// or mongodb+srv:// connection string, with any TLS settings."`
	Database string          `json:"database" jsonschema:"minLength=1" jsonschema_description:"The database to read or write, in place of the one in the URL."`
	Infer    Infer           `json:"infer,omitzero" jsonschema:"default=auto" jsonschema_description:"Which documents give a collection's fields their types: auto scans up to 4 GiB and samples beyond, all always scans, and a number samples that many."`
}

// Infer is the option `infer`. Its zero value is `auto`.
type Infer struct {
	// All scans every document. Otherwise Sample, if positive, is how many to look at.
	All    bool
	Sample int64
}

// UnmarshalJSON takes "auto", "all" or a number, which may be in a string, as a variable gives it.
func (i *Infer) UnmarshalJSON(data []byte) error {
	var word string
	if json.Unmarshal(data, &word) != nil {
		word = string(data)
	}
	size, err := strconv.ParseInt(word, 10, 48)
	switch {
	case word == "auto" || word == "all":
		*i = Infer{All: word == "all"}
	case err == nil && size > 0:
		*i = Infer{Sample: size}
	default:
		return errors.New("expected `auto`, `all` or a positive number of documents")
	}
	return nil
}

// MarshalJSON is the inverse of UnmarshalJSON.
func (i Infer) MarshalJSON() ([]byte, error) {
	switch {
	case i.All:
		return json.Marshal("all")
	case i.Sample > 0:
		return json.Marshal(i.Sample)
	}
	return json.Marshal("auto")
}

// JSONSchema describes the option to editors.
func (Infer) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{
		{Type: "string", Enum: []any{"auto", "all"}},
		{Type: "integer", Minimum: "1"},
	}}
}
