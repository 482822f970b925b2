// Package convert changes the types of columns, as a cast does or exactly.
package convert

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// Mode says what a conversion may lose.
type Mode int

// Exact fails a value that would change.
const Exact Mode = iota

// Conversion changes the type of a column. It is safe for concurrent use.
type Conversion struct{}

// New returns a conversion, or an error if no value could convert.
func New(from, to core.Type, _ Mode) (*Conversion, error) {
	if !from.Equal(to) {
		return nil, fmt.Errorf("`%s` can't be converted to `%s`", from, to)
	}
	return &Conversion{}, nil
}

// NoOp reports whether Apply returns its column as it is.
func (c *Conversion) NoOp() bool { return true }

// Apply converts a column, which may be a slice of a longer one. The failures are in the order of
// their rows, one for each at most, and those rows are null.
func (c *Conversion) Apply(column arrow.Array) (arrow.Array, []value.Failure) { return column, nil }
