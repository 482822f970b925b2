// Package spill sorts more data than fits in memory. It deals in pairs of a key and a value, which are both bytes.
//
//   - To sort, add pairs to a [Sorter]. Its Sort gives a [Table], which can be scanned in order or searched by key. If one
//     scan is enough, [Sorter.Drain] is cheaper.
//   - To find the differences between two sides that are mostly alike, add both to a [Sieve], which sorts only the pairs
//     that may differ.
//
// Nothing touches the disk while it all fits in memory.
package spill

import (
	"context"
	"errors"
	"math"
	"sync"
)

const (
	// leastMemory is the smallest budget. With less, nearly every pair would be written as a sorted run of its own.
	leastMemory = 16 << 10
	// streamBuffer is the size of a sequential read or write.
	streamBuffer = 64 << 10
)

var errFinished = errors.New("the sorter is already sorted or closed")

// Sorter collects pairs. Its methods are safe for concurrent use.
type Sorter struct {
	dir    string
	memory int64

	mu      sync.Mutex
	held    arena
	file    *tempFile // holds the runs; nil until the first
	runs    []section
	largest int // the size of the largest pair
	err     error
}

// NewSorter returns a sorter that keeps about so many bytes in memory and the rest in dir,
// which it creates when it first needs it. An empty dir means the system's temporary directory.
func NewSorter(dir string, memory int64) *Sorter {
	memory = max(memory, leastMemory)
	return &Sorter{dir: dir, memory: memory, held: arena{chunkSize: int(min(memory/16, 1<<20))}}
}

// OnePassMemory is about the least memory with which a [Sorter] merges so many bytes of pairs in one pass.
func OnePassMemory(pairBytes int64) int64 {
	return int64(math.Sqrt(2 * streamBuffer * float64(max(pairBytes, 0))))
}

// Add copies a pair. Keys may repeat.
func (s *Sorter) Add(key, value []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && s.held.size() >= s.memory {
		s.err = s.writeRun()
	}
	if s.err != nil {
		return s.err
	}
	s.largest = max(s.largest, len(key)+len(value))
	s.held.add(key, value)
	return nil
}

func (s *Sorter) writeRun() (err error) {
	if s.file == nil {
		if s.file, err = newTempFile(s.dir); err != nil {
			return err
		}
	}
	s.held.sort()
	start := s.file.size
	for _, e := range s.held.entries {
		if err := s.file.write(s.held.pair(e)); err != nil {
			return err
		}
	}
	s.runs = append(s.runs, section{start, s.file.size})
	s.held.reset()
	return s.file.flush()
}

// Sort hands the pairs over to a table, ordered bytewise by key and then by value.
// The table outlives the sorter, which takes no more pairs.
func (s *Sorter) Sort(ctx context.Context) (*Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.release()
	if s.err != nil {
		return nil, s.err
	}
	if s.file == nil {
		s.held.sort()
		return &Table{held: s.held}, nil
	}
	if err := s.writeRun(); err != nil {
		return nil, err
	}
	s.held = arena{}
	for {
		index := &sparseIndex{stride: blockSize, limit: s.memory / 2}
		if err := s.mergePass(ctx, index); err != nil {
			return nil, err
		}
		if len(s.runs) == 1 {
			table := &Table{file: s.file, index: index}
			s.file = nil
			return table, nil
		}
	}
}

// Drain visits the pairs in order, and then drops them. It is cheaper than Sort and Scan, since the last merge is not written
// to disk.
func (s *Sorter) Drain(ctx context.Context, visit func(key, value []byte) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.release()
	if s.err != nil {
		return s.err
	}
	if s.file == nil {
		s.held.sort()
		return (&Table{held: s.held}).Scan(ctx, visit)
	}
	err := s.writeRun()
	for s.held = (arena{}); err == nil && len(s.runs) > s.width(); {
		err = s.mergePass(ctx, &sparseIndex{stride: math.MaxInt64})
	}
	if err != nil {
		return err
	}
	return merge(ctx, s.file, s.runs, visit)
}

// width is how many runs are merged at once. Half of the memory is for their buffers, and the rest for the index.
func (s *Sorter) width() int { return max(2, int(s.memory/2)/max(streamBuffer, s.largest)) }

// mergePass replaces each group of width runs by one run, in a new file. The index that it fills
// is of use only after the last pass.
func (s *Sorter) mergePass(ctx context.Context, index *sparseIndex) error {
	to, err := newTempFile(s.dir)
	if err != nil {
		return err
	}
	from, runs, width := s.file, s.runs, s.width()
	defer from.close()
	s.file, s.runs = to, nil
	for first := 0; first < len(runs); first += width {
		start := to.size
		err := merge(ctx, from, runs[first:min(first+width, len(runs))], func(key, value []byte) error {
			index.note(key, to.size)
			return to.write(key, value)
		})
		if err != nil {
			return err
		}
		s.runs = append(s.runs, section{start, to.size})
	}
	return to.flush()
}

// Close drops the pairs, unless Sort has handed them over. It may be called more than once.
func (s *Sorter) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.release()
}

func (s *Sorter) release() {
	s.file.close()
	s.held, s.file, s.runs, s.err = arena{}, nil, nil, errFinished
}
