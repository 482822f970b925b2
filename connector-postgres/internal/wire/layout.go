package wire

import "github.com/ferry-migrate/ferry/registry"

// layout is the shape of a binary value. The loops over values switch on it, since that is cheaper than comparing a
// kind's name.
type layout uint8

const (
	layoutRaw layout = iota
	layoutRawArray
	layoutText
	layoutPadded
	layoutJSONB
	layoutUUID
	layoutInterval
	layoutNumeric
	layoutBool
	layoutInt16
	layoutInt32
	layoutInt64
	layoutDate
	layoutFloat32
	layoutFloat64
	layoutArray
)

const (
	jsonbVersion = 1
	uuidSize     = 16
	intervalSize = 16
	arrayHeader  = 12 // dimensions, whether any element is null, and the elements' type
)

// The fields that an interval can be limited to, as bits of its modifier.
const (
	monthField  = 1 << 1
	dayField    = 1 << 3
	hourField   = 1 << 10
	minuteField = 1 << 11
	secondField = 1 << 12
)

func layoutOf(t registry.Type) layout {
	switch t.Kind {
	case registry.KindText:
		if t.Padded {
			return layoutPadded
		}
		return layoutText
	case registry.KindJSON:
		if t.Verbatim {
			return layoutText
		}
		return layoutJSONB
	case registry.KindUUID:
		return layoutUUID
	case registry.KindInterval:
		return layoutInterval
	case registry.KindNumeric:
		return layoutNumeric
	case registry.KindBool:
		return layoutBool
	case registry.KindInt16:
		return layoutInt16
	case registry.KindInt32:
		return layoutInt32
	case registry.KindInt64, registry.KindTime, registry.KindTimestamp, registry.KindTimestampTZ:
		return layoutInt64
	case registry.KindDate:
		return layoutDate
	case registry.KindFloat32:
		return layoutFloat32
	case registry.KindFloat64:
		return layoutFloat64
	case registry.KindArray:
		return layoutArray
	default:
		return layoutRaw
	}
}

// size is the length of every value, or 0 if it varies.
func (l layout) size() int {
	switch l {
	case layoutBool:
		return 1
	case layoutInt16:
		return 2
	case layoutInt32, layoutDate, layoutFloat32:
		return 4
	case layoutInt64, layoutFloat64:
		return 8
	case layoutUUID:
		return uuidSize
	case layoutInterval:
		return intervalSize
	default:
		return 0
	}
}

// Width is the size of each typed value, or 0 if it varies.
func (c Codec) Width() int { return layoutOf(c.Type).size() }
