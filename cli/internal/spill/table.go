package spill

import (
	"bytes"
	"context"
	"sort"
	"sync"
)

// blockSize is the least distance between the pairs that an index points at.
const blockSize = 2 << 10

// Table is a sorted list of pairs. Scan and Find are safe for concurrent use, and stop at the first error of visit. The slices
// that they pass to visit must not be changed, and are valid only until it returns.
type Table struct {
	held arena

	// If the pairs are on disk, held is empty and these are set.
	file    *tempFile
	index   *sparseIndex
	cursors sync.Pool
}

// Scan visits every pair, in order.
func (t *Table) Scan(ctx context.Context, visit func(key, value []byte) error) error {
	if t.file != nil {
		return merge(ctx, t.file, []section{{0, t.file.size}}, visit)
	}
	for n, e := range t.held.entries {
		if n%checkEvery == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if err := visit(t.held.pair(e)); err != nil {
			return err
		}
	}
	return nil
}

// Find visits the value of each pair that has the key, in order.
func (t *Table) Find(key []byte, visit func(value []byte) error) error {
	if t.file != nil {
		return t.findOnDisk(key, visit)
	}
	entries := t.held.entries
	first := sort.Search(len(entries), func(i int) bool {
		found, _ := t.held.pair(entries[i])
		return bytes.Compare(found, key) >= 0
	})
	for _, e := range entries[first:] {
		found, value := t.held.pair(e)
		if !bytes.Equal(found, key) {
			break
		}
		if err := visit(value); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) findOnDisk(key []byte, visit func(value []byte) error) error {
	c, ok := t.cursors.Get().(*cursor)
	if !ok {
		c = &cursor{file: t.file.file, buffer: make([]byte, min(t.index.stride+blockSize/4, streamBuffer))}
	}
	defer t.cursors.Put(c)
	c.rest, c.unread = section{t.index.before(key), t.file.size}, nil
	for {
		if ok, err := c.next(); !ok {
			return err
		}
		if order := bytes.Compare(c.key, key); order > 0 {
			return nil
		} else if order == 0 {
			if err := visit(c.value); err != nil {
				return err
			}
		}
	}
}

// Close frees the table's memory and disk. It may be called more than once.
func (t *Table) Close() {
	t.file.close()
	t.held, t.file, t.index = arena{}, nil, nil
}

// sparseIndex knows the key of a pair about every stride bytes. It stays within its limit by
// doubling the stride.
type sparseIndex struct {
	stride, limit int64
	keys          []byte
	marks         []mark
}

type mark struct {
	offset int64
	keyEnd int
}

const markSize = 16

func (x *sparseIndex) key(i int) []byte {
	start := 0
	if i > 0 {
		start = x.marks[i-1].keyEnd
	}
	return x.keys[start:x.marks[i].keyEnd]
}

func (x *sparseIndex) note(key []byte, offset int64) {
	if n := len(x.marks); n > 0 && offset-x.marks[n-1].offset < x.stride {
		return
	}
	x.add(key, offset)
	if len(x.marks) > 2 && int64(len(x.keys)+markSize*len(x.marks)) > x.limit {
		thin := sparseIndex{stride: 2 * x.stride, limit: x.limit}
		for i := 0; i < len(x.marks); i += 2 {
			thin.add(x.key(i), x.marks[i].offset)
		}
		*x = thin
	}
}

func (x *sparseIndex) add(key []byte, offset int64) {
	x.keys = append(x.keys, key...)
	x.marks = append(x.marks, mark{offset, len(x.keys)})
}

// before returns the offset of a pair that comes no later than the first one with the key.
func (x *sparseIndex) before(key []byte) int64 {
	i := sort.Search(len(x.marks), func(i int) bool { return bytes.Compare(x.key(i), key) >= 0 })
	if i == 0 {
		return 0
	}
	return x.marks[i-1].offset
}
