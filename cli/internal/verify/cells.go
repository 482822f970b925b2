package verify

import (
	"encoding/binary"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/core"
)

// mostFields limits how many field names of whole documents are tracked, since names may be data, such as ids used as keys.
const mostFields = 2000

// cells hashes each value of a row by itself, to say in which columns two rows differ. The row's own hash says whether they do.
// A cell is the number of its column and a short hash. A whole document has a cell for each field.
type cells struct {
	columns  []core.Column
	renderer core.NativeRenderer

	mu      sync.Mutex
	names   []string
	numbers map[string]int // of the documents' fields
}

func newCells(sink core.Sink, columns []core.Column) *cells {
	c := &cells{columns: columns, numbers: map[string]int{}}
	c.renderer, _ = sink.(core.NativeRenderer)
	for _, column := range columns {
		c.names = append(c.names, column.Name)
	}
	return c
}

func (c *cells) name(number int) string { return c.names[number] }

// of returns a function that appends the cells of one of a batch's rows.
func (c *cells) of(batch core.Batch) func(dst []byte, row int) []byte {
	hashes := make([][]uint64, len(c.columns))
	for i, column := range c.columns {
		if column.Name != "" {
			hashes[i] = digest.Rows(c.columns[i:i+1], core.Batch{Rows: batch.Rows, Columns: batch.Columns[i : i+1]})
		}
	}
	for _, fault := range batch.Faults {
		if fault.Column >= 0 && hashes[fault.Column] != nil {
			hashes[fault.Column][fault.Row]++
		}
	}
	var document core.JSON
	return func(dst []byte, row int) []byte {
		for i, column := range c.columns {
			if hashes[i] != nil {
				dst = appendCell(dst, i, hashes[i][row])
			} else if whole, ok := batch.Columns[i].(*array.Binary); ok && c.renderer != nil && whole.IsValid(row) {
				document = c.renderer.AppendNativeJSON(document[:0], column.Native, whole.Value(row))
				dst = c.appendFields(dst, document)
			}
		}
		return dst
	}
}

func (c *cells) appendFields(dst []byte, document core.JSON) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, value := range document.Members() {
		number, known := c.numbers[string(name)]
		if !known && len(c.numbers) == mostFields {
			continue
		}
		if !known {
			text, _ := name.AppendUnquoted(nil)
			number, c.numbers[string(name)], c.names = len(c.names), len(c.names), append(c.names, string(text))
		}
		dst = appendCell(dst, number, xxh3.Hash(value))
	}
	return dst
}

func appendCell(dst []byte, number int, hash uint64) []byte {
	return binary.BigEndian.AppendUint32(binary.AppendUvarint(dst, uint64(number)), uint32(hash))
}

// differingCells gives the numbers of the columns in which two rows differ, if they do.
func differingCells(rows [2][]byte, differ bool) map[int]uint32 {
	if !differ {
		return nil
	}
	unpaired := map[int]uint32{}
	for _, cells := range rows {
		for len(cells) > 0 {
			number, rest := rowcode.CutCount(cells)
			hash := binary.BigEndian.Uint32(rest)
			if other, seen := unpaired[number]; seen && other == hash {
				delete(unpaired, number)
			} else {
				unpaired[number] = hash
			}
			cells = rest[4:]
		}
	}
	return unpaired
}
