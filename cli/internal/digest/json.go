package digest

import (
	"bytes"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/core"
)

// jsonHasher hashes JSON by value, in one pass: the order of keys, spaces, escapes and the
// spelling of numbers don't count.
type jsonHasher struct {
	seed    uint64
	open    []container
	scratch []byte
}

type container struct {
	hash     uint64
	key      uint64
	isObject bool
	hasKey   bool
}

func (h *jsonHasher) hash(text core.JSON) uint64 {
	h.open = h.open[:0]
	for {
		var token core.JSON
		if token, text = text.Token(); len(token) == 0 {
			return 0
		}
		var value uint64
		switch token[0] {
		case '{':
			h.open = append(h.open, container{hash: objectWord, isObject: true})
			continue
		case '[':
			h.open = append(h.open, container{hash: arrayWord})
			continue
		case '}', ']':
			if last := len(h.open) - 1; last >= 0 {
				value, h.open = mix(h.open[last].hash), h.open[:last]
			}
		default:
			value = h.scalar(token)
		}
		if len(h.open) == 0 {
			return value
		}
		h.open[len(h.open)-1].add(value)
	}
}

func (c *container) add(value uint64) {
	switch {
	case !c.isObject:
		c.hash = chain(c.hash, value)
	case c.hasKey:
		c.hash, c.hasKey = c.hash+chain(mix(c.key), value), false
	default:
		c.key, c.hasKey = value, true
	}
}

func (h *jsonHasher) scalar(token core.JSON) uint64 {
	switch token[0] {
	case '"':
		if len(token) > 1 && bytes.IndexByte(token, '\\') < 0 {
			return h.bytes(token[1:len(token)-1]) ^ stringWord
		}
		h.scratch, _ = token.AppendUnquoted(h.scratch[:0])
		return h.bytes(h.scratch) ^ stringWord
	case 't', 'f', 'n':
		return h.bytes(token)
	default:
		return h.number(token)
	}
}

// number hashes a number as its significant digits and the power of ten that goes with them.
func (h *jsonHasher) number(token []byte) uint64 {
	digits, exponent, inFraction, sign := h.scratch[:0], int64(0), false, uint64(0)
scan:
	for i, c := range token {
		switch c {
		case '-':
			sign = 1
		case '.':
			inFraction = true
		case 'e', 'E':
			written, _ := strconv.ParseInt(string(token[i+1:]), 10, 48) // saturates
			exponent += written
			break scan
		default:
			if inFraction {
				exponent--
			}
			if c != '0' || len(digits) > 0 {
				digits = append(digits, c)
			}
		}
	}
	h.scratch = digits
	if len(digits) == 0 {
		return numberWord
	}
	for digits[len(digits)-1] == '0' {
		digits, exponent = digits[:len(digits)-1], exponent+1
	}
	return chain(h.bytes(digits)^numberWord, uint64(exponent)<<1|sign)
}

func (h *jsonHasher) bytes(b []byte) uint64 {
	if h.seed == 0 {
		return xxh3.Hash(b)
	}
	return xxh3.HashSeed(b, h.seed)
}
