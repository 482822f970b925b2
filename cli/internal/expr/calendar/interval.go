package calendar

import (
	"cmp"
	"encoding/binary"
	"math"
)

// Interval is months, days and microseconds, none of which carries into another.
// Months and Days fit 32 bits. In the two infinite intervals, all three are at their limits.
type Interval struct{ Months, Days, Micros int64 }

func endless(positive bool) Interval {
	if positive {
		return Interval{math.MaxInt32, math.MaxInt32, math.MaxInt64}
	}
	return Interval{math.MinInt32, math.MinInt32, math.MinInt64}
}

// ReadInterval decodes an interval as a column holds it.
func ReadInterval(b []byte) Interval {
	return Interval{
		Micros: int64(binary.BigEndian.Uint64(b)),
		Days:   int64(int32(binary.BigEndian.Uint32(b[8:]))),
		Months: int64(int32(binary.BigEndian.Uint32(b[12:]))),
	}
}

// Append encodes the interval as a column holds it.
func (i Interval) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(i.Micros))
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, uint32(i.Days)), uint32(i.Months))
}

// IsInfinite reports whether the interval is one of the infinities.
func (i Interval) IsInfinite() bool { return i == endless(i.Micros > 0) }

// checked returns a finite result, unless it is out of range.
func (i Interval) checked(microsFit bool) (Interval, error) {
	if !microsFit || i.Months != int64(int32(i.Months)) || i.Days != int64(int32(i.Days)) || i.IsInfinite() {
		return Interval{}, ErrIntervalRange
	}
	return i, nil
}

// Compare orders intervals as if a month had 30 days, and a day 24 hours.
func (i Interval) Compare(j Interval) int {
	daysI, restI := floorDiv(i.Micros, Day)
	daysJ, restJ := floorDiv(j.Micros, Day)
	return cmp.Or(cmp.Compare(i.Months*30+i.Days+daysI, j.Months*30+j.Days+daysJ), cmp.Compare(restI, restJ))
}

// Negate returns -i.
func (i Interval) Negate() (Interval, error) { return Interval{}.Minus(i) }

// Plus returns i + j.
func (i Interval) Plus(j Interval) (Interval, error) {
	if i.IsInfinite() || j.IsInfinite() {
		return limit(i.standIn() + j.standIn())
	}
	micros := i.Micros + j.Micros
	return Interval{i.Months + j.Months, i.Days + j.Days, micros}.checked((micros < i.Micros) == (j.Micros < 0))
}

// Minus returns i - j.
func (i Interval) Minus(j Interval) (Interval, error) {
	if i.IsInfinite() || j.IsInfinite() {
		return limit(i.standIn() - j.standIn())
	}
	micros := i.Micros - j.Micros
	return Interval{i.Months - j.Months, i.Days - j.Days, micros}.checked((micros > i.Micros) == (j.Micros < 0))
}

// Times returns i * factor.
func (i Interval) Times(factor float64) (Interval, error) {
	if i.IsInfinite() || math.IsInf(factor, 0) {
		return limit(i.standIn() * factor)
	}
	return i.scale(func(part int64) float64 { return float64(float64(part) * factor) })
}

// Over returns i / divisor, which is not zero.
func (i Interval) Over(divisor float64) (Interval, error) {
	if i.IsInfinite() {
		return limit(i.standIn() / divisor)
	}
	return i.scale(func(part int64) float64 { return float64(part) / divisor })
}

// scale scales each part, and passes the fractions of months and days down. It rounds where
// PostgreSQL does; the conversions to float64 keep the compiler from fusing two roundings into one.
func (i Interval) scale(scaled func(int64) float64) (Interval, error) {
	toMicros := func(f float64) float64 { return math.RoundToEven(f*Second) / Second }
	months, monthFraction := math.Modf(scaled(i.Months))
	days, dayFraction := math.Modf(scaled(i.Days))
	if !(math.Abs(months) <= 1<<31 && math.Abs(days) <= 1<<31) {
		return Interval{}, ErrIntervalRange
	}
	monthDays := toMicros(monthFraction * 30)
	seconds := toMicros((dayFraction + monthDays - math.Trunc(monthDays)) * 86_400)
	wholeDays := math.Trunc(seconds / 86_400)
	micros := math.RoundToEven(scaled(i.Micros) + float64((seconds-wholeDays*86_400)*Second))
	return Interval{int64(months), int64(days + wholeDays + math.Trunc(monthDays)), int64(micros)}.
		checked(micros >= -(1<<63) && micros < 1<<63)
}

// standIn returns the interval's sign as a float, or an infinity. Where an operand is infinite, float arithmetic on these gives
// the right infinity, or NaN for an error.
func (i Interval) standIn() float64 {
	if sign := i.Compare(Interval{}); !i.IsInfinite() {
		return float64(sign)
	}
	return math.Inf(int(i.Months))
}

func limit(f float64) (Interval, error) {
	if math.IsNaN(f) {
		return Interval{}, ErrIntervalRange
	}
	return endless(f > 0), nil
}
