package spill

import (
	"bufio"
	"container/heap"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
)

// checkEvery is how many pairs pass between looks at the context.
const checkEvery = 4096

// tempFile is written once, from start to end, and then read at any offset.
type tempFile struct {
	file     *os.File
	writer   *bufio.Writer
	size     int64
	unlinked bool
}

// section is a range of a file that holds whole pairs.
type section struct{ start, end int64 }

func newTempFile(dir string) (*tempFile, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, diskError(err)
		}
	}
	file, err := os.CreateTemp(dir, "spill-*")
	if err != nil {
		return nil, diskError(err)
	}
	// Where an open file can be unlinked, not even a killed process leaves it behind.
	unlinked := os.Remove(file.Name()) == nil
	return &tempFile{file: file, writer: bufio.NewWriterSize(file, streamBuffer), unlinked: unlinked}, nil
}

func diskError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sorting on disk: %w", err)
}

func (f *tempFile) write(key, value []byte) error {
	for _, part := range [...][]byte{appendHeader(f.writer.AvailableBuffer(), key, value), key, value} {
		if _, err := f.writer.Write(part); err != nil {
			return diskError(err)
		}
		f.size += int64(len(part))
	}
	return nil
}

// append writes bytes as they are, and says where.
func (f *tempFile) append(data []byte) (section, error) {
	at := section{f.size, f.size + int64(len(data))}
	f.size = at.end
	_, err := f.writer.Write(data)
	return at, diskError(err)
}

// read returns the bytes of a section, which must have been flushed. It reuses room if that is large enough.
func (f *tempFile) read(room []byte, at section) ([]byte, error) {
	size := int(at.end - at.start)
	room = slices.Grow(room[:0], size)[:size]
	_, err := f.file.ReadAt(room, at.start)
	return room, diskError(err)
}

func (f *tempFile) flush() error { return diskError(f.writer.Flush()) }

func (f *tempFile) close() {
	if f == nil {
		return
	}
	_ = f.file.Close() // its contents are no longer wanted
	if !f.unlinked {
		_ = os.Remove(f.file.Name())
	}
}

// cursor reads the pairs of a section. key and value are valid until next is called again.
type cursor struct {
	file       *os.File
	rest       section
	buffer     []byte
	unread     []byte // within buffer
	key, value []byte
}

func (c *cursor) next() (bool, error) {
	for {
		var size int
		if c.key, c.value, size = parsePair(c.unread); size <= len(c.unread) {
			c.unread = c.unread[size:]
			return true, nil
		}
		if c.rest.start == c.rest.end {
			if len(c.unread) > 0 {
				return false, diskError(io.ErrUnexpectedEOF)
			}
			return false, nil
		}
		if size > len(c.buffer) {
			c.buffer = make([]byte, size+maxHeader)
		}
		kept := copy(c.buffer, c.unread)
		more := int(min(int64(len(c.buffer)-kept), c.rest.end-c.rest.start))
		c.unread = c.buffer[:kept+more]
		if _, err := c.file.ReadAt(c.unread[kept:], c.rest.start); err != nil {
			return false, diskError(err)
		}
		c.rest.start += int64(more)
	}
}

type cursorHeap []*cursor

func (h cursorHeap) Len() int      { return len(h) }
func (h cursorHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h cursorHeap) Less(i, j int) bool {
	return comparePairs(h[i].key, h[i].value, h[j].key, h[j].value) < 0
}

func (h *cursorHeap) Push(c any) {
	if c, ok := c.(*cursor); ok {
		*h = append(*h, c)
	}
}

func (h *cursorHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// merge visits the pairs of sorted sections in order.
func merge(ctx context.Context, from *tempFile, runs []section, visit func(key, value []byte) error) error {
	var cursors cursorHeap
	for _, run := range runs {
		c := &cursor{file: from.file, rest: run, buffer: make([]byte, streamBuffer)}
		if ok, err := c.next(); err != nil {
			return err
		} else if ok {
			heap.Push(&cursors, c)
		}
	}
	for n := 0; len(cursors) > 0; n++ {
		if n%checkEvery == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		least := cursors[0]
		if err := visit(least.key, least.value); err != nil {
			return err
		}
		switch ok, err := least.next(); {
		case err != nil:
			return err
		case ok:
			heap.Fix(&cursors, 0)
		default:
			heap.Pop(&cursors)
		}
	}
	return nil
}
