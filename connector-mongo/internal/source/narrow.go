package source

import (
	"context"
	"fmt"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// estimateSample is how many documents are sampled to estimate what a filter keeps. A small collection is counted whole.
const estimateSample = 2000

func (s *Source) Narrow(ctx context.Context, entity registry.Entity, filters []registry.Filter) (registry.Entity, error) {
	detail, err := DetailOf(entity)
	if err != nil {
		return entity, err
	}
	narrowed := entity
	query, taken := translator{entity, detail.Collection}.query(filters)
	if narrowed.Filters = filters[:taken]; taken == 0 {
		return entity, nil
	}
	if detail.Kind != server.KindPlain {
		return narrowed, nil
	}
	var stages bson.A
	share := 1.0
	if server.QuickSample(entity.Rows) >= estimateSample {
		stages, share = bson.A{server.Command("$sample", server.Command("size", estimateSample))}, estimateSample/float64(entity.Rows)
	}
	count, err := s.CountAfter(ctx, detail.Collection, append(stages, server.Command("$match", query))...)
	if server.SampleFailed(err) {
		return narrowed, nil
	} else if err != nil {
		return entity, fmt.Errorf("estimating the documents of `%s` that `where:` keeps: %w", entity.Name, err)
	}
	narrowed.Rows = int64(math.Round(float64(count) / share))
	return narrowed, nil
}

// narrowPartitions cuts up a collection of which only some documents are read. Where one partition
// will do, the server is free to use an index other than that of _id.
func (s *Source) narrowPartitions(ctx context.Context, entity registry.Entity, of server.Collection, goal registry.PartitionGoal) ([]registry.Partition, error) {
	stats, err := s.Stats(ctx, of)
	if err != nil {
		return nil, err
	}
	scale := max(float64(stats.Rows)/float64(max(entity.Rows, 1)), 1)
	widen := func(limit int64) int64 { return int64(min(math.Ceil(float64(limit)*scale), 1<<62)) }
	parts, err := s.Database.Partition(ctx, of, registry.PartitionGoal{Rows: widen(goal.Rows), Bytes: widen(goal.Bytes), Passing: goal.Passing})
	for i := range parts {
		parts[i].Rows = entity.Rows / int64(len(parts))
	}
	return parts, err
}

// CanAggregate is true only for a count of documents. The server rounds sums, and its min and max compare values of different
// types.
func (*Source) CanAggregate(_ registry.Entity, aggregate registry.Aggregate) bool {
	return aggregate.Func == "count" && len(aggregate.Path) == 0
}

func (s *Source) Aggregate(ctx context.Context, entity registry.Entity, aggregates []registry.Aggregate) (registry.Batch, error) {
	count, err := s.Count(ctx, entity)
	column := registry.NewBuilder(registry.Type{Kind: registry.KindInt64})
	column.Int(count)
	row := registry.Batch{Rows: 1}
	row.Columns = slices.Repeat(append(row.Columns, column.Finish()), len(aggregates))
	return row, err
}
