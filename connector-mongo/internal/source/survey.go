package source

import (
	"context"
	"runtime"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/infer"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// Inference says how many documents discovery looks at. The zero Inference decides by size.
type Inference struct {
	All    bool
	Sample int64
}

const (
	autoScanBytes  = 4 << 30
	autoSample     = 100_000
	autoSampleSize = 256 << 20
	// headDocuments is how many documents are read from the start of a collection. They decide the order of a sample's common
	// fields, and show what a projection would save.
	headDocuments = 100
	// Reading through the index costs the server about three times what a plain scan does. So parallel ranges are quicker only with
	// at least leastStreams cursors, each with streamBytes to read.
	leastStreams = 4
	streamBytes  = 8 << 20
	// aheadBytes is shared by the cursors on a server that is far away.
	aheadBytes = 32 << 20
)

// survey is one pass over a collection to infer its fields.
type survey struct {
	*Source
	of    server.Collection
	stats server.Stats
	names []string
	all   bool
	live  bool
	// glance means that the first documents will do.
	glance bool
	// joinKeys are the names whose types must come from all documents, and not from a sample.
	joinKeys []string
	// scans holds a token for each full scan under way, in this survey or another.
	scans chan struct{}

	tally     *infer.Tally
	head      *infer.Tally // of every field, when the tally has only the named ones
	sampled   bool
	headBytes int64
}

func (s *survey) pace() server.Pace {
	return server.PaceFor(registry.BatchLimits{Rows: 50_000, Bytes: 4 << 20, Ahead: aheadBytes / s.Workers}, s.stats.RowBytes())
}

func (s *survey) documentBytes() int64 {
	if s.of.Kind == server.KindPlain && s.stats.Rows > 0 {
		return s.stats.RowBytes()
	}
	return s.headBytes / max(s.head.Documents(), 1)
}

// sampleSize is zero for a full scan.
func (s *survey) sampleSize() int64 {
	if s.glance {
		return headDocuments
	}
	if s.Inference != (Inference{}) || s.stats.Bytes <= autoScanBytes {
		return s.Inference.Sample
	}
	return min(autoSample, max(1000, autoSampleSize/max(s.stats.RowBytes(), 1)))
}

func (s *survey) run(ctx context.Context) error {
	s.tally, s.head = infer.NewTally(s.names, s.all), infer.NewTally(nil, true)
	size := s.sampleSize()
	limit := int64(headDocuments)
	if size > 0 {
		limit = min(limit, size)
	}
	// One more than is wanted shows whether there are more.
	more := false
	err := s.Find(ctx, s.of, server.Command("limit", limit+1), s.pace(), func(document []byte) error {
		if more = s.head.Documents() == limit; !more {
			s.head.Add(document)
			s.tally.Add(document)
			s.headBytes += int64(len(document))
		}
		return nil
	})
	if err != nil || !more {
		return err
	}
	var clauses bson.D
	if !s.all {
		clauses = projection(s.names, s.head.Sizes(), s.documentBytes())
	}
	if size == 0 {
		return s.scan(ctx, clauses)
	}
	if s.of.Kind == server.KindPlain && size > limit && size <= server.QuickSample(s.stats.Rows) {
		if err := s.sampleAtRandom(ctx, size-limit, clauses); !server.SampleFailed(err) {
			return err
		}
	}
	return s.sampleFirst(ctx, size, clauses)
}

func counting(tally *infer.Tally) func([]byte) error {
	return func(document []byte) error {
		tally.Add(document)
		return nil
	}
}

func (s *survey) sampleAtRandom(ctx context.Context, size int64, clauses bson.D) error {
	stages := bson.A{server.Command("$sample", server.Command("size", size))}
	for _, projection := range clauses {
		stages = append(stages, server.Command("$project", projection.Value))
	}
	s.sampled = true
	return s.Database.Aggregate(ctx, s.of, stages, s.pace(), counting(s.tally))
}

// sampleFirst serves where a random sample would have the server read and sort everything.
func (s *survey) sampleFirst(ctx context.Context, size int64, clauses bson.D) error {
	s.tally = infer.NewTally(s.names, s.all)
	return s.Find(ctx, s.of, server.With(clauses, "limit", size+1), s.pace(), func(document []byte) error {
		if s.sampled = s.tally.Documents() == size; !s.sampled {
			s.tally.Add(document)
		}
		return nil
	})
}

func (s *survey) scan(ctx context.Context, clauses bson.D) (err error) {
	parts := []registry.Partition{{}}
	streams := min(int64(s.Workers), s.stats.Bytes/streamBytes)
	if !s.IsFar(ctx) { // or the cursors would mostly wait, and need no core each
		streams = min(streams, int64(runtime.GOMAXPROCS(0)))
	}
	if streams >= leastStreams {
		if parts, err = s.Database.Partition(ctx, s.of, registry.PartitionGoal{Rows: s.stats.Rows/streams + 1, Passing: true}); err != nil {
			return err
		}
	}
	tallies := make([]*infer.Tally, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	for i, part := range parts {
		tallies[i] = infer.NewTally(s.names, s.all)
		group.Go(func() error {
			s.scans <- struct{}{}
			defer func() { <-s.scans }()
			return s.Scan(ctx, s.of, part, clauses, s.pace(), counting(tallies[i]))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	s.tally = tallies[0]
	for _, later := range tallies[1:] {
		s.tally.Merge(later)
	}
	return nil
}
