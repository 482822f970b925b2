package expr

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/cli/internal/expr/pattern"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
)

var (
	errNegativeLength = errors.New("the length is negative")
	errFieldZero      = errors.New("fields count from 1, or from -1 at the end")
)

func (t table) addText() {
	t.add("lower", text, appending(value.AppendLower), text)
	t.add("upper", text, appending(value.AppendUpper), text)
	t.add("initcap", text, appending(appendInitialCapitals), text)
	t.add("length", integer, func(c *value.Call) (value.Value, error) { return value.Int(characters(c.Args[0].Bytes)), nil }, text)
	t.add("||", text, concatenate, text, text)
	t.add("substr", text, substring(value.CharOffset), text, integer)
	t.add("substr", text, substring(value.CharOffset), text, integer, integer)
	t.add("left", text, left, text, integer)
	t.add("right", text, right, text, integer)
	t.add("replace", text, replace, text, text, text)
	t.add("split_part", text, splitPart, text, text, integer)
	t.add("strpos", integer, position, text, text)
	t.add("starts_with", boolean, func(c *value.Call) (value.Value, error) {
		return value.Bool(bytes.HasPrefix(c.Args[0].Bytes, c.Args[1].Bytes)), nil
	}, text, text)
	for name, trim := range map[string]trimmer{
		"trim": {bytes.Trim, bytes.TrimFunc}, "btrim": {bytes.Trim, bytes.TrimFunc},
		"ltrim": {bytes.TrimLeft, bytes.TrimLeftFunc}, "rtrim": {bytes.TrimRight, bytes.TrimRightFunc},
	} {
		t.add(name, text, trim.of(" "), text)
		t.addPrepared(name, text, []int{1}, func(set []string) (value.Kernel, error) { return trim.of(set[0]), nil }, text, text)
	}
	for _, name := range []string{"lpad", "rpad"} {
		t.add(name, text, pad(name == "lpad"), text, integer)
		t.add(name, text, pad(name == "lpad"), text, integer, text)
	}
}

func appendInitialCapitals(dst, s []byte) []byte {
	inWord := false
	for _, r := range string(s) {
		recase := unicode.ToUpper
		if inWord {
			recase = unicode.ToLower
		}
		dst, inWord = utf8.AppendRune(dst, recase(r)), unicode.IsLetter(r) || unicode.IsDigit(r)
	}
	return dst
}

// trimmer has two functions that trim the same end. bySet is faster for a short set of characters, but its time grows with the
// size of the set.
type trimmer struct {
	bySet  func([]byte, string) []byte
	byTest func([]byte, func(rune) bool) []byte
}

func (t trimmer) of(removed string) value.Kernel {
	if len(removed) <= 256 {
		return func(c *value.Call) (value.Value, error) { return value.Bytes(t.bySet(c.Args[0].Bytes, removed)), nil }
	}
	set := []rune(removed)
	slices.Sort(set)
	inSet := func(r rune) bool {
		_, found := slices.BinarySearch(set, r)
		return found
	}
	return func(c *value.Call) (value.Value, error) { return value.Bytes(t.byTest(c.Args[0].Bytes, inSet)), nil }
}

func characters(s []byte) (n int64) {
	for _, c := range s {
		if utf8.RuneStart(c) {
			n++
		}
	}
	return n
}

func concatenate(c *value.Call) (value.Value, error) {
	return c.Keep(append(append(c.Buffer(), c.Args[0].Bytes...), c.Args[1].Bytes...)), nil
}

// substring makes the kernel of `substr`, which counts from 1. Positions before 1 use up the length, so substr('abc', 0, 2) is
// 'a'.
func substring(offset func(s []byte, places int) int) value.Kernel {
	return func(c *value.Call) (value.Value, error) {
		s, start := c.Args[0].Bytes, c.Args[1].Int
		s = s[offset(s, int(max(start, 1)-1)):]
		if len(c.Args) == 2 {
			return value.Bytes(s), nil
		}
		length := c.Args[2].Int
		return value.Bytes(s[:offset(s, int(max(length+min(start-1, 0), 0)))]), value.FailIf(length < 0, errNegativeLength)
	}
}

func left(c *value.Call) (value.Value, error) {
	s, n := c.Args[0].Bytes, c.Args[1].Int
	if n < 0 {
		n += characters(s)
	}
	return value.Bytes(s[:value.CharOffset(s, int(n))]), nil
}

func right(c *value.Call) (value.Value, error) {
	s, dropped := c.Args[0].Bytes, -c.Args[1].Int
	if dropped <= 0 {
		dropped += characters(s)
	}
	return value.Bytes(s[value.CharOffset(s, int(min(dropped, int64(len(s))))):]), nil
}

