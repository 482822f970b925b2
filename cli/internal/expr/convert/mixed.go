package convert

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/decimal"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// tagTypes has the keys that make an object a scalar in Extended JSON, with their names in type_of.
var tagTypes = map[string]string{
	"$oid": "objectId", "$date": "date", "$binary": "binary", "$uuid": "uuid", "$symbol": "string",
	"$numberInt": "number", "$numberLong": "number", "$numberDouble": "number", "$numberDecimal": "number",
	"$regularExpression": "regex", "$timestamp": "timestamp", "$code": "javascript", "$dbPointer": "dbPointer",
	"$minKey": "minKey", "$maxKey": "maxKey", "$undefined": "undefined",
}

// tagOf returns the tag of an object and the value under it; or nil if it has none.
func tagOf(v core.JSON) (tag []byte, body core.JSON) {
	if v.Kind() != core.JSONObject {
		return nil, nil
	}
	_, rest := v.Token()
	key, rest := rest.Token()
	if tag, _ = key.Unquote(nil); tagTypes[string(tag)] == "" {
		return nil, nil
	}
	body, rest = rest.Next()
	if closer, _ := rest.Token(); string(closer) != "}" && string(tag) != "$code" {
		return nil, nil
	}
	return tag, body
}

// TypeOf names the type of a JSON value, as type_of does.
func TypeOf(v core.JSON, extended bool) string {
	if tag, body := tagOf(v); extended && tag != nil {
		if string(tag) == "$binary" && string(body.Member("subType")) == `"04"` {
			return "uuid"
		}
		return tagTypes[string(tag)]
	}
	return v.Kind().String()
}

// IsContainer reports whether a JSON value is an array or a document. A dbPointer counts, as a DBRef does.
func IsContainer(v core.JSON, extended bool) bool {
	name := TypeOf(v, extended)
	return name == "array" || name == "object" || name == "dbPointer"
}

// Referenced returns the id that a DBRef or a dbPointer holds, and any other value as it is.
func Referenced(v core.JSON, extended bool) core.JSON {
	if v.Kind() != core.JSONObject {
		return v
	}
	ref := v
	if tag, body := tagOf(v); extended && string(tag) == "$dbPointer" {
		ref = body
	}
	if id := ref.Member("$id"); id != nil && ref.Member("$ref") != nil {
		return id
	}
	return v
}

// LikeTag reports whether a field's name is a tag with any number of dollar signs. Extended JSON
// spells a document's own field of such a name with one more.
func LikeTag(name string) bool {
	if !strings.HasPrefix(name, "$") {
		return false
	}
	tag := "$" + strings.TrimLeft(name, "$")
	return tagTypes[tag] != "" || tag == "$scope"
}

// escapeTags spells plain JSON as the Extended JSON that means the same.
func escapeTags(c *value.Call, v value.Value) (value.Value, error) {
	out, copied := c.Buffer(), 0
	for token, rest := core.JSON(v.Bytes).Token(); token != nil; token, rest = rest.Token() {
		if token.Kind() != core.JSONString || token[1] != '$' && token[1] != '\\' {
			continue
		}
		start, isKey := len(v.Bytes)-len(rest)-len(token), bytes.HasPrefix(bytes.TrimSpace(rest), []byte(":"))
		if name, _ := token.Unquote(nil); isKey && LikeTag(string(name)) {
			out, copied = append(append(out, v.Bytes[copied:start+1]...), '$'), start+1
		}
	}
	if copied == 0 {
		return v, nil
	}
	return c.Keep(append(out, v.Bytes[copied:]...)), nil
}

// own is the type that a single JSON value has, such as text for a string, as an index into ownKinds.
type own int

const (
	ownText own = iota
	ownBool
	ownInt32
	ownInt64
	ownDouble
	ownNumeric
	ownMoment
	ownBytes
	ownUUID
	ownOther
)

var ownKinds = [...]core.Kind{
	core.KindText, core.KindBool, core.KindInt32, core.KindInt64, core.KindFloat64, core.KindNumeric,
	core.KindTimestampTZ, core.KindBytes, core.KindUUID, core.KindJSON,
}

// fromJSON converts each value as one of its own type would be. As text, an array or an object is
// its JSON. JSON's null is null.
func fromJSON(from core.Type, to core.Kind, mode Mode) step {
	var steps [len(ownKinds)]step
	var possible [len(ownKinds)]bool
	for i, kind := range ownKinds[:ownOther] {
		steps[i], possible[i] = changeKind(core.Type{Kind: kind}, core.Type{Kind: to}, mode)
	}
	possible[ownOther] = to == core.KindText
	possible[ownUUID] = possible[ownUUID] || to == core.KindBytes && mode != Exact
	reader := ownReader{extended: from.Extended, exact: mode == Exact}
	return func(c *value.Call, document value.Value) (value.Value, error) {
		switch which, v, err := reader.read(c, core.JSON(document.Bytes).Trim()); {
		case err != nil:
			return v, err
		case !possible[which]:
			return v, fmt.Errorf("its type is %s", TypeOf(document.Bytes, from.Extended))
		case steps[which] == nil:
			return v, nil
		default:
			return steps[which](c, v)
		}
	}
}

