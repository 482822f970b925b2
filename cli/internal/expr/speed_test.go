package expr_test

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/expr"
)

// common has expressions that must allocate for each batch, and not for each row.
var common = []string{
	"lower(status)",
	"round(total * 100)::bigint",
	"round(wide * total, 2) / 7",
	"round(price * 100)::bigint",
	"qty > 0",
	"status <> 'draft' and qty > 0",
	"case when qty > 3 then status else 'few' end",
	"doc.customer.age::int",
	"date_trunc('month', placed + interval '1 day')",
	"status || '-' || qty",
}

func orders(t testing.TB, rows int) *records {
	t.Helper()
	r := &records{}
	add := func(name, typeName string, text func(i int) string) {
		values := make([]string, rows)
		for i := range values {
			values[i] = text(i * 7919 % 100_003)
		}
		r.add(t, name, typeName, values...)
	}
	add("status", "text", func(i int) string { return []string{"PAID", "Shipped", "draft"}[i%3] })
	add("total", "numeric", func(i int) string { return fmt.Sprintf("%d.%02d", i/100, i%100) })
	add("wide", "numeric", func(i int) string { return fmt.Sprintf("1%018d.5", i) })
	add("price", "float8", func(i int) string { return fmt.Sprintf("%d.%02d", i/100, i%100) })
	add("qty", "int", func(i int) string { return fmt.Sprint(i % 7) })
	add("placed", "timestamptz", func(i int) string { return fmt.Sprintf("2024-%d-%d 10:00", 1+i%12, 1+i%28) })
	add("doc", "mixed", func(i int) string { return fmt.Sprintf(`{"id":%d,"customer":{"name":"Ann","age":%d}}`, i, i%90) })
	return r
}

func run(t testing.TB, program *expr.Program, input expr.Input) {
	if _, failures, err := program.Eval(t.Context(), input); failures != nil || err != nil {
		t.Fatal(failures, err)
	}
}

func TestNoAllocationForEachRow(t *testing.T) {
	const rows = 4096
	r := orders(t, rows)
	for _, text := range common {
		program := r.mustCompile(t, text)
		if allocations := testing.AllocsPerRun(1, func() { run(t, program, r.input()) }); allocations > rows/20 {
			t.Errorf("%s allocates %v times", text, allocations)
		}
	}
}

func BenchmarkEval(b *testing.B) {
	const rows = 4096
	r := orders(b, rows)
	for _, text := range common {
		b.Run(text, func(b *testing.B) {
			program := r.mustCompile(b, text)
			for b.Loop() {
				run(b, program, r.input())
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
		})
	}
}
