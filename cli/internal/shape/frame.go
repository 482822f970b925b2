package shape

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/core"
)

// frame is the rows of a level in one pass.
type frame struct {
	count int
	// For each row, records has the index of its record, and up the index of its row in the parent level. Both are sorted.
	records, up []int32
	// elements is set at an array's level.
	elements arrow.Array
	// matched is set at a level that repeats a join's rows below a deeper level. It has each row's index among the join's
	// matches.
	matched []int32
	// tree is set at a level with `recurse`.
	tree *tree
}

func (p *pass) frame(l *level) (*frame, error) {
	if f := p.frames[l]; f != nil {
		return f, nil
	}
	if l.parent == nil {
		f := &frame{count: p.source.Rows, records: make([]int32, p.source.Rows)}
		for record := range f.records {
			f.records[record] = int32(record)
		}
		p.frames[l] = f
		return f, nil
	}
	parent, err := p.frame(l.parent)
	if err != nil {
		return nil, err
	}
	f := &frame{}
	if l.join != nil {
		err = p.spreadMatches(f, l)
	} else if err = p.spreadElements(f, l); err == nil && l.recurse != nil {
		err = p.descend(f, l)
	}
	if err != nil {
		return nil, err
	}
	f.count, f.records = len(f.up), compose(parent.records, f.up)
	p.frames[l] = f
	return f, nil
}

// spread fills the frame with a row for each element of each parent row's list. bounds gives the range of a list's elements. It
// returns the index of each new row's element.
func (f *frame) spread(owners int, bounds func(owner int) (start, end int64)) (elements []int32) {
	size := countElements(owners, bounds)
	f.up, elements = make([]int32, 0, size), make([]int32, 0, size)
	for owner := range owners {
		for element, end := bounds(owner); element < end; element++ {
			f.up, elements = append(f.up, int32(owner)), append(elements, int32(element))
		}
	}
	return elements
}

func countElements(owners int, bounds func(owner int) (start, end int64)) (count int64) {
	for owner := range owners {
		start, end := bounds(owner)
		count += end - start
	}
	return count
}

func (p *pass) spreadElements(f *frame, l *level) error {
	column, err := p.column(l.array)
	if err != nil {
		return err
	}
	list, _ := column.(*array.List)
	elements := f.spread(list.Len(), func(owner int) (start, end int64) {
		if list.IsNull(owner) {
			return 0, 0
		}
		return list.ValueOffsets(owner)
	})
	if n := len(elements); n > 0 && int(elements[n-1]-elements[0]) == n-1 {
		f.elements = array.NewSlice(list.ListValues(), int64(elements[0]), int64(elements[n-1])+1)
	} else {
		f.elements = core.Take(list.ListValues(), elements)
	}
	return nil
}

func (p *pass) spreadMatches(f *frame, l *level) error {
	offsets, homes := p.matches[l.join].Offsets, p.homeRows(l.parent, l.join.home)
	bounds := func(owner int) (start, end int64) {
		if homes != nil {
			owner = int(homes[owner])
		}
		return int64(offsets[owner]), int64(offsets[owner+1])
	}
	owners := p.frames[l.parent].count
	if l == l.join.level {
		f.spread(owners, bounds)
		return nil
	}
	if err := p.spend(12 * countElements(owners, bounds)); err != nil {
		return err
	}
	f.matched = f.spread(owners, bounds)
	return nil
}

// homeRows maps each row of l to the row of home that it belongs to, where home is l, a level above it, or the level that it
// repeats. It returns nil if l is home.
func (p *pass) homeRows(l, home *level) []int32 {
	f := p.frames[l]
	if l.rel == home.rel {
		return f.matched
	}
	if outer := p.homeRows(l.parent, home); outer != nil {
		return compose(outer, f.up)
	}
	return f.up
}
