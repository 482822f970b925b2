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

// Sieve collects records from two sides that are mostly alike, and sorts only those that may differ.
// Its methods are safe for concurrent use.
//
// A record weighs a hash of itself on one side, and the negative of that on the other. Keys are hashed into
// buckets, and a bucket whose weights add up to zero is left out. So of one key, all records are kept or none.
type Sieve struct {
	dir    string
	memory int64

	mu    sync.Mutex
	count int
	// held has the first piles, and stored those that did not fit in memory.
	held      []Pile
	heldBytes int64
	file      *tempFile
	stored    []storedPile
}

// Pile is some records for a [Sieve]. The zero value is empty.
type Pile struct {
	// tags has the hash of each record's key, and its weight.
	tags, records []byte
}

const tagSize = 12

// storedPile is where a pile's tags and records are in the file.
type storedPile struct{ tags, records section }

// Add copies a record. One that cancels is alike to one that doesn't, if they have the same key and hash.
func (p *Pile) Add(key, value []byte, hash uint64, cancels bool) {
	weight := xxh3.HashSeed(key, hash) | 1 // never zero
	if cancels {
		weight = -weight
	}
	p.tags = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(p.tags, uint32(xxh3.Hash(key))), weight)
	p.records = append(append(appendHeader(p.records, key, value), key...), value...)
}

// NewSieve is like [NewSorter].
func NewSieve(dir string, memory int64) *Sieve {
	return &Sieve{dir: dir, memory: max(memory, leastMemory)}
}

var piles = sync.Pool{New: func() any { return new(Pile) }}

// Fill adds the records that fill puts in a pile.
func (s *Sieve) Fill(fill func(*Pile)) (err error) {
	p := piles.Get().(*Pile)
	defer piles.Put(p)
	p.tags, p.records = p.tags[:0], p.records[:0]
	fill(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.count += len(p.tags) / tagSize
	if size := int64(len(p.tags) + len(p.records)); s.heldBytes+size <= s.memory/4 {
		s.held, s.heldBytes = append(s.held, Pile{bytes.Clone(p.tags), bytes.Clone(p.records)}), s.heldBytes+size
		return nil
	}
	if s.file == nil {
		if s.file, err = newTempFile(s.dir); err != nil {
			return err
		}
	}
	var at storedPile
	if at.tags, err = s.file.append(p.tags); err == nil {
		at.records, err = s.file.append(p.records)
	}
	s.stored = append(s.stored, at)
	return err
}

// Sift sorts the records of the keys whose weights may not cancel out. The sieve keeps all its records.
func (s *Sieve) Sift(ctx context.Context) (*Table, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// With more records than buckets, more of those that are alike share a bucket with one that is not.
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

// Pick sorts the records of some keys, whatever they weigh.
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
			key, value, size := parseRecord(p.records)
			if p.records = p.records[size:]; keeps(tag, key) {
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

// each visits the piles. One that is stored holds only until visit returns.
func (s *Sieve) each(ctx context.Context, withRecords bool, visit func(Pile) error) (err error) {
	for i := 0; i < len(s.held) && err == nil; i++ {
		err = visit(s.held[i])
	}
	if s.file != nil && err == nil {
		err = s.file.flush()
	}
	var p Pile
	for i := 0; i < len(s.stored) && err == nil; i++ {
		if p.tags, err = s.file.read(p.tags, s.stored[i].tags); err == nil && withRecords {
			p.records, err = s.file.read(p.records, s.stored[i].records)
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

// Close drops the records. It may be called more than once.
func (s *Sieve) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file.close()
	s.file, s.held, s.stored = nil, nil, nil
}
