package expr

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

func (t table) addBytes() {
	offset := func(s []byte, places int) int { return min(places, len(s)) }
	t.add("substr", bytea, substring(offset), bytea, integer)
	t.add("substr", bytea, substring(offset), bytea, integer, integer)
	t.add("length", integer, func(c *value.Call) (value.Value, error) { return value.Int(int64(len(c.Args[0].Bytes))), nil }, bytea)
	t.add("||", bytea, concatenate, bytea, bytea)
	t.add("md5", text, appending(appendMD5), text)
	t.add("md5", text, appending(appendMD5), bytea)
	t.add("sha256", bytea, appending(appendSHA256), bytea)
	t.add("sha256", bytea, appending(appendSHA256), text)
	t.last("sha256").extra = true
	t.addPrepared("encode", text, []int{1}, encoder, bytea, text)
	t.add("uuid_v5", uuid, uuidV5, uuid, text)
}

func appendMD5(dst, s []byte) []byte {
	sum := md5.Sum(s)
	return hex.AppendEncode(dst, sum[:])
}

func appendSHA256(dst, s []byte) []byte {
	sum := sha256.Sum256(s)
	return append(dst, sum[:]...)
}

func uuidV5(c *value.Call) (value.Value, error) {
	named, _ := concatenate(c)
	sum := sha1.Sum(named.Bytes)
	sum[6], sum[8] = sum[6]&0x0f|0x50, sum[8]&0x3f|0x80
	return c.Keep(append(c.Buffer(), sum[:16]...)), nil
}

func encoder(settings []string) (value.Kernel, error) {
	switch strings.ToLower(settings[0]) {
	case "hex":
		return appending(hex.AppendEncode), nil
	case "base64":
		return appending(appendBase64Lines), nil
	case "escape":
		return appending(appendEscapes), nil
	}
	return nil, fmt.Errorf("unknown encoding `%s`; use hex, base64 or escape", value.Excerpt(settings[0]))
}

// appendBase64Lines ends each 76 characters with a line break, as PostgreSQL does.
func appendBase64Lines(dst, s []byte) []byte {
	const bytesPerLine = 57
	for ; len(s) >= bytesPerLine; s = s[bytesPerLine:] {
		dst = append(base64.StdEncoding.AppendEncode(dst, s[:bytesPerLine]), '\n')
	}
	return base64.StdEncoding.AppendEncode(dst, s)
}

func appendEscapes(dst, s []byte) []byte {
	for _, c := range s {
		switch {
		case c == 0 || c >= 0x80:
			dst = append(dst, '\\', '0'+c>>6, '0'+c>>3&7, '0'+c&7)
		case c == '\\':
			dst = append(dst, c, c)
		default:
			dst = append(dst, c)
		}
	}
	return dst
}
