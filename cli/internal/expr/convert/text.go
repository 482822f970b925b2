package convert

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// spaces are the bytes that PostgreSQL passes over around a value.
const spaces = " \t\n\r\v\f"

var (
	errNotBool   = errors.New("it is none of true, false, yes, no, on, off, 1 and 0")
	errNotUUID   = errors.New("it is not 32 hexadecimal digits")
	errBytea     = errors.New(`it is neither \x and pairs of hexadecimal digits, nor text whose backslashes are escapes`)
	errBackslash = errors.New("its backslash could be an escape or itself; write `::bytea` to read escapes")
	errOffset    = errors.New("its offset from UTC would be dropped")

	errLeadingZero = errors.New("its leading zero would be dropped; write a cast to allow that")
)

func toText(from core.Type) step {
	storage := from.Arrow().ID()
	switch {
	case from.Kind == core.KindNumeric, from.Verbatim:
		return nil
	case from.Kind == core.KindJSON:
		return Normalizer{}.step
	}
	return func(c *value.Call, v value.Value) (value.Value, error) {
		switch storage {
		case arrow.BOOL:
			return c.Keep(strconv.AppendBool(c.Buffer(), v.Int != 0)), nil
		case arrow.INT64:
			return c.Keep(core.AppendIntText(c.Buffer(), from.Kind, v.Int)), nil
		case arrow.FLOAT64:
			return c.Keep(core.AppendFloatText(c.Buffer(), from.Kind, v.Float())), nil
		case arrow.BINARY:
			return c.Keep(core.AppendBinaryText(c.Buffer(), from, v.Bytes)), nil
		default:
			return c.Keep(core.AppendText(c.Buffer(), from, c.Columns[0], c.RowOf(0))), nil
		}
	}
}

func fromText(to core.Kind, exact bool) step {
	trim := step(func(_ *value.Call, v value.Value) (value.Value, error) {
		return value.Bytes(bytes.Trim(v.Bytes, spaces)), nil
	})
	if IsNumber(to) && exact {
		trim = trim.then(refuseLeadingZero)
	}
	switch {
	case to == core.KindBool:
		return trim.then(parseBool)
	case to == core.KindNumeric:
		return trim.then(parseNumeric)
	case IsNumber(to) && exact:
		return trim.then(parseNumeric).then(betweenNumbers(core.KindNumeric, to, exact))
	case IsInteger(to):
		return trim.then(parseInteger(Bits(to)))
	case IsFloat(to):
		return trim.then(parseFloat(Bits(to)))
	case to == core.KindUUID:
		return parseUUID
	case to == core.KindBytes:
		return parseBytea(exact)
	case to == core.KindInterval:
		return parseInterval(exact)
	}
	return parseMoment(to, exact)
}

// refuseLeadingZero keeps a postcode or a phone number from losing its start.
func refuseLeadingZero(_ *value.Call, v value.Value) (value.Value, error) {
	digits := bytes.TrimLeft(v.Bytes, "+-")
	return v, value.FailIf(len(digits) > 1 && digits[0] == '0' && '0' <= digits[1] && digits[1] <= '9', errLeadingZero)
}

func parseBool(_ *value.Call, v value.Value) (value.Value, error) {
	for i, word := range [...]string{"false", "true", "no", "yes", "off", "on", "0", "1"} {
		// A word may be cut short, as long as that leaves no doubt.
		if n := len(v.Bytes); n > 0 && n <= len(word) && (n > 1 || word[0] != 'o') && strings.EqualFold(word[:n], string(v.Bytes)) {
			return value.Bool(i%2 == 1), nil
		}
	}
	return v, errNotBool
}

// parseUUID takes a hyphen after any group of four digits, and braces.
func parseUUID(c *value.Call, v value.Value) (value.Value, error) {
	text, id := v.Bytes, c.Buffer()
	if len(text) > 1 && text[0] == '{' && text[len(text)-1] == '}' {
		text = text[1 : len(text)-1]
	}
	for len(text) >= 4 && len(id) < 16 {
		var err error
		if id, err = hex.AppendDecode(id, text[:4]); err != nil {
			return v, errNotUUID
		}
		if text = text[4:]; len(text) > 1 && text[0] == '-' {
			text = text[1:]
		}
	}
	return c.Result(id, value.FailIf(len(text) > 0 || len(id) < 16, errNotUUID))
}

func parseBytea(exact bool) step {
	return func(c *value.Call, v value.Value) (value.Value, error) {
		if digits, ok := bytes.CutPrefix(v.Bytes, []byte(`\x`)); ok {
			return c.Result(appendFromHex(c.Buffer(), digits))
		}
		if bytes.IndexByte(v.Bytes, '\\') < 0 {
			return v, nil
		}
		if exact {
			return v, errBackslash
		}
		return c.Result(appendFromEscapes(c.Buffer(), v.Bytes))
	}
}

func appendFromHex(dst, text []byte) (_ []byte, err error) {
	for pairs := range bytes.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\r", r) }) {
		if dst, err = hex.AppendDecode(dst, pairs); err != nil {
			return dst, errBytea
		}
	}
	return dst, nil
}

func appendFromEscapes(dst, text []byte) ([]byte, error) {
	for {
		plain, rest, found := bytes.Cut(text, []byte(`\`))
		if dst = append(dst, plain...); !found {
			return dst, nil
		}
		if len(rest) > 0 && rest[0] == '\\' {
			dst, text = append(dst, '\\'), rest[1:]
			continue
		}
		code, err := strconv.ParseUint(string(rest[:min(3, len(rest))]), 8, 8)
		if err != nil || len(rest) < 3 {
			return dst, errBytea
		}
		dst, text = append(dst, byte(code)), rest[3:]
	}
}

func parseInterval(exact bool) step {
	return func(c *value.Call, v value.Value) (value.Value, error) {
		i, rounded, err := calendar.ParseInterval(v.Bytes)
		if err == nil && exact && rounded {
			err = errRounded
		}
		return c.Result(i.Append(c.Buffer()), err)
	}
}

func parseMoment(to core.Kind, exact bool) step {
	parse := calendar.ParseMoment
	if to == core.KindTime {
		parse = calendar.ParseTime
	}
	return func(_ *value.Call, v value.Value) (value.Value, error) {
		switch m, err := parse(v.Bytes); {
		case err != nil:
			return v, err
		case exact && m.Rounded:
			return v, errRounded
		case to == core.KindTimestampTZ:
			return value.IntResult(calendar.Join(m.Date, m.Clock-m.Offset))
		case exact && m.Offset != 0:
			return v, errOffset
		case to == core.KindTimestamp:
			return value.IntResult(calendar.Join(m.Date, m.Clock))
		case to == core.KindTime:
			return value.Int(m.Clock), nil
		case exact && m.Clock != 0:
			return v, errTimeOfDay
		default:
			return value.IntResult(calendar.AddDays(m.Date, 0))
		}
	}
}
