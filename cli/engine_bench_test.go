package cli_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli"
	"github.com/ferry-migrate/ferry/registry"
)

const benchPartitions, batchesInPartition, rowsInBatch = 20, 50, 2000

// BenchmarkEngine times whole runs from memory to a sink that discards: the limit once the
// databases have machines of their own. With -cpu 1 it gives rows a second for each core.
func BenchmarkEngine(b *testing.B) {
	for _, c := range []struct{ name, columns, flag string }{
		{"copy", `"*"`, "--no-verify"},
		{"copy-verified", `"*"`, "-q"},
		{"expressions", `{id: id, kind: lower(kind), cents: "round(amount * 100)::bigint", label: "kind || '-' || id::text", big: "score > 100"}`, "--no-verify"},
	} {
		b.Run(c.name, func(b *testing.B) {
			dir := filepath.Join(b.TempDir(), "ferry")
			for name, content := range map[string]string{
				"ferry.yaml":       "version: 1\nname: bench",
				"connections.yaml": "connections: [{name: memory, type: memory}]",
				"flows/all.yaml":   "flows: [{name: all, from: memory.events, sink: memory, to: {copy: {columns: " + c.columns + "}}}]",
			} {
				path := filepath.Join(dir, name)
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
					b.Fatal(err)
				}
			}
			ferry := cli.New().Register(registry.Typed(newMemory()))
			for b.Loop() {
				var output strings.Builder
				if code := ferry.RunWith(b.Context(), []string{"run", "-c", dir, c.flag}, &output, io.Discard); code != 0 {
					b.Fatalf("exit %d\n%s", code, &output)
				}
			}
			b.ReportMetric(float64(b.N*benchPartitions*batchesInPartition*rowsInBatch)/b.Elapsed().Seconds(), "rows/s")
		})
	}
}

// memory gives one batch over and over, as a source and when it is read back, and keeps nothing.
type memory struct {
	fields []registry.Field
	batch  registry.Batch
}

func newMemory() *memory {
	m := &memory{batch: registry.Batch{Rows: rowsInBatch}}
	add := func(name string, kind registry.Kind, value func(b *registry.Builder, row int)) {
		builder := registry.NewBuilder(registry.Type{Kind: kind})
		for row := range rowsInBatch {
			value(builder, row)
		}
		m.fields, m.batch.Columns = append(m.fields, registry.Field{Name: name, Type: registry.Type{Kind: kind}}), append(m.batch.Columns, builder.Finish())
	}
	add("id", registry.KindInt64, func(b *registry.Builder, row int) { b.Int(int64(row)) })
	add("kind", registry.KindText, func(b *registry.Builder, row int) { b.Text([]string{"Click", "VIEW", "purchase"}[row%3]) })
	add("body", registry.KindText, func(b *registry.Builder, row int) { b.Text(strings.Repeat("x", row%200)) })
	add("score", registry.KindFloat64, func(b *registry.Builder, row int) { b.Float(float64(row) / 7) })
	add("amount", registry.KindNumeric, func(b *registry.Builder, row int) { b.Text(fmt.Sprintf("%d.%02d", row, row%100)) })
	add("settled", registry.KindBool, func(b *registry.Builder, row int) { b.Bool(row%3 == 0) })
	add("created", registry.KindTimestampTZ, func(b *registry.Builder, row int) { b.Int(int64(row) * 1_000_000) })
	add("meta", registry.KindJSON, func(b *registry.Builder, row int) { b.Text(fmt.Sprintf(`{"source":"web","version":%d}`, row%12)) })
	return m
}

func (*memory) Manifest() registry.Manifest {
	return registry.Manifest{Type: "memory", Version: "1", Roles: registry.RoleBoth}
}

func (m *memory) Build(registry.BuildContext, struct{}, registry.Roles) (registry.Endpoints, error) {
	return registry.Endpoints{Source: m, Sink: m}, nil
}

func (*memory) Describe(struct{}) string                              { return "memory" }
func (*memory) Locate(_ context.Context, name string) (string, error) { return name, nil }

func (m *memory) Discover(context.Context, []registry.EntityRequest) ([]registry.Entity, error) {
	return []registry.Entity{{Name: "events", Fields: m.fields}}, nil
}

func (*memory) Partition(context.Context, registry.Entity, registry.PartitionGoal) ([]registry.Partition, error) {
	return make([]registry.Partition, benchPartitions), nil
}

func (m *memory) Read(_ context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	batch := registry.Batch{Rows: rowsInBatch}
	for _, selection := range request.Selections {
		i := slices.IndexFunc(m.fields, func(field registry.Field) bool { return field.Name == selection.Path[0] })
		batch.Columns = append(batch.Columns, m.batch.Columns[i])
	}
	return repeat(batch, emit)
}

func repeat(batch registry.Batch, emit func(registry.Batch) error) error {
	for range batchesInPartition {
		if err := emit(batch); err != nil {
			return err
		}
	}
	return nil
}

func (*memory) Caps() registry.SinkCaps {
	return registry.SinkCaps{Modes: []registry.Mode{registry.ModeInsert}, Strategies: []registry.Strategy{registry.DeletePartitionThenInsert}}
}

func (*memory) Plan(_ context.Context, specs []registry.TargetSpec) ([]registry.TargetPlan, error) {
	plan := registry.TargetPlan{Spec: specs[0]}
	for _, column := range specs[0].Columns {
		plan.Columns = append(plan.Columns, registry.Column{Name: column.Name, Type: column.Type})
	}
	return []registry.TargetPlan{plan}, nil
}

func (*memory) Prepare(context.Context, registry.Load, map[string]int64) error      { return nil }
func (m *memory) Begin(context.Context, registry.Attempt) (registry.SinkTxn, error) { return m, nil }
func (*memory) Write(context.Context, []registry.Rows) error                        { return nil }
func (*memory) Commit(context.Context, registry.WriteSummary) error                 { return nil }
func (*memory) Abort(context.Context)                                               {}
func (*memory) Finish(context.Context, registry.Load) error                         { return nil }

func (*memory) PartitionTarget(context.Context, registry.TargetPlan, registry.PartitionGoal) ([]registry.Partition, error) {
	return make([]registry.Partition, benchPartitions), nil
}

func (m *memory) ReadBack(_ context.Context, _ registry.TargetPlan, _ registry.Partition, _ registry.BatchLimits, emit func(registry.Batch) error) error {
	return repeat(m.batch, emit)
}
