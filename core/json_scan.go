package core

import (
	"bytes"
	"iter"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON is the text of one valid JSON value, as a column of [KindJSON] holds it. Its methods give
// slices of it, and neither allocate nor recurse. They don't validate: on other bytes they give
// nonsense, but never panic or loop.
type JSON []byte

// JSONKind is one of JSON's six kinds of value.
type JSONKind uint8

// The kinds of JSON value.
const (
	JSONNull JSONKind = iota
	JSONBool
	JSONNumber
	JSONString
	JSONArray
	JSONObject
)

// String names the kind as PostgreSQL's jsonb_typeof does.
func (k JSONKind) String() string {
	return [...]string{"null", "boolean", "number", "string", "array", "object"}[k]
}

// Kind returns the kind of the value. No bytes at all count as null.
func (v JSON) Kind() JSONKind {
	at := v.skipGap(0)
	if at == len(v) {
		return JSONNull
	}
	switch v[at] {
	case 'n':
		return JSONNull
	case 't', 'f':
		return JSONBool
	case '"':
		return JSONString
	case '[':
		return JSONArray
	case '{':
		return JSONObject
	}
	return JSONNumber
}

// Trim returns the value without the space around it. The parts that other methods give have none.
func (v JSON) Trim() JSON { return bytes.TrimSpace(v) }

// Elements gives the elements of an array, and nothing for any other value.
func (v JSON) Elements() iter.Seq[JSON] {
	return func(yield func(JSON) bool) {
		element, rest := v.inside('[').Next()
		for element != nil && yield(element) {
			element, rest = rest.Next()
		}
	}
}

// Members gives the keys, as JSON strings, and values of an object as they are written, repeated
// keys included, and nothing for any other value.
func (v JSON) Members() iter.Seq2[JSON, JSON] {
	return func(yield func(key, value JSON) bool) {
		var key, value JSON
		for rest := v.inside('{'); ; {
			key, rest = rest.Next()
			if value, rest = rest.Next(); value == nil || !yield(key, value) {
				return
			}
		}
	}
}

// Member returns the value of an object's last member of that name, or else nil.
func (v JSON) Member(name string) JSON {
	var found JSON
	var buffer [64]byte
	for key, value := range v.Members() {
		if text, _ := key.Unquote(buffer[:0]); string(text) == name {
			found = value
		}
	}
	return found
}

// Next splits off the first whole value of a run of values, passing over space, commas and colons.
// It gives nil at the end, and at a closing bracket.
func (v JSON) Next() (value, rest JSON) {
	start := v.skipGap(0)
	for at, depth := start, 0; at < len(v); at = v.skipGap(at) {
		switch v[at] {
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		if at = v.tokenEnd(at); depth == 0 {
			return v[start:at:at], v[at:]
		} else if depth < 0 {
			break
		}
	}
	return nil, nil
}

// Token splits off the first bracket, key or scalar, passing over space, commas and colons. It gives
// nil at the end. A walk by tokens reads each byte once, whereas descending through Members and
// Elements reads it once for each level above it.
func (v JSON) Token() (token, rest JSON) {
	start := v.skipGap(0)
	if start == len(v) {
		return nil, nil
	}
	end := v.tokenEnd(start)
	return v[start:end:end], v[end:]
}

// Unquote returns the text of a string: a slice of v if it has no escapes, and otherwise written
// over scratch. Half a surrogate pair is no text: it becomes U+FFFD, and exact is false.
func (v JSON) Unquote(scratch []byte) (text []byte, exact bool) {
	if v = v.inside('"'); len(v) > 0 {
		v = v[:max(bytes.LastIndexByte(v, '"'), 0)]
	}
	if bytes.IndexByte(v, '\\') < 0 {
		return v[:len(v):len(v)], true
	}
	return appendUnescaped(scratch[:0], v)
}

// AppendUnquoted is [JSON.Unquote] that appends the text to dst.
func (v JSON) AppendUnquoted(dst []byte) (_ []byte, exact bool) {
	text, exact := v.Unquote(dst[len(dst):])
	return append(dst, text...), exact
}

func appendUnescaped(dst, s []byte) (_ []byte, exact bool) {
	for exact = true; ; {
		at := bytes.IndexByte(s, '\\')
		if at < 0 || at == len(s)-1 {
			return append(dst, s...), exact
		}
		dst, s = append(dst, s[:at]...), s[at:]
		r, size := escapedRune(s)
		if utf16.IsSurrogate(r) {
			low, lowSize := escapedRune(s[size:])
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				exact = false
			} else {
				size += lowSize
			}
		}
		dst, s = utf8.AppendRune(dst, r), s[size:]
	}
}

func escapedRune(s []byte) (r rune, size int) {
	if len(s) < 2 || s[0] != '\\' {
		return 0, 0
	}
	if s[1] == 'u' && len(s) >= 6 {
		code, _ := strconv.ParseUint(string(s[2:6]), 16, 16)
		return rune(code), 6
	}
	if i := bytes.IndexByte([]byte("btnfr"), s[1]); i >= 0 {
		return rune("\b\t\n\f\r"[i]), 2
	}
	return rune(s[1]), 2
}

// inside returns what follows the value's first byte, if that is opener.
func (v JSON) inside(opener byte) JSON {
	if at := v.skipGap(0); at < len(v) && v[at] == opener {
		return v[at+1:]
	}
	return nil
}

func isGap(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

func (v JSON) skipGap(at int) int {
	for at < len(v) && isGap(v[at]) {
		at++
	}
	return at
}

func (v JSON) tokenEnd(at int) int {
	switch v[at] {
	case '[', ']', '{', '}':
		return at + 1
	case '"':
		for at++; at < len(v) && v[at] != '"'; at++ {
			if v[at] == '\\' {
				at++
			}
		}
		return min(at+1, len(v))
	}
	for at < len(v) && !isGap(v[at]) && v[at] != ']' && v[at] != '}' {
		at++
	}
	return at
}
