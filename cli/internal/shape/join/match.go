package join

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// ErrNoRoom means that the matches take more bytes than they were given.
var ErrNoRoom = expr.ErrNoRoom

// Matches is the joined rows for a batch of keys.
type Matches struct {
	// Batch has the matches of each key in turn. In a `one` join it has exactly one row for each
	// key, of nulls if nothing matches.
	core.Batch
	// The matches of row i of the values are the rows of Batch from Offsets[i] up to Offsets[i+1].
	Offsets []int32
	// Failures are the keys that reject their records.
	Failures []expr.Failure
	// Size is about how many bytes the rows take.
	Size int64

	// keys has each key that was looked for, and keyOffsets is like Offsets for those. If the values are arrays, there is a key
	// for each element, and owners has the row of each. Otherwise owners is nil.
	keys       []string
	keyOffsets []int32
	owners     []int32
}

// EachKey visits each key that was looked for, with its row and how many rows it matched. Two keys with equal bytes match the
// same rows.
func (m *Matches) EachKey(visit func(row int, key string, matches int)) {
	for i, key := range m.keys {
		row := i
		if m.owners != nil {
			row = int(m.owners[i])
		}
		if key != "" {
			visit(row, key, int(m.keyOffsets[i+1]-m.keyOffsets[i]))
		}
	}
}

// search is the state of one Match.
type search struct {
	spec    *Spec
	columns []keyColumn
	groups  []group // the distinct keys
	byKey   map[string]int
	found   []match
	data    []byte
	room    int64
}

type group struct {
	key         string
	row         int32 // the first that has the key
	uses        int64 // how many have it
	first, size int   // its range in found
}

type match struct{ group, start, end int }

// Match joins the rows that skip, which may be nil, does not mark. values has a column for each
// of the spec's keys. If the matches take more than room bytes, the error is [ErrNoRoom].
func (j *Joiner) Match(ctx context.Context, values []arrow.Array, skip []bool, room int64) (*Matches, error) {
	each := slices.IndexFunc(j.spec.Keys, func(key Key) bool { return key.Each })
	if each < 0 {
		return j.matchKeys(ctx, values, skip, room)
	}
	list := values[each].(*array.List)
	owners, elements, firsts := []int32{}, []int32{}, make([]int, list.Len()+1)
	var repeated int64
	for row := range list.Len() {
		for i, end := list.ValueOffsets(row); i < end && list.IsValid(row) && (skip == nil || !skip[row]); i++ {
			owners, elements = append(owners, int32(row)), append(elements, int32(i))
			for _, other := range values {
				if other != values[each] {
					repeated += value.Extent(other, row, row+1)
				}
			}
		}
		firsts[row+1] = len(owners)
	}
	if repeated > room {
		return nil, ErrNoRoom
	}
	keys := make([]arrow.Array, len(values))
	for i, column := range values {
		if i == each {
			keys[i] = core.Take(list.ListValues(), elements)
		} else {
			keys[i] = core.Take(column, owners)
		}
	}
	m, err := j.matchKeys(ctx, keys, nil, room)
	if err != nil {
		return nil, err
	}
	m.owners, m.Offsets = owners, make([]int32, len(firsts))
	for row, first := range firsts {
		m.Offsets[row] = m.keyOffsets[first]
	}
	for i, failure := range m.Failures {
		m.Failures[i].Row = int(owners[failure.Row])
	}
	return m, nil
}

// matchKeys is Match for values that are one key in each row.
func (j *Joiner) matchKeys(ctx context.Context, values []arrow.Array, skip []bool, room int64) (*Matches, error) {
	s := &search{spec: &j.spec, byKey: make(map[string]int, values[0].Len()), room: room}
	for i, key := range j.spec.Keys {
		s.columns = append(s.columns, key.value.convert(values[i]))
	}
	m := &Matches{}
	groupOf := s.group(m, skip)
	if err := j.find(ctx, s); s.room < 0 {
		return nil, ErrNoRoom // however the source passed it on
	} else if err != nil {
		return nil, err
	}
	m.Size = room - s.room
	s.sort()
	s.gather(m, groupOf)
	return m, nil
}

