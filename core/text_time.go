package core

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
	"time"
)

const microsPerDay = 86_400_000_000

// appendMoment appends a date or a timestamp. Only a timestamptz gets the zone.
func appendMoment(dst []byte, kind Kind, v int64, separator byte, zone string) []byte {
	switch v {
	case Infinity:
		return append(dst, "infinity"...)
	case NegativeInfinity:
		return append(dst, "-infinity"...)
	}
	days, clock := v, int64(0)
	if kind != KindDate {
		if days, clock = v/microsPerDay, v%microsPerDay; clock < 0 {
			days, clock = days-1, clock+microsPerDay
		}
	}
	year, month, day := time.Unix(Epoch+days*86_400, 0).UTC().Date()
	dst = appendDigits(dst, uint64(max(year, 1-year)), 4) // the year before 1 is 1 BC
	dst = appendDigits(append(dst, '-'), uint64(month), 2)
	dst = appendDigits(append(dst, '-'), uint64(day), 2)
	if kind != KindDate {
		dst = appendClock(append(dst, separator), uint64(clock))
	}
	if kind == KindTimestampTZ {
		dst = append(dst, zone...)
	}
	if year < 1 {
		dst = append(dst, " BC"...)
	}
	return dst
}

func appendClock(dst []byte, micros uint64) []byte {
	seconds := micros / 1e6
	dst = appendDigits(dst, seconds/3600, 2)
	dst = appendDigits(append(dst, ':'), seconds/60%60, 2)
	dst = appendDigits(append(dst, ':'), seconds%60, 2)
	if fraction := micros % 1e6; fraction != 0 {
		dst = bytes.TrimRight(appendDigits(append(dst, '.'), fraction, 6), "0")
	}
	return dst
}

func appendDigits(dst []byte, v uint64, width int) []byte {
	for limit := uint64(10); width > 1; width, limit = width-1, limit*10 {
		if v < limit {
			dst = append(dst, '0')
		}
	}
	return strconv.AppendUint(dst, v, 10)
}

func appendInterval(dst, v []byte) []byte {
	micros := int64(binary.BigEndian.Uint64(v))
	days, months := int32(binary.BigEndian.Uint32(v[8:])), int32(binary.BigEndian.Uint32(v[12:]))
	if micros == Infinity && days == math.MaxInt32 && months == math.MaxInt32 ||
		micros == NegativeInfinity && days == math.MinInt32 && months == math.MinInt32 {
		return AppendIntText(dst, KindTimestamp, micros) // PostgreSQL 17 has infinite intervals
	}
	start, afterNegative := len(dst), false
	for _, part := range []struct {
		count int32
		unit  string
	}{{months / 12, " year"}, {months % 12, " mon"}, {days, " day"}} {
		if part.count == 0 {
			continue
		}
		if afterNegative && part.count > 0 {
			dst = append(dst, '+')
		}
		dst = append(strconv.AppendInt(dst, int64(part.count), 10), part.unit...)
		if part.count != 1 {
			dst = append(dst, 's')
		}
		dst, afterNegative = append(dst, ' '), part.count < 0
	}
	switch {
	case micros == 0 && len(dst) > start:
		return dst[:len(dst)-1]
	case micros < 0:
		return appendClock(append(dst, '-'), -uint64(micros))
	case afterNegative:
		dst = append(dst, '+')
	}
	return appendClock(dst, uint64(micros))
}
