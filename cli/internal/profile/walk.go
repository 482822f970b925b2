package profile

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/expr/calendar"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/core"
)

// deepest is how many levels are described. A MongoDB document has fewer.
const deepest = 200

// walker takes values apart and adds them to nodes, without allocating for each value. One goroutine uses it at a time.
type walker struct {
	*profiler
	// room is how many more nodes the tree at hand may have.
	room int
	// extended means that the JSON at hand is Extended JSON.
	extended bool
	// record is the tag of the record at hand.
	record uint32

	// seen has the scalars since the last flush, and owners the node of each.
	seen   table
	owners []*node
	// texts backs the texts that had to be computed, and so can't point into the batch. It is emptied after each batch.
	texts       []byte
	folded      []byte
	dates       dateReader
	secretNames secretNames
	out         *spoolWriter
}

func (w *walker) newNode(name string) *node {
	w.room--
	return &node{name: name, ids: []uint32{w.lastID.Add(1)}}
}

// walk adds the first value of v to a node, and returns the rest.
func (w *walker) walk(n *node, v core.JSON, depth int) core.JSON {
	if text, rest, ok := simpleString(v); ok {
		w.addString(n, text, 1)
		return rest
	}
	token, rest := v.Token()
	switch {
	case token == nil:
		return nil
	case token[0] == '[':
		return w.array(n, rest, depth)
	case token[0] != '{':
		w.add(n, w.plain(token))
		return rest
	}
	key, after := rest.Token()
	if bytes.HasPrefix(key, []byte(`"$`)) {
		if s, rest, ok := w.tagged(key, after); ok {
			w.add(n, s)
			return rest
		}
		if string(key) == `"$ref"` || string(key) == `"$id"` {
			if object, rest := v.Next(); w.addDBRef(n, object) {
				return rest
			}
		}
	}
	return w.object(n, key, after, depth)
}

// simpleString is a fast path for the commonest case: a colon, and then a string with no escapes.
func simpleString(v core.JSON) (text []byte, rest core.JSON, ok bool) {
	if len(v) < 3 || v[0] != ':' || v[1] != '"' {
		return nil, nil, false
	}
	end := 2 + bytes.IndexByte(v[2:], '"')
	if end < 2 || bytes.IndexByte(v[2:end], '\\') >= 0 {
		return nil, nil, false
	}
	return v[2:end], v[end+1:], true
}

// object adds an object, given its first token after the brace and all that follows.
func (w *walker) object(n *node, key, rest core.JSON, depth int) core.JSON {
	n.stats(kindObject).count++
	guess := &n.first
	for position := int64(0); len(key) > 1; position++ {
		child := *guess
		if child == nil || child.key != string(key) {
			if child = w.child(n, w.name(key), depth); child != n.values && child != nil {
				if *guess = child; child.key != string(key) {
					child.key = string(key)
				}
			}
		}
		if child == nil {
			_, rest = rest.Next()
		} else {
			child.positions += position
			guess, rest = &child.next, w.walk(child, rest, depth+1)
		}
		if next := *guess; next != nil && len(rest) > len(next.key) && rest[0] == ',' && string(rest[1:1+len(next.key)]) == next.key {
			key, rest = rest[1:1+len(next.key)], rest[1+len(next.key):]
		} else {
			key, rest = rest.Token()
		}
	}
	return rest
}

func (w *walker) name(key core.JSON) []byte {
	name := w.unquote(key)
	if w.extended && len(name) > 1 && name[0] == '$' && name[1] == '$' && convert.LikeTag(string(name)) {
		return name[1:]
	}
	return name
}

// child returns the node for a name's value, or nil if there is no room for one.
func (w *walker) child(n *node, name []byte, depth int) *node {
	child := n.byName[string(name)]
	switch {
	case child != nil:
		return child
	case n.values == nil && (w.room <= 0 || depth >= deepest):
		n.cut = true
		return nil
	case n.values == nil:
		if child = w.adopt(n, w.newNode(string(name))); child != n.values {
			return child
		}
	}
	w.addName(n, name, 1)
	return n.values
}

// elementsOf returns the node for an array's elements, or nil if there is no room for one.
func (w *walker) elementsOf(n *node, depth int) *node {
	switch {
	case n.elements != nil:
	case w.room <= 0 || depth >= deepest:
		n.cut = true
	default:
		n.elements = w.newNode("")
	}
	return n.elements
}

// array adds an array, given all that follows its bracket.
func (w *walker) array(n *node, rest core.JSON, depth int) core.JSON {
	for length := int64(0); ; length++ {
		for len(rest) > 0 && (rest[0] <= ' ' || rest[0] == ',') {
			rest = rest[1:]
		}
		if len(rest) == 0 || rest[0] == ']' {
			n.stats(kindArray).add(1, length)
			return rest[min(1, len(rest)):]
		}
		if elements := w.elementsOf(n, depth); elements != nil {
			rest = w.walk(elements, rest, depth+1)
		} else {
			_, rest = rest.Next()
		}
	}
}