func pad(before bool) value.Kernel {
	space := []byte(" ")
	return func(c *value.Call) (value.Value, error) {
		s, fill := c.Args[0].Bytes, space
		if len(c.Args) == 3 {
			fill = c.Args[2].Bytes
		}
		lacking := c.Args[1].Int - characters(s)
		if lacking <= 0 || len(fill) == 0 {
			return value.Bytes(s[:value.CharOffset(s, int(c.Args[1].Int))]), nil
		}
		repeats, part := lacking/characters(fill), value.CharOffset(fill, int(lacking%characters(fill)))
		if repeats*int64(len(fill)) > value.MaxGrowth {
			return value.Value{}, value.ErrGrowth
		}
		out := c.Buffer()
		if !before {
			out = append(out, s...)
		}
		for range repeats {
			out = append(out, fill...)
		}
		if out = append(out, fill[:part]...); before {
			out = append(out, s...)
		}
		return c.Keep(out), nil
	}
}

func replace(c *value.Call) (value.Value, error) {
	s, old, with := c.Args[0].Bytes, c.Args[1].Bytes, c.Args[2].Bytes
	if len(old) == 0 {
		return c.Args[0], nil
	}
	for out := c.Buffer(); len(out) <= len(c.Args[0].Bytes)-len(s)+value.MaxGrowth; {
		before, after, found := bytes.Cut(s, old)
		if out = append(out, before...); !found {
			return c.Keep(out), nil
		}
		out, s = append(out, with...), after
	}
	return value.Value{}, value.ErrGrowth
}

func splitPart(c *value.Call) (value.Value, error) {
	s, separator, n := c.Args[0].Bytes, c.Args[1].Bytes, c.Args[2].Int
	switch {
	case n == 0:
		return value.Value{}, errFieldZero
	case len(separator) == 0 && (n == 1 || n == -1):
		return c.Args[0], nil
	case len(separator) == 0:
		return value.Value{}, nil
	case n < 0:
		n += int64(bytes.Count(s, separator)) + 2
	}
	for more := n > 0; more; n-- {
		var field []byte
		if field, s, more = bytes.Cut(s, separator); n == 1 {
			return value.Bytes(field), nil
		}
	}
	return value.Value{}, nil
}

func position(c *value.Call) (value.Value, error) {
	before, _, found := bytes.Cut(c.Args[0].Bytes, c.Args[1].Bytes)
	if !found {
		return value.Int(0), nil
	}
	return value.Int(characters(before) + 1), nil
}

func (t table) addPatterns() {
	for _, name := range []string{"like", "ilike"} {
		prepare := func(settings []string) (value.Kernel, error) {
			like, err := pattern.NewLike(settings[0], append(settings, `\`)[1], name == "ilike")
			return func(c *value.Call) (value.Value, error) {
				s := c.Args[0]
				if name == "ilike" {
					s = c.Keep(value.AppendLower(c.Buffer(), s.Bytes))
				}
				return value.Bool(like.Match(s.Bytes, c.Stop)), nil
			}, err
		}
		t.addPrepared(name, boolean, []int{1}, prepare, text, text)
		t.last(name).padded = true
		t.addPrepared(name, boolean, []int{1, 2}, prepare, text, text, text)
		t.last(name).padded = true
	}
	for _, name := range []string{"~", "~*"} {
		t.addPrepared(name, boolean, []int{1}, func(settings []string) (value.Kernel, error) {
			re, err := pattern.NewRegexp(settings[0], name == "~*")
			return func(c *value.Call) (value.Value, error) { return value.Bool(re.Match(c.Args[0].Bytes, c.Stop)), nil }, err
		}, text, text)
		t.last(name).padded = true
	}
	prepare := func(settings []string) (value.Kernel, error) {
		replacer, err := pattern.NewReplacer(settings[0], settings[1], append(settings, "")[2])
		return func(c *value.Call) (value.Value, error) {
			return c.Result(replacer.Append(c.Buffer(), c.Args[0].Bytes, c.Stop))
		}, err
	}
	// PostgreSQL's citext does these two with a regular expression.
	t.addPrepared("replace of citext", text, []int{1, 2}, func(settings []string) (value.Kernel, error) {
		return prepare([]string{pattern.Quote(settings[0]), settings[1], "gi"})
	}, text, text, text)
	t.addPrepared("split_part of citext", text, []int{1}, func(settings []string) (value.Kernel, error) {
		separator, err := pattern.NewReplacer(pattern.Quote(settings[0]), "", "gi")
		return func(c *value.Call) (value.Value, error) {
			field, found, err := separator.Field(c.Args[0].Bytes, c.Args[2].Int, c.Stop)
			return value.Bytes(field), cmp.Or(err, value.FailIf(!found, value.ErrNull))
		}, err
	}, text, text, integer)
	t.addPrepared("regexp_replace", text, []int{1, 2}, prepare, text, text, text)
	t.addPrepared("regexp_replace", text, []int{1, 2, 3}, prepare, text, text, text, text)
}
