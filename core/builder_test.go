package core

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
)

func randomType(r *rand.Rand, depth int) Type {
	switch n := r.IntN(6); {
	case n == 4 && depth > 0:
		return ArrayOf(randomType(r, depth-1))
	case n == 5 && depth > 0:
		return Type{Kind: KindStruct, Members: []Member{{"a", randomType(r, depth-1)}, {"b", randomType(r, depth-1)}}}
	default:
		return Type{Kind: []Kind{KindBool, KindInt64, KindFloat64, KindText}[n%4]}
	}
}

// addRandom appends a value and returns the JSON that it should read back as.
func addRandom(r *rand.Rand, b *Builder, t Type) string {
	n := r.IntN(100)
	var parts []string
	switch t.Kind {
	case KindArray:
		for range n % 4 {
			parts = append(parts, addRandom(r, b.Elem(), *t.Elem))
		}
	case KindStruct:
		for i, m := range t.Members {
			parts = append(parts, fmt.Sprintf("%q:%s", m.Name, addRandom(r, b.Member(i), m.Type)))
		}
	}
	switch {
	case n < 20: // also drops the parts just added
		b.Null()
		return "null"
	case t.Kind == KindArray:
		b.EndArray()
		return "[" + strings.Join(parts, ",") + "]"
	case t.Kind == KindStruct:
		b.EndStruct()
		return "{" + strings.Join(parts, ",") + "}"
	case t.Kind == KindBool:
		b.Bool(n%2 == 0)
		return strconv.FormatBool(n%2 == 0)
	case t.Kind == KindInt64:
		b.Int(int64(n))
	case t.Kind == KindFloat64:
		b.Float(float64(n))
	default:
		b.Text(strings.Repeat("x", n%5))
		return `"` + strings.Repeat("x", n%5) + `"`
	}
	return strconv.Itoa(n)
}

func asJSON(t Type, column arrow.Array) []string {
	values := make([]string, column.Len())
	for row := range values {
		values[row] = strings.ReplaceAll(string(AppendJSON(nil, t, column, row)), " ", "")
	}
	return values
}

func TestColumnsHoldWhatWasAppended(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		typ := randomType(r, 3)
		b := NewBuilder(typ)
		for range 3 { // a builder is used again for each batch
			var want []string
			for range 1 + r.IntN(30) {
				want = append(want, addRandom(r, b, typ))
			}
			want = want[:1+r.IntN(len(want))]
			b.Truncate(len(want))
			batch := Batch{Rows: len(want), Columns: []arrow.Array{b.Finish()}}
			b.regrow()
			if got := asJSON(typ, batch.Columns[0]); !slices.Equal(got, want) {
				t.Fatalf("%s: got %v, want %v", typ, got, want)
			}

			from := r.IntN(len(want))
			last := int32(len(want) - from - 1)
			taken := batch.Slice(from, len(want)).Take([]int32{last, -1, 0})
			if got, want := asJSON(typ, taken.Columns[0]), []string{want[len(want)-1], "null", want[from]}; !slices.Equal(got, want) {
				t.Fatalf("%s: took %v, want %v", typ, got, want)
			}
		}
	}
}

func TestBatcherCutsByRowsOrBytesAndKeepsFaults(t *testing.T) {
	var batches []string
	number, bad := Type{Kind: KindInt64}, errors.New("bad")
	b := NewBatcher([]Type{number}, BatchLimits{Rows: 3, Bytes: 100}, func(batch Batch) error {
		text := strings.Join(asJSON(number, batch.Columns[0]), ",")
		for _, fault := range batch.Faults {
			text += fmt.Sprintf(" row %d is %v", fault.Row, fault.Err)
		}
		batches = append(batches, text)
		return nil
	})
	for i, bytes := range []int{1, 1, 1, 1, 200, 1} {
		b.Columns[0].Int(int64(i))
		if i == 4 {
			b.Fail(0, bad, nil)
		}
		if err := b.EndRow(bytes); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(b.Flush(), b.Flush()); err != nil {
		t.Fatal(err)
	}
	if want := []string{"0,1,2", "3,null row 1 is bad", "5"}; !slices.Equal(batches, want) {
		t.Errorf("got %q, want %q", batches, want)
	}
}

func TestErrorsKeepTheirKindAndCause(t *testing.T) {
	cause := errors.New("cut")
	err := fmt.Errorf("reading: %w", Classify(Transient, cause))
	if KindOf(err) != Transient || !errors.Is(err, cause) {
		t.Errorf("%v has kind %d", err, KindOf(err))
	}
	if KindOf(cause) != Permanent || KindOf(&RowError{Err: cause}) != BadRecord || Classify(Transient, nil) != nil {
		t.Error("an unsorted error is permanent, a row's is a bad record, and nil is no error")
	}
}

func TestRecycledBatchesDoNotDisturbOthers(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 100 {
		typ := randomType(r, 3)
		var want, got []string
		var held []Batch
		read := func(batch Batch) { got = append(got, asJSON(typ, batch.Columns[0])...) }
		b := NewBatcher([]Type{typ}, BatchLimits{Rows: 7, Bytes: 1000}, func(batch Batch) error {
			if held = append(held, batch); len(held) > 2 { // as when two are on their way to a sink
				read(held[0])
				held[0].Recycle()
				held = held[1:]
			}
			return nil
		})
		for range 70 {
			want = append(want, addRandom(r, b.Columns[0], typ))
			if err := b.EndRow(1); err != nil {
				t.Fatal(err)
			}
		}
		for _, batch := range held {
			read(batch)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%s: got %v, want %v", typ, got, want)
		}
	}
}
