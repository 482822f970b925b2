package connectortest

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// memory is a system and its connector, which is right but for its flaw. One goroutine uses it.
type memory struct {
	flaw     string
	records  []Record
	staged   []Record
	receipts map[int]registry.WriteSummary
	marks    []string
	prepared bool
	// stop ends the goroutines that a flaw has left behind.
	stop <-chan struct{}
}

func (m *memory) system() System {
	return System{
		Options: map[string]any{"password": Secret},
		Put: func(_ context.Context, _ string, records []Record) error {
			m.records = append(m.records, records...)
			return nil
		},
		Get: func(context.Context, string) ([]Record, error) { return m.records, nil },
	}
}

func (m *memory) ledgerMarks() Marks[*memoryTxn] {
	return Marks[*memoryTxn]{
		Write: func(_ context.Context, txn *memoryTxn, mark string) error {
			txn.marks = append(txn.marks, mark)
			return nil
		},
		Read: func(context.Context) ([]string, error) { return m.marks, nil },
	}
}

type memoryOptions struct {
	Password registry.Secret `json:"password"`
}

func (*memory) Manifest() registry.Manifest {
	return registry.Manifest{Type: "memory", Roles: registry.RoleBoth}
}

func (m *memory) Describe(options memoryOptions) string {
	if m.flaw == "describes its password" {
		return options.Password.Expose()
	}
	return "memory"
}

func (m *memory) Pool(registry.BuildContext, memoryOptions) (*memory, error) { return m, nil }

func (m *memory) Build(bc registry.BuildContext, options memoryOptions, wants registry.Roles) (registry.Endpoints, error) {
	return m.BuildWithLedger(bc, options, wants, m, nil)
}

func (m *memory) BuildWithLedger(
	bc registry.BuildContext, options memoryOptions, wants registry.Roles, _ *memory, ledger registry.Ledger[*memoryTxn],
) (endpoints registry.Endpoints, _ error) {
	e := &endpoint{memory: m, ledger: ledger, password: options.Password, pool: make(chan struct{}, bc.MaxConnections)}
	if m.flaw == "keeps its password as a string" {
		e.plain = options.Password.Expose()
	}
	if wants.Has(registry.RoleSource) || m.flaw == "always builds a source" {
		endpoints.Source = e
	}
	if wants.Has(registry.RoleSink) {
		endpoints.Sink = e
	}
	return endpoints, nil
}

// erased adds the flaws that only a hand-written DynConnector can have.
type erased struct {
	registry.DynConnector
	flaw string
}

func (e erased) Schema() json.RawMessage {
	if e.flaw == "has an option called name" {
		return []byte(`{"type": "object", "properties": {"name": {}}}`)
	}
	return e.DynConnector.Schema()
}

func (e erased) Build(bc registry.BuildContext, options json.RawMessage, wants registry.Roles) (registry.Connection, error) {
	if e.flaw == "ignores unknown options" {
		options = []byte("{}")
	}
	connection, err := e.DynConnector.Build(bc, options, wants)
	if e.flaw == "does not mark its password" {
		connection.Secrets = nil
	}
	return connection, err
}

type endpoint struct {
	*memory
	ledger   registry.Ledger[*memoryTxn]
	password registry.Secret
	plain    string
	pool     chan struct{}
}