// KeyText returns the function that spells a value as a key. That is its text, but numbers that are
// equal, such as 7 and 7.0, are spelled alike whatever their types, and so are equal documents.
func KeyText(t core.Type) value.Function {
	spell := keyText(t)
	if t.Kind == core.KindJSON {
		var steps [len(ownKinds)]step
		for i, kind := range ownKinds {
			steps[i] = keyText(core.Type{Kind: kind})
		}
		spell = func(c *value.Call, document value.Value) (value.Value, error) {
			which, v, err := ownReader{extended: t.Extended}.read(c, core.JSON(document.Bytes).Trim())
			if err != nil {
				return v, err
			}
			return steps[which](c, v)
		}
	}
	return spell.function(core.Type{Kind: core.KindText})
}

func keyText(t core.Type) step {
	switch {
	case t.Kind == core.KindText:
		return keep
	case t.Kind == core.KindJSON:
		return Normalizer{Reduce: true}.step
	case IsNumber(t.Kind):
		digits, _ := changeKind(t, core.Type{Kind: core.KindNumeric}, Exact)
		return digits.then(func(_ *value.Call, v value.Value) (value.Value, error) {
			return value.Bytes(decimal.Reduce(v.Bytes)), nil
		})
	}
	return toText(t)
}

type ownReader struct{ extended, exact bool }

func (r ownReader) read(c *value.Call, v core.JSON) (own, value.Value, error) {
	switch v.Kind() {
	case core.JSONNull:
		return ownOther, value.Value{}, value.ErrNull
	case core.JSONBool:
		return ownBool, value.Bool(v[0] == 't'), nil
	case core.JSONString:
		text, err := Unquote(c, v)
		return ownText, text, err
	case core.JSONNumber:
		return r.number(c, v)
	default:
		if tag, body := tagOf(v); r.extended && tag != nil {
			return r.tagged(c, v, tag, body)
		}
		return ownOther, value.Bytes(v), nil
	}
}

// Unquote returns the text of a JSON string.
func Unquote(c *value.Call, v core.JSON) (value.Value, error) {
	text, exact := v.AppendUnquoted(c.Buffer())
	return c.Result(text, value.FailIf(!exact, errSurrogate))
}

// number reads a number with a point or an exponent as a double in Extended JSON, and as a numeric
// in other JSON.
func (r ownReader) number(c *value.Call, digits []byte) (own, value.Value, error) {
	if !bytes.ContainsAny(digits, ".eE") {
		if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil && FitsBits(n, 32) {
			return ownInt32, value.Int(n), nil
		} else if err == nil {
			return ownInt64, value.Int(n), nil
		}
	} else if r.extended {
		if f, err := strconv.ParseFloat(string(digits), 64); err == nil {
			return ownDouble, value.Float(f), nil
		}
	}
	n, err := parseNumeric(c, value.Bytes(digits))
	return ownNumeric, n, err
}

var errSubtype = errors.New("its binary subtype would be dropped")

func (r ownReader) tagged(c *value.Call, whole core.JSON, tag []byte, body core.JSON) (which own, v value.Value, err error) {
	text, _ := body.Unquote(nil)
	switch v = value.Bytes(text); string(tag) {
	case "$oid", "$symbol":
		return ownText, v, nil
	case "$numberInt", "$numberLong":
		return r.number(c, text)
	case "$numberDouble":
		v, err = parseFloat(64)(c, v)
		return ownDouble, v, err
	case "$numberDecimal":
		v, err = parseNumeric(c, v)
		return ownNumeric, v, err
	case "$uuid":
		v, err = parseUUID(c, v)
		return ownUUID, v, err
	case "$date":
		v, err = value.IntResult(readDate(body))
		return ownMoment, v, err
	case "$binary":
		return r.binary(c, body)
	}
	return ownOther, value.Bytes(whole), nil
}

func (r ownReader) binary(c *value.Call, body core.JSON) (own, value.Value, error) {
	encoded, _ := body.Member("base64").Unquote(nil)
	v, err := c.Result(base64.StdEncoding.AppendDecode(c.Buffer(), encoded))
	subtype := string(body.Member("subType"))
	if err != nil || subtype == `"04"` && len(v.Bytes) == 16 {
		return ownUUID, v, err
	}
	return ownBytes, v, value.FailIf(r.exact && subtype != `"00"`, errSubtype)
}

func readDate(body core.JSON) (int64, error) {
	if body.Kind() == core.JSONString {
		text, _ := body.Unquote(nil)
		m, err := calendar.ParseMoment(text)
		if err != nil {
			return 0, err
		}
		return calendar.Join(m.Date, m.Clock-m.Offset)
	}
	digits, _ := body.Member("$numberLong").Unquote(nil)
	millis, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return 0, errRange
	}
	const perDay = calendar.Day / 1000
	return calendar.Join(millis/perDay-core.Epoch/86_400, millis%perDay*1000)
}