// group collects the distinct keys in s.groups. It returns the index of each row's group, or -1 for a row that is skipped or
// can match nothing.
func (s *search) group(m *Matches, skip []bool) []int {
	rows := s.columns[0].original.Len()
	ends := make([]int, rows+1)
	var buffer []byte
	for row := range rows {
		if skip == nil || !skip[row] {
			if buffer = appendKey(buffer, s.columns, row); len(buffer) == ends[row] {
				s.checkGuess(m, row)
			}
		}
		ends[row+1] = len(buffer)
	}
	all, groupOf := string(buffer), make([]int, rows)
	m.keys = make([]string, rows)
	for row := range rows {
		key := all[ends[row]:ends[row+1]]
		if m.keys[row], groupOf[row] = key, -1; key == "" {
			continue
		}
		g, known := s.byKey[key]
		if !known {
			g, s.groups = len(s.groups), append(s.groups, group{key: key, row: int32(row)})
			s.byKey[key] = g
		}
		s.groups[g].uses++
		groupOf[row] = g
	}
	return groupOf
}

// checkGuess fails a row whose value does not fit the field's type, if that type comes from a sample. See [Key.Guessed].
func (s *search) checkGuess(m *Matches, row int) {
	if slices.ContainsFunc(s.columns, func(k keyColumn) bool { return k.isNull(row) }) {
		return
	}
	for i, key := range s.spec.Keys {
		if _, fits := s.columns[i].append(nil, row); !fits && key.Guessed && key.Direct {
			err := fmt.Errorf("%s does not fit `%s`, the type that a sample gave the field; scan the whole entity to compare them", s.describe(row), key.field.from)
			m.Failures = append(m.Failures, expr.Failure{Row: row, Err: err})
			return
		}
	}
}

func (s *search) describe(row int) string {
	parts := make([]string, len(s.columns))
	for i, column := range s.columns {
		parts[i] = fmt.Sprintf("`%s` = %s", s.spec.Keys[i].Field, value.Excerpt(core.AppendJSON(nil, column.from, column.original, row)))
	}
	return strings.Join(parts, " and ")
}

// keys returns a range of the distinct keys, in the types of their fields.
func (s *search) keys(first, end int) core.Batch {
	rows := make([]int32, end-first)
	for i := range rows {
		rows[i] = s.groups[first+i].row
	}
	all := core.Batch{}
	for _, column := range s.columns {
		all.Columns = append(all.Columns, column.converted[0])
	}
	return all.Take(rows)
}

// hasEnough reports whether more matches of a key would change nothing. That is so once a `one` join has found two, which
// already rejects the record.
func (s *search) hasEnough(g int) bool { return !s.spec.Many && s.groups[g].size > 1 }

func (s *search) add(g int, row []byte) error {
	// Each value takes up to eight bytes more in a column than it does here.
	if s.room -= s.groups[g].uses * int64(len(row)+8*len(s.spec.Types)); s.room < 0 {
		return ErrNoRoom
	}
	s.groups[g].size++
	s.found = append(s.found, match{g, len(s.data), len(s.data) + len(row)})
	s.data = append(s.data, row...)
	return nil
}

func (s *search) sort() {
	slices.SortFunc(s.found, func(a, b match) int {
		if a.group != b.group {
			return cmp.Compare(a.group, b.group)
		}
		return bytes.Compare(s.data[a.start:a.end], s.data[b.start:b.end])
	})
	for g := 1; g < len(s.groups); g++ {
		s.groups[g].first = s.groups[g-1].first + s.groups[g-1].size
	}
}

func (s *search) gather(m *Matches, groupOf []int) {
	rows := newDecoder(s.spec.Types, max(len(groupOf), len(s.found)))
	m.Offsets = make([]int32, len(groupOf)+1)
	for row, g := range groupOf {
		var found []match
		if g >= 0 {
			found = s.found[s.groups[g].first:][:s.groups[g].size]
		}
		if !s.spec.Many && len(found) > 1 {
			m.Failures = append(m.Failures, expr.Failure{Row: row, Err: fmt.Errorf("more than one row has %s", s.describe(row))})
			found = nil
		}
		if !s.spec.Many && len(found) == 0 {
			rows.addNulls()
		}
		for _, f := range found {
			rows.add(s.data[f.start:f.end])
		}
		m.Offsets[row+1] = int32(rows.batch.Rows)
	}
	m.Batch, m.keyOffsets = rows.finish(), m.Offsets
}
