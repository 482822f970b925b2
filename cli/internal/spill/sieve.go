package spill

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
)

// Sieve collects pairs from two sides that are mostly alike, such as a source and its copy, and sorts only those that may
// differ. Its methods are safe for concurrent use.
//
// Each pair gets a weight from its key and its hash, which is positive on one side and negative on the other. Sift hashes the
// keys into buckets, and adds up the weights in each. A bucket that sums to zero has no difference, and its pairs are dropped.
// All the pairs with one key are in one bucket, so they are kept or dropped together.
type Sieve struct {
	dir    string
	memory int64

	mu    sync.Mutex
	count int
	// held has the piles that fit in memory. The later ones are in file, and stored says where.
	held      []Pile
	heldBytes int64
	file      *tempFile
	stored    []storedPile
}

// Pile is a batch of pairs for a [Sieve]. The zero value is empty.
type Pile struct {
	// tags has tagSize bytes for each pair: 4 of its key's hash, and 8 of its weight. They are kept apart from the pairs, so
	// that summing the weights need not read those.
	tags, pairs []byte
}

const tagSize = 12

// storedPile is where a pile's tags and pairs are in the file.
type storedPile struct{ tags, pairs section }

// Add copies a pair. hash stands for its contents. Set cancels for the pairs of one side: each then cancels out a pair of the
// other side that has the same key and hash.
func (p *Pile) Add(key, value []byte, hash uint64, cancels bool) {
	weight := xxh3.HashSeed(key, hash) | 1 // never zero
	if cancels {
		weight = -weight
	}
	p.tags = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(p.tags, uint32(xxh3.Hash(key))), weight)
	p.pairs = append(append(appendHeader(p.pairs, key, value), key...), value...)
}

// NewSieve returns a sieve that keeps about so many bytes in memory, and the rest in dir, as [NewSorter] does.
func NewSieve(dir string, memory int64) *Sieve {
	return &Sieve{dir: dir, memory: max(memory, leastMemory)}
}

var piles = sync.Pool{New: func() any { return new(Pile) }}

// Fill calls fill with an empty pile, and adds the pairs that it puts there. Several calls of fill may run at once.
func (s *Sieve) Fill(fill func(*Pile)) (err error) {
	p := piles.Get().(*Pile)
	defer piles.Put(p)
	p.tags, p.pairs = p.tags[:0], p.pairs[:0]
	fill(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.count += len(p.tags) / tagSize
	if size := int64(len(p.tags) + len(p.pairs)); s.heldBytes+size <= s.memory/4 {
		s.held, s.heldBytes = append(s.held, Pile{bytes.Clone(p.tags), bytes.Clone(p.pairs)}), s.heldBytes+size
		return nil
	}
	if s.file == nil {
		if s.file, err = newTempFile(s.dir); err != nil {
			return err
		}
	}
	var at storedPile
	if at.tags, err = s.file.append(p.tags); err == nil {
		at.pairs, err = s.file.append(p.pairs)
	}
	s.stored = append(s.stored, at)
	return err
}

// Sift sorts the pairs of the keys whose weights may not cancel out. The sieve keeps all its pairs.
func (s *Sieve) Sift(ctx context.Context) (*Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// There is about one bucket for each pair, if memory allows. With fewer, more equal pairs share a bucket with a differing
	// one, and are sorted needlessly.
	sums := make([]uint64, 1<<bits.Len64(uint64(min(int64(s.count), s.memory/2/8)/2)))
	sumOf := func(tag []byte) *uint64 { return &sums[int(binary.LittleEndian.Uint32(tag))&(len(sums)-1)] }
	err := s.each(ctx, false, func(p Pile) error {
		for tag := range slices.Chunk(p.tags, tagSize) {
			*sumOf(tag) += binary.LittleEndian.Uint64(tag[4:])
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.sort(ctx, func(tag, _ []byte) bool { return *sumOf(tag) != 0 })
}

// Pick sorts the pairs of some keys, whatever they weigh.
func (s *Sieve) Pick(ctx context.Context, keys map[string]bool) (*Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sort(ctx, func(_, key []byte) bool { return keys[string(key)] })
}

func (s *Sieve) sort(ctx context.Context, keeps func(tag, key []byte) bool) (*Table, error) {
	sorter := NewSorter(s.dir, s.memory/2)
	defer sorter.Close()
	err := s.each(ctx, true, func(p Pile) error {
		for tag := range slices.Chunk(p.tags, tagSize) {
			key, value, size := parsePair(p.pairs)
			if p.pairs = p.pairs[size:]; keeps(tag, key) {
				if err := sorter.Add(key, value); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return sorter.Sort(ctx)
}

// each visits the piles. A pile that is read from the file is valid only until visit returns.
func (s *Sieve) each(ctx context.Context, withPairs bool, visit func(Pile) error) (err error) {
	for i := 0; i < len(s.held) && err == nil; i++ {
		err = visit(s.held[i])
	}
	if s.file != nil && err == nil {
		err = s.file.flush()
	}
	var p Pile
	for i := 0; i < len(s.stored) && err == nil; i++ {
		if p.tags, err = s.file.read(p.tags, s.stored[i].tags); err == nil && withPairs {
			p.pairs, err = s.file.read(p.pairs, s.stored[i].pairs)
		}
		if err == nil {
			err = visit(p)
		}
		if err == nil {
			err = ctx.Err()
		}
	}
	return err
}

// Close drops the pairs. It may be called more than once.
func (s *Sieve) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file.close()
	s.file, s.held, s.stored = nil, nil, nil
}
