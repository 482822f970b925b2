package tally

import (
	"bytes"
	"context"
	"math"
	"math/big"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/core"
)

// sum adds integers or numerics exactly. The total is units / 10^scale, where scale is the most decimals that any value has
// had.
type sum struct {
	mu    sync.Mutex
	units big.Int
	scale int
	// special is the sum of the values that are not finite, which add up as floats do.
	special float64

	term   big.Int
	digits []byte
}

func (s *sum) Add(column arrow.Array) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for row := range column.Len() {
		if column.IsNull(row) {
			continue
		}
		switch column := column.(type) {
		case *array.Int64:
			s.units.Add(&s.units, s.term.SetInt64(column.Value(row)))
		case *array.Binary:
			s.addNumeric(column.Value(row))
		}
	}
	return nil
}

func (s *sum) addNumeric(v []byte) {
	if v[len(v)-1] > '9' {
		special, _ := strconv.ParseFloat(string(v), 64) // NaN, Infinity or -Infinity
		s.special += special
		return
	}
	whole, fraction, _ := bytes.Cut(v, []byte("."))
	if finer := len(fraction) - s.scale; finer > 0 {
		s.units.Mul(&s.units, s.term.Exp(big.NewInt(10), big.NewInt(int64(finer)), nil))
		s.scale = len(fraction)
	}
	s.digits = append(append(s.digits[:0], whole...), fraction...)
	for range s.scale - len(fraction) {
		s.digits = append(s.digits, '0')
	}
	if len(s.digits) <= 18 {
		small, _ := strconv.ParseInt(string(s.digits), 10, 64)
		s.term.SetInt64(small)
	} else {
		s.term.SetString(string(s.digits), 10)
	}
	s.units.Add(&s.units, &s.term)
}

func (s *sum) Result(context.Context) (arrow.Array, error) {
	b := core.NewBuilder(numeric)
	b.Text(s.text())
	return b.Finish(), nil
}

func (s *sum) text() string {
	switch {
	case math.IsNaN(s.special):
		return "NaN"
	case s.special > 0:
		return "Infinity"
	case s.special < 0:
		return "-Infinity"
	}
	digits := s.term.Abs(&s.units).String()
	if s.scale > 0 {
		digits = strings.Repeat("0", max(s.scale+1-len(digits), 0)) + digits
		digits = digits[:len(digits)-s.scale] + "." + digits[len(digits)-s.scale:]
	}
	if s.units.Sign() < 0 {
		return "-" + digits
	}
	return digits
}
