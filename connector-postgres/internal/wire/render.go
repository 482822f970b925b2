package wire

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/registry"
)

// Renderer implements [registry.NativeRenderer]; embed it.
type Renderer struct{}

// AppendNativeJSON shows a value as to_jsonb would where it can, and else as {"binary": "hex"}.
func (Renderer) AppendNativeJSON(dst []byte, native *registry.Native, value []byte) []byte {
	var d detail
	if native != nil && json.Unmarshal(native.Detail, &d) == nil {
		if shown, ok := d.appendJSON(dst, value); ok {
			return shown
		}
	}
	return append(hex.AppendEncode(append(dst, `{"binary":"`...), value), `"}`...)
}

func (d detail) appendJSON(dst, value []byte) ([]byte, bool) {
	switch {
	case d.Form == "text":
		if utf8.Valid(value) {
			return registry.AppendJSONString(dst, value), true
		}
	case d.Typed != nil:
		return appendTyped(dst, *d.Typed, value)
	case d.OID == pgtype.InetOID || d.OID == pgtype.CIDROID:
		return appendAddress(dst, value)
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
