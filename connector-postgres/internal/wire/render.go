package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/netip"
	"strconv"
	"sync/atomic"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/registry"
)

// Renderer implements [registry.NativeRenderer]; embed it.
type Renderer struct{}

// AppendNativeJSON shows a value as to_jsonb would where it can, and else as {"binary": "hex"}.
func (Renderer) AppendNativeJSON(dst []byte, native *registry.Native, value []byte) []byte {
	if native != nil {
		if shown, ok := detailOf(native).appendJSON(dst, value); ok {
			return shown
		}
	}
	return append(hex.AppendEncode(append(dst, `{"binary":"`...), value), `"}`...)
}

// details has each [registry.Native].Detail that was parsed, since every record's key may be shown. The map is replaced, never changed.
var details atomic.Pointer[map[string]*detail]

// mostDetails bounds what a process that serves many runs keeps.
const mostDetails = 256

// detailOf is empty if the detail can't be read.
func detailOf(native *registry.Native) *detail {
	var known map[string]*detail
	if latest := details.Load(); latest != nil {
		known = *latest
	}
	d := known[string(native.Detail)]
	if d != nil {
		return d
	}
	if d = new(detail); json.Unmarshal(native.Detail, d) != nil {
		*d = detail{}
	}
	more := map[string]*detail{string(native.Detail): d}
	if len(known) < mostDetails {
		maps.Copy(more, known)
	}
	details.Store(&more)
	return d
}

func (d *detail) appendJSON(dst, value []byte) ([]byte, bool) {
	switch {
	case d.Form == "text":
		if utf8.Valid(value) {
			return registry.AppendJSONString(dst, value), true
		}
	case d.Typed != nil:
		if shown, ok := appendCommonKey(dst, d.Typed.Kind, value); ok {
			return shown, true
		}
		return appendTyped(dst, *d.Typed, value)
	case d.OID == pgtype.InetOID || d.OID == pgtype.CIDROID:
		return appendAddress(dst, value)
	}
	return nil, false
}

// appendCommonKey is appendTyped, without building a column, for the types that most keys have.
func appendCommonKey(dst []byte, kind registry.Kind, value []byte) ([]byte, bool) {
	switch {
	case kind == registry.KindInt32 && len(value) == 4:
		return strconv.AppendInt(dst, int64(int32At(value)), 10), true
	case kind == registry.KindInt64 && len(value) == 8:
		return strconv.AppendInt(dst, int64At(value), 10), true
	case kind == registry.KindText && utf8.Valid(value):
		return registry.AppendJSONString(dst, value), true
	case kind == registry.KindUUID && len(value) == 16:
		dst = hex.AppendEncode(append(dst, '"'), value[:4])
		for _, part := range [][]byte{value[4:6], value[6:8], value[8:10], value[10:]} {
			dst = hex.AppendEncode(append(dst, '-'), part)
		}
		return append(dst, '"'), true
	}
	return nil, false
}

func appendTyped(dst []byte, t registry.Type, value []byte) ([]byte, bool) {
	// Trailing spaces, and the spelling of JSON, tell native values apart.
	exact := &t
	if t.Elem != nil {
		t.Elem = new(*t.Elem)
		exact = t.Elem
	}
	exact.Padded = false
	if exact.Verbatim {
		*exact = registry.Type{Kind: registry.KindText}
	}
	// In an array of jsonb, a JSON null would look like a missing element.
	if t.Elem != nil && t.Elem.Kind == registry.KindJSON && bytes.Contains(value, []byte("\x00\x00\x00\x05\x01null")) {
		return nil, false
	}
	builder, decoder := registry.NewBuilder(t), NewDecoder(Codec{Type: t})
	if decoder.Decode(builder, append([]byte{}, value...)) != nil {
		return nil, false
	}
	return registry.AppendJSON(dst, t, builder.Finish(), 0), true
}

// appendAddress reads the family, the mask's bits, a flag and a length, and then the address.
func appendAddress(dst, value []byte) ([]byte, bool) {
	address, ok := netip.AddrFromSlice(value[min(4, len(value)):])
	if !ok || int(value[1]) > address.BitLen() {
		return nil, false
	}
	text := address.String()
	if bits := int(value[1]); bits < address.BitLen() {
		text = netip.PrefixFrom(address, bits).String()
	}
	return registry.AppendJSONString(dst, []byte(text)), true
}
