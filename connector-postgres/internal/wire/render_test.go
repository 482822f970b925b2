package wire

import (
	"bytes"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// Records' names are stored, so the short way must spell them as the long one does.
func FuzzCommonKeys(f *testing.F) {
	for _, seed := range []string{"", "\x80\x00\x00\x00", "\xff\xff\xff\xff\xff\xff\xff\xfe", "0123456789abcde\xff", "é \"\\\n "} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		for _, kind := range []registry.Kind{registry.KindInt32, registry.KindInt64, registry.KindText, registry.KindUUID} {
			got, short := appendCommonKey(nil, kind, value)
			if want, long := appendTyped(nil, registry.Type{Kind: kind, Padded: kind == registry.KindText}, value); short != long || !bytes.Equal(got, want) {
				t.Errorf("%q as %s is %s, and should be %s", value, kind, got, want)
			}
		}
	})
}
