package rawbson

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// tagged reads the rest of an object whose first key is a tag.
func (p *JSONParser) tagged(dst []byte, depth int) ([]byte, Type, error) {
	tag, _ := p.token().Unquote(nil)
	var body registry.JSON
	body, p.rest = p.rest.Next()
	r, start := tagReader{ok: true}, len(dst)
	dst, t := r.append(dst, string(tag), body)
	end := p.token()
	if t == Code && string(end) == `"$scope"` && string(p.token()) == "{" {
		var err error
		if dst, err = p.document(append(dst[:start], AppendString(make([]byte, 4), r.text(body))...), depth+1); err != nil {
			return dst, Absent, err
		}
		binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
		t, end = ScopedCode, p.token()
	}
	if !r.ok || string(end) != "}" {
		return dst, Absent, fmt.Errorf("the Extended JSON value under `%s` is malformed: %s", tag, Shorten(body))
	}
	return dst, t, nil
}

// tagReader takes the body of a tag apart, and remembers whether every part was as it should be.
type tagReader struct{ ok bool }

func (r *tagReader) need(condition bool) { r.ok = r.ok && condition }

func (r *tagReader) append(dst []byte, tag string, body registry.JSON) ([]byte, Type) {
	switch tag {
	case "$oid":
		return r.hex(dst, r.text(body), 12), ObjectID
	case "$date":
		return AppendInt64(dst, r.date(body)), Date
	case "$numberInt":
		return AppendInt32(dst, r.integer(r.text(body), math.MinInt32, math.MaxInt32)), Int32
	case "$numberLong":
		return AppendInt64(dst, r.long(body)), Int64
	case "$numberDouble":
		return AppendDouble(dst, r.double(body)), Double
	case "$numberDecimal":
		dst, err := AppendDecimal(dst, r.text(body))
		r.need(err == nil)
		return dst, Decimal
	case "$binary":
		return r.binary(dst, body), Binary
	case "$uuid":
		digits := bytes.ReplaceAll(r.text(body), []byte("-"), nil)
		return r.hex(append(AppendInt32(dst, 16), SubtypeUUID), digits, 16), Binary
	case "$timestamp":
		r.members(body, 2)
		dst = AppendInt32(dst, r.integer(body.Member("i"), 0, math.MaxUint32))
		return AppendInt32(dst, r.integer(body.Member("t"), 0, math.MaxUint32)), Timestamp
	case "$regularExpression":
		r.members(body, 2)
		return r.cstring(r.cstring(dst, body.Member("pattern")), body.Member("options")), Regex
	case "$dbPointer":
		r.members(body, 2)
		r.members(body.Member("$id"), 1)
		dst = AppendString(dst, r.text(body.Member("$ref")))
		return r.hex(dst, r.text(body.Member("$id").Member("$oid")), 12), DBPointer
	case "$code":
		return AppendString(dst, r.text(body)), Code
	case "$symbol":
		return AppendString(dst, r.text(body)), Symbol
	case "$minKey":
		r.need(string(body) == "1")
		return dst, MinKey
	case "$maxKey":
		r.need(string(body) == "1")
		return dst, MaxKey
	}
	r.need(tag == "$undefined" && string(body) == "true")
	return dst, Undefined
}

func (r *tagReader) members(object registry.JSON, count int) {
	for range object.Members() {
		count--
	}
	r.need(count == 0)
}

func (r *tagReader) text(v registry.JSON) []byte {
	text, exact := v.Unquote(nil)
	r.need(exact && v.Kind() == registry.JSONString)
	return text
}

func (r *tagReader) cstring(dst []byte, v registry.JSON) []byte {
	text := r.text(v)
	r.need(bytes.IndexByte(text, 0) < 0)
	return append(append(dst, text...), 0)
}

func (r *tagReader) hex(dst, digits []byte, size int) []byte {
	dst, err := hex.AppendDecode(dst, digits)
	r.need(err == nil && len(digits) == 2*size)
	return dst
}

func (r *tagReader) integer(digits []byte, least, most int64) int64 {
	n, err := strconv.ParseInt(string(digits), 10, 64)
	r.need(err == nil && least <= n && n <= most)
	return n
}

func (r *tagReader) long(v registry.JSON) int64 {
	return r.integer(r.text(v), math.MinInt64, math.MaxInt64)
}

func (r *tagReader) double(v registry.JSON) float64 {
	f, err := strconv.ParseFloat(string(r.text(v)), 64)
	r.need(err == nil)
	if math.IsNaN(f) {
		return math.Float64frombits(0x7ff8 << 48) // the server's NaN, which is not Go's
	}
	return f
}

func (r *tagReader) date(body registry.JSON) int64 {
	if body.Kind() == registry.JSONObject {
		r.members(body, 1)
		return r.long(body.Member("$numberLong"))
	}
	moment, err := time.Parse(time.RFC3339Nano, string(r.text(body)))
	r.need(err == nil && moment.Nanosecond()%int(time.Millisecond) == 0)
	return moment.UnixMilli()
}

func (r *tagReader) binary(dst []byte, body registry.JSON) []byte {
	r.members(body, 2)
	subtype, err := strconv.ParseUint(string(r.text(body.Member("subType"))), 16, 8)
	r.need(err == nil)
	data, err := base64.StdEncoding.AppendDecode(nil, r.text(body.Member("base64")))
	r.need(err == nil)
	if subtype == subtypeOld {
		data = append(AppendInt32(nil, int64(len(data))), data...)
	}
	return AppendBinary(dst, byte(subtype), data)
}
