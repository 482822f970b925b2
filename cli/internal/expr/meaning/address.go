package meaning

import (
	"bytes"
	"errors"
	"net/netip"
	"strconv"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

var (
	errNotAddress = errors.New("it is not an address such as 10.0.0.1, 10.0.0.0/8 or 2001:db8::1")
	errHostBits   = errors.New("it has bits set to the right of its mask")
)

// ParseAddress reads an inet or a cidr. With no mask, all its bits count.
func ParseAddress(text []byte) (netip.Prefix, error) {
	if bytes.IndexByte(text, '/') >= 0 {
		prefix, err := netip.ParsePrefix(string(text))
		return prefix, value.FailIf(err != nil, errNotAddress)
	}
	address, err := netip.ParseAddr(string(text))
	return netip.PrefixFrom(address, address.BitLen()), value.FailIf(err != nil || address.Zone() != "", errNotAddress)
}

// Addressing returns an Appender that parses its text as an address, and passes that to write.
func Addressing(write func(dst []byte, p netip.Prefix) []byte) Appender {
	return func(dst, text []byte) ([]byte, error) {
		p, err := ParseAddress(text)
		if err != nil {
			return dst, err
		}
		return write(dst, p), nil
	}
}

// AppendHost appends an address without its mask. An IPv6 address whose first 96 bits are zero, and whose next 16 are not, ends
// in dotted form as in PostgreSQL: ::1.2.3.4.
func AppendHost(dst []byte, p netip.Prefix) []byte {
	if b := p.Addr().As16(); [12]byte(b[:]) == [12]byte{} && b[12]|b[13] != 0 {
		return netip.AddrFrom4([4]byte(b[12:])).AppendTo(append(dst, "::"...))
	}
	return p.Addr().AppendTo(dst)
}

// AppendWithMask appends an address as a cast to text spells it.
func AppendWithMask(dst []byte, p netip.Prefix) []byte {
	return strconv.AppendInt(append(AppendHost(dst, p), '/'), int64(p.Bits()), 10)
}

// AppendNetwork appends the network that an address is in.
func AppendNetwork(dst []byte, p netip.Prefix) []byte { return AppendWithMask(dst, p.Masked()) }

func appendInet(dst []byte, p netip.Prefix) []byte {
	if p.IsSingleIP() {
		return AppendHost(dst, p)
	}
	return AppendWithMask(dst, p)
}

func appendCidr(dst, text []byte) ([]byte, error) {
	p, err := ParseAddress(text)
	if err != nil {
		return dst, err
	}
	return AppendWithMask(dst, p), value.FailIf(p != p.Masked(), errHostBits)
}

// appendAddressKey orders by family, network, length of the mask, and last the whole address.
var appendAddressKey = Addressing(func(dst []byte, p netip.Prefix) []byte {
	network, whole := p.Masked().Addr().As16(), p.Addr().As16()
	dst = append(append(dst, byte(p.Addr().BitLen())), network[:]...)
	return append(append(dst, byte(p.Bits())), whole[:]...)
})
