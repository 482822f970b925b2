package convert

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

const maxJSONDepth = 1000

var (
	errNotJSON   = errors.New("it is not JSON; `to_jsonb` makes a JSON string of text")
	errJSONDepth = fmt.Errorf("it nests more than %d deep", maxJSONDepth)
	errSurrogate = errors.New("it has half a surrogate pair, which is no character")
)

func toJSON(from, to core.Type, exact bool) step {
	var s step
	switch from.Kind {
	case core.KindJSON:
	case core.KindText:
		s = func(_ *value.Call, v value.Value) (value.Value, error) {
			return v, value.FailIf(!json.Valid(v.Bytes), errNotJSON)
		}
	default:
		s = func(c *value.Call, _ value.Value) (value.Value, error) {
			return c.Keep(core.AppendJSON(c.Buffer(), from, c.Columns[0], c.RowOf(0))), nil
		}
	}
	switch spelled := from.Kind == core.KindText || Holds(from, isVerbatim); {
	case spelled && !to.Verbatim:
		s = s.then(Normalizer{RefuseRepeats: exact, KeepOrder: to.Extended, KeepNumbers: from.Extended}.step)
	case !spelled && to.Verbatim && !exact:
		s = s.then(Normalizer{}.step)
	}
	if to.Extended && (from.Kind == core.KindText || from.Kind == core.KindJSON && !from.Extended) {
		s = s.then(escapeTags)
	}
	return s
}

func isVerbatim(t core.Type) bool { return t.Verbatim }

// Normalizer spells JSON as jsonb does: with its spacing and escapes, numbers without exponents,
// keys in order of length and then of bytes, and only the last of keys that repeat.
type Normalizer struct {
	// RefuseRepeats makes a repeated key an error.
	RefuseRepeats bool
	// Reduce drops zeros at the end of fractions, so that equal values are equal bytes.
	Reduce bool
	// StripNUL drops U+0000 from strings and keys.
	StripNUL bool
	// KeepOrder leaves keys in their order, which counts in a MongoDB document.
	KeepOrder bool
	// KeepNumbers leaves numbers as they are spelled, which in Extended JSON tells their type.
	KeepNumbers bool

	rest core.JSON
}

// Append appends the normal form of a valid JSON value.
func (n Normalizer) Append(dst []byte, v core.JSON) ([]byte, error) {
	n.rest = v
	return n.value(dst, n.token(), 0)
}

// Function returns Append as a function of values of type t.
func (n Normalizer) Function(t core.Type) value.Function { return step(n.step).function(t) }

func (n Normalizer) step(c *value.Call, v value.Value) (value.Value, error) {
	return c.Result(n.Append(c.Buffer(), v.Bytes))
}

func (n *Normalizer) token() (token core.JSON) {
	token, n.rest = n.rest.Token()
	return token
}

func (n *Normalizer) value(dst []byte, token core.JSON, depth int) ([]byte, error) {
	switch {
	case depth > maxJSONDepth:
		return dst, errJSONDepth
	case len(dst) > value.MaxColumnBytes:
		return dst, value.ErrColumnTooLarge
	}
	switch token.Kind() {
	case core.JSONArray:
		return n.array(dst, depth)
	case core.JSONObject:
		return n.object(dst, depth)
	case core.JSONString:
		text, err := n.unquote(token)
		return core.AppendJSONString(dst, text), err
	case core.JSONNumber:
		if n.KeepNumbers {
			return append(dst, token...), nil
		}
		longer, err := decimal.Parse(dst, token)
		if err == nil && n.Reduce {
			longer = longer[:len(dst)+len(decimal.Reduce(longer[len(dst):]))]
		}
		return longer, err
	default:
		return append(dst, token...), nil
	}
}

func (n *Normalizer) unquote(token core.JSON) ([]byte, error) {
	text, exact := token.Unquote(nil)
	if n.StripNUL && bytes.IndexByte(text, 0) >= 0 {
		text = bytes.ReplaceAll(text, []byte{0}, nil)
	}
	return text, value.FailIf(!exact, errSurrogate)
}

func (n *Normalizer) array(dst []byte, depth int) (_ []byte, err error) {
	dst = append(dst, '[')
	for token, separator := n.token(), ""; token != nil && token[0] != ']'; token, separator = n.token(), ", " {
		if dst, err = n.value(append(dst, separator...), token, depth+1); err != nil {
			return dst, err
		}
	}
	return append(dst, ']'), nil
}

// member is a key, and where it and its value were written.
type member struct {
	key        []byte
	start, end int
}

// object appends a normalized object. It first appends the members in the order given, then appends them again in their final
// order, and moves that copy over the first.
func (n *Normalizer) object(dst []byte, depth int) ([]byte, error) {
	start, members := len(dst), make([]member, 0, 8)
	for token := n.token(); token != nil && token[0] != '}'; token = n.token() {
		key, err := n.unquote(token)
		m := member{key: key, start: len(dst)}
		if err == nil {
			dst, err = n.value(append(core.AppendJSONString(dst, key), ": "...), n.token(), depth+1)
		}
		if err != nil {
			return dst, err
		}
		m.end = len(dst)
		members = append(members, m)
	}
	slices.SortStableFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(len(a.key), len(b.key)), bytes.Compare(a.key, b.key))
	})
	kept := members[:0]
	for i, m := range members {
		if i+1 == len(members) || !bytes.Equal(m.key, members[i+1].key) {
			kept = append(kept, m)
		} else if n.RefuseRepeats {
			return dst, fmt.Errorf("it has the key `%s` twice", value.Excerpt(m.key))
		}
	}
	if n.KeepOrder {
		slices.SortFunc(kept, func(a, b member) int { return cmp.Compare(a.start, b.start) })
	}
	end, separator := len(dst), ""
	dst = append(dst, '{')
	for _, m := range kept {
		dst, separator = append(append(dst, separator...), dst[m.start:m.end]...), ", "
	}
	return append(append(dst[:start], dst[end:]...), '}'), nil
}