func (e *endpoint) connect(ctx context.Context) error {
	select {
	case e.pool <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *endpoint) Locate(context.Context, string) (string, error) {
	if e.flaw == "puts its password in an error" {
		return "", errors.New("can't log in with " + e.password.Expose())
	}
	return "memory", nil
}

var memoryFields = []registry.Field{
	{Name: "id", Type: registry.Type{Kind: registry.KindInt64}},
	{Name: "text", Type: registry.Type{Kind: registry.KindText}},
}

func (e *endpoint) Discover(_ context.Context, requests []registry.EntityRequest) ([]registry.Entity, error) {
	var refusal registry.Refusal
	for _, request := range requests {
		if request.Name != entityName && (refusal == nil || e.flaw != "names only one missing entity") {
			refusal = append(refusal, registry.Problem{Subject: request.Name})
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	return []registry.Entity{{Name: entityName, Fields: memoryFields, Rows: int64(len(e.records))}}, nil
}

func (e *endpoint) List(context.Context) ([]registry.Listing, error) {
	if e.flaw == "lists another name" {
		return []registry.Listing{{Name: "memory." + entityName}}, nil
	}
	return []registry.Listing{{Name: entityName}}, nil
}

func (e *endpoint) Count(_ context.Context, entity registry.Entity) (int64, error) {
	if e.flaw == "counts by its estimate" {
		return entity.Rows, nil
	}
	return int64(len(e.records)), nil
}

func (e *endpoint) Partition(context.Context, registry.Entity, registry.PartitionGoal) ([]registry.Partition, error) {
	return []registry.Partition{{Bounds: []byte(`"low"`)}, {Bounds: []byte(`"high"`)}}, nil
}

func (e *endpoint) covers(part registry.Partition, id int64) bool {
	switch string(part.Bounds) {
	case `"low"`:
		return id < 7 || id == 7 && e.flaw == "has ranges that overlap"
	case `"high"`:
		return id >= 7 && (id < 1<<60 || e.flaw != "has a last range that is closed")
	}
	return true
}

func (e *endpoint) Read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	if err := e.connect(ctx); err != nil {
		return err
	}
	defer func() {
		if ctx.Err() == nil || e.flaw != "keeps the connection of a cancelled read" {
			<-e.pool
		}
	}()
	batcher := registry.NewBatcher([]registry.Type{memoryFields[0].Type, memoryFields[1].Type}, request.Limits, emit)
	for _, record := range e.records {
		if ctx.Err() != nil && e.flaw != "reads on when cancelled" {
			return e.cancelled(ctx)
		}
		if !e.covers(request.Partition, record.ID) {
			continue
		}
		batcher.Columns[0].Int(record.ID)
		batcher.Columns[1].Text(record.Text)
		if err := batcher.EndRow(8); err != nil && e.flaw != "drops emit's error" {
			return err
		}
	}
	return batcher.Flush()
}

func (e *endpoint) cancelled(ctx context.Context) error {
	switch e.flaw {
	case "takes a cancel for the end":
		return nil
	case "leaves a goroutine when cancelled":
		go func() { <-e.stop }()
	case "hangs when cancelled":
		<-e.stop
	}
	return ctx.Err()
}

func (e *endpoint) Caps() registry.SinkCaps {
	caps := registry.SinkCaps{
		Modes:      []registry.Mode{registry.ModeInsert, registry.ModeAppend, registry.ModeUpsert, registry.ModeReplace},
		Strategies: []registry.Strategy{registry.DeletePartitionThenInsert, registry.UpsertByKey, registry.StagingSwap},
	}
	if (e.ledger != nil) != (e.flaw == "is wrong about TxnWithState") {
		caps.Strategies = append(caps.Strategies, registry.TxnWithState)
	}
	return caps
}

func (e *endpoint) refuseFilled(spec registry.TargetSpec) error {
	if spec.Mode == registry.ModeInsert && len(e.records) > 0 && !e.prepared && e.flaw != "inserts into a filled target" {
		return registry.Refusal{{Message: "not empty"}}
	}
	return nil
}

func (e *endpoint) Plan(_ context.Context, specs []registry.TargetSpec) ([]registry.TargetPlan, error) {
	plan := registry.TargetPlan{Spec: specs[0], Key: specs[0].Key}
	for _, c := range specs[0].Columns {
		plan.Columns = append(plan.Columns, registry.Column{Name: c.Name, Type: c.Type})
	}
	return []registry.TargetPlan{plan}, e.refuseFilled(plan.Spec)
}

func (e *endpoint) Prepare(_ context.Context, load registry.Load, _ map[string]int64) error {
	err := e.refuseFilled(load.Targets[0].Spec)
	e.prepared = err == nil
	return err
}

func (*endpoint) Finish(context.Context, registry.Load) error { return nil }

func (e *endpoint) Publish(context.Context, registry.Load) error {
	if e.staged != nil || e.flaw == "publishes twice" {
		e.records, e.staged = e.staged, nil
	}
	return nil
}

func (e *endpoint) PartitionTarget(ctx context.Context, _ registry.TargetPlan, goal registry.PartitionGoal) ([]registry.Partition, error) {
	return e.Partition(ctx, registry.Entity{}, goal)
}

func (e *endpoint) ReadBack(
	ctx context.Context, _ registry.TargetPlan, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error,
) error {
	return e.Read(ctx, registry.ReadRequest{Partition: part, Limits: limits}, emit)
}

type memoryTxn struct {
	*endpoint
	attempt registry.Attempt
	rows    []Record
	marks   []string
}

func (e *endpoint) Begin(ctx context.Context, attempt registry.Attempt) (registry.SinkTxn, error) {
	summary, written := e.receipts[attempt.Lease.Index]
	if written && e.flaw != "keeps no receipt" && attempt.Targets[0].Spec.Strategy != registry.UpsertByKey {
		return nil, &registry.Committed{Summary: summary}
	}
	if err := attempt.CheckLease(ctx); err != nil && e.flaw != "does not check its lease" {
		return nil, err
	}
	return &memoryTxn{endpoint: e, attempt: attempt}, e.connect(ctx)
}

func (t *memoryTxn) Write(_ context.Context, rows []registry.Rows) error {
	before := len(t.rows)
	if err := into(&t.rows)(rows[0].Batch); err != nil {
		return err
	}
	for _, record := range t.rows[before:] {
		if slices.ContainsFunc(t.rows[:before], func(r Record) bool { return r.ID == record.ID }) {
			if t.flaw == "keeps part of a refused write" {
				before++
			}
			t.rows = t.rows[:before]
			return &registry.RowError{Err: errors.New("a duplicate key")}
		}
	}
	return nil
}

func (t *memoryTxn) storeRows() {
	switch spec := t.attempt.Targets[0].Spec; {
	case spec.Mode == registry.ModeReplace:
		t.staged = append(t.staged, t.rows...)
	case spec.Mode == registry.ModeUpsert && t.flaw != "upserts by inserting":
		t.records = slices.DeleteFunc(t.records, func(r Record) bool { return slices.Contains(t.rows, r) })
		fallthrough
	default:
		t.records = append(t.records, t.rows...)
	}
	t.rows = nil
}

func (t *memoryTxn) Commit(ctx context.Context, summary registry.WriteSummary) error {
	if t.flaw == "commits before the ledger" {
		t.storeRows()
	}
	if t.ledger != nil && t.flaw != "does not call the ledger" {
		err := t.ledger.RecordDone(ctx, t, t.attempt.Lease, summary)
		if err != nil && t.flaw == "gives the ledger a transaction of its own" {
			t.memory.marks = t.marks
		}
		if err != nil && t.flaw != "ignores the ledger's error" {
			return err
		}
	}
	if t.flaw == "leaves the rejections out of a receipt" {
		summary.Rejections = nil
	}
	t.storeRows()
	t.receipts[t.attempt.Lease.Index] = summary
	t.memory.marks = append(t.memory.marks, t.marks...)
	<-t.pool
	return nil
}

func (t *memoryTxn) Abort(ctx context.Context) {
	if t.flaw == "keeps aborted rows" {
		t.storeRows()
	}
	if ctx.Err() == nil || t.flaw != "can't abort once its context has ended" {
		<-t.pool
	}
}
