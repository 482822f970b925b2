package shape_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

type connector struct{}

func (connector) Manifest() registry.Manifest {
	return registry.Manifest{Type: "memory", Version: "1", Roles: registry.RoleBoth}
}
func (connector) Describe(struct{}) string { return "memory" }
func (connector) Build(registry.BuildContext, struct{}, registry.Roles) (registry.Endpoints, error) {
	return registry.Endpoints{}, nil
}

// job is a flow with its data, and the ways in which to run it.
type job struct {
	t      testing.TB
	cfg    *config.Config
	flow   *config.Flow
	tables []*data // one for each of the flow's From

	indexed bool
	limits  core.BatchLimits
	// plan changes what the sink asks for, which is otherwise each spec's own types.
	plan func(*core.TargetPlan)
	// ids is the id_for maps, by "name/key".
	ids map[string]int64

	mapping *shape.Mapping
	plans   []core.TargetPlan
	program *shape.Program
}

// newJob takes a flow without its name and sink, indented by tabs or not at all.
func newJob(t testing.TB, flow string, all ...*data) *job {
	t.Helper()
	text := "flows:\n  - name: f\n    sink: out\n"
	for line := range strings.Lines(flow) {
		text += "    " + strings.TrimLeft(line, "\t")
	}
	return loadJob(t, text+"\n", all...)
}

func loadJob(t testing.TB, flows string, all ...*data) *job {
	t.Helper()
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "flows"), 0o700))
	for name, text := range map[string]string{
		"ferry.yaml":       "version: 1\nname: test\nparams: {least: 2}\n",
		"connections.yaml": "connections: [{name: db, type: memory}, {name: out, type: memory}, {name: shop, type: memory}, {name: warehouse, type: memory}]\n",
		"flows/f.yaml":     flows,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	connectors := &registry.Registry{}
	connectors.Register(registry.Typed(connector{}))
	cfg, problems := config.Load(dir, config.Options{Registry: connectors, Redactor: &diag.Redactor{}})
	if problems.HasErrors() {
		t.Fatal(problems)
	}
	j := &job{t: t, cfg: cfg, flow: cfg.Flows[0], limits: core.BatchLimits{Rows: 2, Bytes: 1 << 20}, ids: map[string]int64{}}
	for _, from := range j.flow.From {
		j.tables = append(j.tables, all[slices.IndexFunc(all, func(d *data) bool { return d.Name == from.Entity })])
	}
	return j
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// compile returns the diagnostics of Compile and, if there is no error in them, of Bind. Of each
// entity, it passes on only the fields that Needs asks for.
func (j *job) compile() diag.List {
	var entities []core.Entity
	for i, need := range shape.Needs(j.flow) {
		entity := j.tables[i].Entity
		entity.Fields = slices.DeleteFunc(slices.Clone(entity.Fields), func(f core.Field) bool {
			return !need.All && !slices.Contains(need.Fields, f.Name) && !slices.Contains(entity.Key, f.Name)
		})
		entities = append(entities, entity)
	}
	var problems, more diag.List
	if j.mapping, problems = shape.Compile(j.flow, entities, j.cfg.Params); problems.HasErrors() {
		return problems
	}
	j.plans = nil
	for _, spec := range j.mapping.Targets() {
		plan := core.TargetPlan{Spec: spec, Key: spec.Key}
		for _, column := range spec.Columns {
			plan.Columns = append(plan.Columns, core.Column{Name: column.Name, Type: column.Type})
		}
		if j.plan != nil {
			j.plan(&plan)
		}
		j.plans = append(j.plans, plan)
	}
	source := memory{indexed: j.indexed}
	j.program, more = j.mapping.Bind(j.plans, map[string]core.Source{"db": source, "shop": source})
	return append(problems, more...)
}

func preferNative(plan *core.TargetPlan) {
	for i, column := range plan.Spec.Columns {
		if column.Native != nil {
			plan.Columns[i].Type, plan.Columns[i].Native = core.Type{Kind: core.KindOpaque}, column.Native
		}
	}
}

func preferWhole(plan *core.TargetPlan) {
	if preferNative(plan); plan.Spec.Whole {
		plan.Whole, plan.Columns = true, []core.Column{plan.Columns[0], {Type: core.Type{Kind: core.KindOpaque}, Native: plan.Spec.Source.Whole}}
	}
}

func (j *job) env() shape.Env {
	random := rand.New(rand.NewPCG(uint64(j.limits.Rows), 7))
	find := func(entity core.Entity) *data {
		return j.tables[slices.IndexFunc(j.tables, func(d *data) bool { return d.Name == entity.Name })]
	}
	return shape.Env{
		Dir: j.t.TempDir(), Memory: 32 << 10, Limits: j.limits,
		Scan: func(_ context.Context, _ string, entity core.Entity, selections []core.Selection, emit func(core.Batch) error) error {
			return find(entity).read(find(entity).shuffled(random), selections, 5, emit)
		},
		Lookup: func(_ context.Context, _ string, request core.LookupRequest, emit func(core.Batch) error) error {
			return find(request.Entity).lookup(request, random, emit)
		},
		IDs: func(_ context.Context, name string, keys []string) (ids []int64, _ error) {
			for _, key := range keys {
				j.ids[name+"/"+key] = cmp.Or(j.ids[name+"/"+key], int64(len(j.ids)+101))
				ids = append(ids, j.ids[name+"/"+key])
			}
			return ids, nil
		},
	}
}

func (j *job) open(env shape.Env) *shape.Transformer {
	j.t.Helper()
	if problems := j.compile(); problems.HasErrors() {
		j.t.Fatal(problems)
	}
	transformer, err := j.program.Open(j.t.Context(), env)
	must(j.t, err)
	j.t.Cleanup(transformer.Close)
	return transformer
}

func (j *job) each(transformer *shape.Transformer, visit func(*shape.Result) error) {
	j.t.Helper()
	mainSource := j.tables[0]
	must(j.t, mainSource.read(mainSource.records, j.program.Selections(), j.limits.Rows, func(batch core.Batch) error {
		return transformer.Apply(j.t.Context(), batch, visit)
	}))
}

// run gives a line for each row, and for each record that is filtered or rejected, record by record.
func (j *job) run() (out []string) {
	j.t.Helper()
	j.each(j.open(j.env()), func(result *shape.Result) error {
		out = append(out, j.show(result)...)
		return nil
	})
	return out
}

func (j *job) show(result *shape.Result) []string {
	byRecord := make([][]string, result.Source.Rows)
	key := func(record int32) []byte { return j.program.AppendKey(nil, result.Source, int(record)) }
	for _, record := range result.Filtered {
		byRecord[record] = append(byRecord[record], fmt.Sprintf("filtered %s", key(record)))
	}
	for _, r := range result.Rejected {
		byRecord[r.Record] = append(byRecord[r.Record], fmt.Sprintf("rejected %s at %s.%s: %v", key(r.Record), r.Target, r.Column, r.Err))
	}
	if !slices.IsSorted(result.Filtered) || !slices.IsSortedFunc(result.Rejected, func(a, b shape.Reject) int { return int(a.Record - b.Record) }) {
		j.t.Errorf("out of order: %v, %v", result.Filtered, result.Rejected)
	}
	for t, rows := range result.Rows {
		if len(rows.Records) != rows.Rows || !slices.IsSorted(rows.Records) {
			j.t.Errorf("%d rows have the records %v", rows.Rows, rows.Records)
		}
		for row, record := range rows.Records {
			line := []byte(j.plans[t].Spec.Name + ":")
			for c, column := range rows.Columns {
				planned := j.plans[t].Columns[c].Type
				if column.Len() != rows.Rows || column.DataType().Fingerprint() != planned.Arrow().Fingerprint() {
					j.t.Fatalf("column %d has %d rows of %s, want %d of %s", c, column.Len(), column.DataType(), rows.Rows, planned)
				}
				if line = append(line, ' '); planned.Kind == core.KindOpaque && column.IsValid(row) {
					line = fmt.Appendf(line, "<%s>", column.(*array.Binary).Value(row))
				} else {
					line = core.AppendJSON(line, planned, column, row)
				}
			}
			byRecord[record] = append(byRecord[record], string(line))
		}
	}
	return slices.Concat(byRecord...)
}

// check runs the job by both join methods and in several sizes. A wanted line may end in "…".
func (j *job) check(want string) {
	j.t.Helper()
	for _, j.limits = range []core.BatchLimits{{Rows: 100, Bytes: 1}, {Rows: 100, Bytes: 1 << 20}, {Rows: 1, Bytes: 1 << 20}, {Rows: 2, Bytes: 1 << 20}} {
		for _, j.indexed = range []bool{true, false} {
			sameLines(j.t, j.run(), want)
		}
	}
}

func sameLines(t testing.TB, got []string, want string) {
	t.Helper()
	same := slices.EqualFunc(got, lines(want), func(got, want string) bool {
		start, open := strings.CutSuffix(want, "…")
		return got == want || open && strings.HasPrefix(got, start)
	})
	if !same {
		t.Fatalf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(lines(want), "\n"))
	}
}

