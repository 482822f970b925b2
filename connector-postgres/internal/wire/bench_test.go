package wire_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// BenchmarkNativeRows takes rows from a result's values to COPY data.
func BenchmarkNativeRows(b *testing.B) {
	// A negative size is the most of one that varies.
	b.Run("typical", func(b *testing.B) { passRows(b, []int{8, 16, -8, -32, -200, 2, 4, 8, 8, -12, 1, 4, 8, 8, -32}) })
	b.Run("wide", func(b *testing.B) { passRows(b, slices.Repeat([]int{4, -4, 8}, 100)) })
}

func passRows(b *testing.B, sizes []int) {
	random, native := rand.New(rand.NewPCG(1, 1)), wire.Codec{Type: registry.Type{Kind: registry.KindOpaque}}
	rows := make([][][]byte, 61)
	for r := range rows {
		for _, size := range sizes {
			if size < 0 {
				size = -size/2 + random.IntN(-size/2)
			}
			rows[r] = append(rows[r], make([]byte, size))
		}
		rows[r][random.IntN(len(sizes))] = nil
	}
	var data []byte
	codecs, decoder := slices.Repeat([]wire.Codec{native}, len(sizes)), wire.NewDecoder(native)
	limits := registry.BatchLimits{Rows: 1 << 20, Bytes: 512 << 10}
	batcher := registry.NewBatcher(slices.Repeat([]registry.Type{native.Type}, len(sizes)), limits, func(batch registry.Batch) error {
		data = wire.AppendRows(data[:0], codecs, batch)
		batch.Recycle()
		return nil
	})
	for n := 0; b.Loop(); n++ {
		size := 0
		for i, value := range rows[n%len(rows)] {
			size += len(value)
			_ = decoder.Decode(batcher.Columns[i], value)
		}
		_ = batcher.EndRow(size)
	}
}