// unquote returns a string's text, which holds until the next batch.
func (w *walker) unquote(token core.JSON) []byte {
	if len(token) >= 2 && bytes.IndexByte(token, '\\') < 0 {
		return token[1 : len(token)-1]
	}
	start := len(w.texts)
	w.texts, _ = token.AppendUnquoted(w.texts)
	return w.texts[start:]
}

// plain reads a scalar that JSON has.
func (w *walker) plain(token core.JSON) scalar {
	switch token[0] {
	case '"':
		return scalar{kind: kindString, text: w.unquote(token)}
	case 'n':
		return scalar{kind: kindNull}
	case 't', 'f':
		return scalar{kind: kindBool, text: token}
	}
	if len(token) < 18 && run(token, isDigit) == len(token) {
		var whole int64
		for _, digit := range token {
			whole = 10*whole + int64(digit-'0')
		}
		return integer(kindInt, whole, token)
	}
	if isInteger(token) {
		if whole, err := strconv.ParseInt(string(token), 10, 64); err == nil {
			return integer(kindInt, whole, token)
		}
	}
	if w.extended {
		return number(kindDouble, bytes.TrimSuffix(token, []byte(".0")))
	}
	return number(kindDecimal, token)
}

// tagged reads a scalar of Extended JSON, given its first key and all that follows. It returns what follows its closing brace.
func (w *walker) tagged(key, rest core.JSON) (_ scalar, _ core.JSON, ok bool) {
	tag := key[1 : len(key)-1]
	if !w.extended || len(tag) < 2 || tag[1] == '$' {
		return scalar{}, nil, false
	}
	if text, rest, simple := simpleString(rest); simple && string(tag) == "$oid" && len(rest) > 0 && rest[0] == '}' {
		return scalar{kind: kindObjectID, text: text}, rest[1:], true
	}
	body, rest := rest.Next()
	s := scalar{kind: kindOther, text: body}
	switch string(tag) {
	case "$oid":
		s = scalar{kind: kindObjectID, text: w.unquote(body)}
	case "$date":
		s = w.date(body)
	case "$numberDecimal":
		s = number(kindDecimal, w.unquote(body))
	case "$numberDouble":
		s = number(kindDouble, w.unquote(body))
	case "$numberInt", "$numberLong":
		text := w.unquote(body)
		whole, _ := strconv.ParseInt(string(text), 10, 64)
		s = integer(kindInt, whole, text)
	case "$uuid":
		s = scalar{kind: kindUUID, text: w.unquote(body)}
	case "$binary":
		s = w.binary(body)
	case "$symbol":
		s = scalar{kind: kindString, text: w.unquote(body)}
	case "$regularExpression":
		s.kind = kindRegex
	default:
		if !convert.LikeTag(string(tag)) {
			return scalar{}, nil, false
		}
	}
	for more, after := rest.Next(); more != nil; more, after = rest.Next() { // code has a scope
		rest = after
	}
	_, rest = rest.Token()
	return s, rest, true
}

func (w *walker) date(body core.JSON) scalar {
	if body.Kind() == core.JSONString {
		text := w.unquote(body)
		m, err := calendar.ParseMoment(text)
		near := float64(m.Date*calendar.Day+m.Clock-m.Offset)/1e3 + core.Epoch*1e3
		return scalar{kind: kindTimestamp, text: text, order: order{near: near}, ordered: err == nil}
	}
	millis, err := strconv.ParseInt(string(w.unquote(body.Member("$numberLong"))), 10, 64)
	start := len(w.texts)
	w.texts = time.UnixMilli(millis).UTC().AppendFormat(w.texts, time.RFC3339Nano)
	return scalar{kind: kindTimestamp, text: w.texts[start:], order: order{near: float64(millis)}, ordered: err == nil}
}

// addDBRef adds an object if it is a DBRef.
func (w *walker) addDBRef(n *node, object core.JSON) bool {
	ref, id := object.Member("$ref"), object.Member("$id")
	if ref.Kind() != core.JSONString || id == nil {
		return false
	}
	text := []byte(id)
	if id.Kind() != core.JSONObject && id.Kind() != core.JSONArray {
		text = w.plain(id).text
	} else if key, rest := id[1:].Token(); bytes.HasPrefix(key, []byte(`"$`)) {
		if s, _, ok := w.tagged(key, rest); ok {
			text = s.text
		}
	}
	n.stats(kindDBRef).count++
	v, _ := w.identify(text)
	collection := w.unquote(ref)
	if v.kind, v.entity = kindDBRef, w.numbers[string(collection)]; v.entity == 0 {
		v.variant ^= uint32(xxh3.Hash(collection)) //nolint:gosec // any 32 bits will do
	}
	w.note(n, v, text, 1)
	return true
}

func integer(k kind, whole int64, text []byte) scalar {
	return scalar{kind: k, text: text, order: order{float64(whole), whole}, ordered: true}
}

func number(k kind, text []byte) scalar {
	near, _ := strconv.ParseFloat(string(text), 64) // what is too large gives an infinity
	return scalar{kind: k, text: text, order: order{near: near}, ordered: !math.IsNaN(near)}
}
