package rawbson

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/ferry-migrate/ferry/registry"
)

var (
	errNotJSON       = errors.New("the value is not valid JSON")
	errHalfSurrogate = errors.New("a JSON string holds half of a surrogate pair, which is not text")
)

// JSONParser turns valid JSON into BSON, exactly or not at all. A number becomes the first of
// int, long, double and decimal that holds it. It is not safe for concurrent use.
type JSONParser struct {
	// Extended makes objects such as {"$oid": …} stand for scalars.
	Extended bool

	rest     registry.JSON
	maxDepth int
	names    nameStack
}

// Append appends the bytes of the value that text spells, and returns its type.
func (p *JSONParser) Append(dst, text []byte, maxDepth int) ([]byte, Type, error) {
	p.rest, p.maxDepth, p.names = text, maxDepth, p.names[:0]
	return p.value(dst, p.token(), 0)
}

func (p *JSONParser) token() (token registry.JSON) {
	token, p.rest = p.rest.Token()
	return token
}

func (p *JSONParser) value(dst []byte, token registry.JSON, depth int) ([]byte, Type, error) {
	if len(token) == 0 {
		return dst, Absent, errNotJSON
	}
	switch token[0] {
	case '"':
		text, exact := token.Unquote(nil)
		if !exact {
			return dst, Absent, errHalfSurrogate
		}
		return AppendString(dst, text), String, nil
	case '{':
		if first, _ := p.rest.Token(); p.Extended && opensTag(first) {
			return p.tagged(dst, depth)
		}
		dst, err := p.document(dst, depth+1)
		return dst, Document, err
	case '[':
		dst, err := p.array(dst, depth+1)
		return dst, Array, err
	case 't':
		return append(dst, 1), Bool, nil
	case 'f':
		return append(dst, 0), Bool, nil
	case 'n':
		return dst, Null, nil
	}
	dst, t, err := appendNumber(dst, token)
	if err == nil && t == Decimal && p.Extended { // it would read back under a tag, as another value
		err = fmt.Errorf("neither a long nor a double holds the number %s; write it as a `numeric` column of its own", Shorten(token))
	}
	return dst, t, err
}

func opensTag(key registry.JSON) bool {
	var room [32]byte
	name, _ := key.Unquote(room[:0])
	return isTag(name) && name[1] != '$'
}

func appendNumber(dst, text []byte) ([]byte, Type, error) {
	if !bytes.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil && n == int64(int32(n)) {
			return AppendInt32(dst, n), Int32, nil
		} else if err == nil {
			return AppendInt64(dst, n), Int64, nil
		}
	} else if f, ok := exactDouble(text); ok {
		return AppendDouble(dst, f), Double, nil
	}
	dst, err := AppendDecimal(dst, text)
	return dst, Decimal, err
}

func (p *JSONParser) document(dst []byte, depth int) ([]byte, error) {
	if depth > p.maxDepth {
		return dst, tooDeep(p.maxDepth)
	}
	dst, start := Begin(dst)
	names := nameSet{base: len(p.names)}
	for key := p.token(); string(key) != "}"; key = p.token() {
		name, err := p.name(key)
		if err != nil {
			return dst, err
		}
		if !names.add(&p.names, name) {
			return dst, RepeatedName(name)
		}
		if dst, err = p.element(AppendName(dst, Absent, name), len(dst), p.token(), depth); err != nil {
			return dst, err
		}
	}
	p.names = p.names[:names.base]
	return End(dst, start), nil
}

func (p *JSONParser) name(key registry.JSON) ([]byte, error) {
	name, exact := key.Unquote(nil)
	switch {
	case key.Kind() != registry.JSONString:
		return nil, errNotJSON
	case !exact:
		return nil, errHalfSurrogate
	case bytes.IndexByte(name, 0) >= 0:
		return nil, fmt.Errorf("the key %q holds a NUL, which no BSON field name can", Shorten(name))
	case !p.Extended || !isTag(name):
		return name, nil
	case name[1] != '$':
		return nil, fmt.Errorf("the Extended JSON tag `%s` stands among other keys", name)
	}
	return name[1:], nil
}

func (p *JSONParser) array(dst []byte, depth int) (_ []byte, err error) {
	if depth > p.maxDepth {
		return dst, tooDeep(p.maxDepth)
	}
	dst, start := Begin(dst)
	for i := 0; err == nil; i++ {
		token := p.token()
		if string(token) == "]" {
			break
		}
		dst, err = p.element(AppendIndex(dst, Absent, i), len(dst), token, depth)
	}
	return End(dst, start), err
}

// element appends a value, and fills in the type byte that was left at typeAt.
func (p *JSONParser) element(dst []byte, typeAt int, token registry.JSON, depth int) ([]byte, error) {
	dst, t, err := p.value(dst, token, depth)
	dst[typeAt] = byte(t)
	return dst, err
}