// specs shows each target on a line.
func (j *job) specs() (out []string) {
	j.t.Helper()
	if problems := j.compile(); problems.HasErrors() {
		j.t.Fatal(problems)
	}
	when := func(condition bool, text string) string {
		if condition {
			return text
		}
		return ""
	}
	for _, s := range j.mapping.Targets() {
		var columns []string
		for _, c := range s.Columns {
			columns = append(columns, c.Name+" "+c.Type.String()+when(c.NotNull, "!")+when(c.Native != nil, " native")+when(c.Field != "", " ="+c.Field)+when(c.Rest, " rest"))
		}
		out = append(out, fmt.Sprintf("%s(%s)", s.Name, strings.Join(columns, ", "))+when(s.Key != nil, fmt.Sprint(" key", s.Key))+when(s.KeyUnique, " unique")+
			when(s.Parent != "", fmt.Sprint(" of ", s.Parent, s.ParentKey))+when(s.Filtered, " filtered")+when(s.Whole, " whole"))
	}
	return out
}

func showSelections(selections []core.Selection) string {
	var parts []string
	for _, s := range selections {
		form := [...]string{s.Type.String(), "native", "presence", "[" + showSelections(s.Each) + "]", fmt.Sprint("rest", s.Except)}[s.Form]
		parts = append(parts, strings.Join(s.Path, ".")+":"+form)
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}
