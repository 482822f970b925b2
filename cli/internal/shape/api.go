// Package shape turns a source's batches into targets' rows.
//
// [Validate] checks a flow by itself and [Needs] says what to discover. [Compile] checks it against
// the entities and gives a [Mapping], whose targets the sink plans. Bind fits that to the plans and
// gives a [Program], which says what to read. Open stages its joins and gives a [Transformer],
// which shapes each batch.
package shape

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

var errNotBuilt = errors.New("shape is not built yet")

// Validate parses a flow's expressions and type names.
func Validate(flow *config.Flow) diag.List { return nil }

// Needs returns what to discover, for each of flow.From.
func Needs(flow *config.Flow) []core.EntityRequest { return nil }

// Compile checks a flow against its entities, one for each of flow.From.
func Compile(flow *config.Flow, entities []core.Entity, params []config.Param) (*Mapping, diag.List) {
	return &Mapping{}, nil
}

// Mapping is a flow that is checked against its entities.
type Mapping struct{}

// Targets describes the flow's targets, parents first, but for their Strategy.
func (m *Mapping) Targets() []core.TargetSpec { return nil }

// IDMaps returns the names given to id_for.
func (m *Mapping) IDMaps() []string { return nil }

// Expectations returns the flow's `expect:`.
func (m *Mapping) Expectations() Expectations { return Expectations{} }

// Expectations says what a flow's `expect:` needs.
type Expectations struct {
	// Count is how many there are.
	Count int
	// Source means that some need a second pass over the source.
	Source bool
}

// Bind fits the mapping to the sink's plans, one for each target. sources is by connection name.
func (m *Mapping) Bind(plans []core.TargetPlan, sources map[string]core.Source) (*Program, diag.List) {
	return &Program{}, nil
}

// Program is a mapping that is fitted to its targets' plans.
type Program struct{}

// Selections is what to read of the driver.
func (p *Program) Selections() []core.Selection { return nil }

// JoinPlan says how a join is done.
type JoinPlan struct {
	Alias, Connection, Entity string
	Many, Staged              bool
	// Reason says why it is staged or looked up.
	Reason string
	// Counted means that no row of a `many` join can match twice, so that the entity's count less
	// the sum of Result.Joined is the rows that no record matched. Otherwise ask [Collector.Matched].
	Counted bool
}

// Joins describes the joins, in the flow's order.
func (p *Program) Joins() []JoinPlan { return nil }

// AppendKey appends a record's key as JSON.
func (p *Program) AppendKey(dst []byte, source core.Batch, row int) []byte { return dst }

// AppendRecord appends all that was read of a record, as a JSON object.
func (p *Program) AppendRecord(dst []byte, source core.Batch, row int) []byte { return dst }

// Env is what a transformer needs of the world.
type Env struct {
	// Entities, one for each of the flow's From, are passed to Scan and Lookup in place of those
	// that Compile got. It may be nil.
	Entities []core.Entity
	// Dir and Memory are where, and within how many bytes, joined entities are staged.
	Dir    string
	Memory int64
	Limits core.BatchLimits
	// Scan reads a whole entity. It may call emit from several goroutines.
	Scan   func(ctx context.Context, connection string, entity core.Entity, selections []core.Selection, emit func(core.Batch) error) error
	Lookup func(ctx context.Context, connection string, request core.LookupRequest, emit func(core.Batch) error) error
	// IDs returns the id of each key in the named map.
	IDs func(ctx context.Context, name string, keys []string) ([]int64, error)
}

// Open stages the joins that need it.
func (p *Program) Open(ctx context.Context, env Env) (*Transformer, error) { return nil, errNotBuilt }

// Transformer shapes batches.
type Transformer struct{}

// Close frees what was staged.
func (t *Transformer) Close() {}

// Result is what became of some consecutive records.
type Result struct {
	// Source is the records, as read.
	Source core.Batch
	// Rows has an entry for each target. Its Records index Source.
	Rows []core.Rows
	// Filtered and Rejected are sorted and disjoint, and their records have no rows.
	Filtered []int32
	Rejected []Reject
	// Joined counts, by alias, the rows of each `many` join that the records matched.
	Joined map[string]int64
}

// Reject is a record that gives no rows, and why.
type Reject struct {
	Record         int32
	Target, Column string
	Err            error
	// Raw is the record as the source holds it, if the source gave that with a fault.
	Raw json.RawMessage
}

// Apply shapes a batch. It is safe for concurrent use.
func (t *Transformer) Apply(ctx context.Context, batch core.Batch, emit func(*Result) error) error {
	return errNotBuilt
}

// Collector gathers what `expect:` and the count of unmatched rows need. Its Add methods are safe
// for concurrent use.
type Collector struct{}

// Collect returns a collector, which uses the Dir and Memory of the transformer's Env.
func (t *Transformer) Collect() *Collector { return &Collector{} }

// NeedsTarget reports whether AddTarget must get the rows of the target with this index.
func (c *Collector) NeedsTarget(target int) bool { return false }

// AddTarget takes rows that were read back, with the columns of the target's plan.
func (c *Collector) AddTarget(target int, batch core.Batch) error { return errNotBuilt }

// NeedsSource reports whether AddSource must get a second pass over the source.
func (c *Collector) NeedsSource() bool { return false }

// AddSource takes a result of the second pass. leaveOut lists more of its records that were not
// written, such as those that the sink refused.
func (c *Collector) AddSource(ctx context.Context, result *Result, leaveOut []int32) error {
	return errNotBuilt
}

// Outcome is the verdict on one expectation.
type Outcome struct {
	Name, Text string
	Passed     bool
	// Detail gives the values of its aggregates.
	Detail string
}

// Outcomes judges the expectations, once all is added.
func (c *Collector) Outcomes(ctx context.Context) ([]Outcome, error) { return nil, errNotBuilt }

// Matched counts the distinct rows that the records matched, by alias, for each `many` join that is not Counted.
func (c *Collector) Matched(ctx context.Context) (map[string]int64, error) { return nil, errNotBuilt }

// Close frees the collector's memory and disk.
func (c *Collector) Close() {}
