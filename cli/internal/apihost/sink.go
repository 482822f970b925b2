package apihost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// accountLifetime is how long the account of a credential is cached.
const accountLifetime = 2 * time.Second

// Sink is a [core.Sink] over a connector's sender. Each of its flows has one target, and each record gives one row
// at most.
type Sink struct {
	*Pacer
	sender     registry.Sender
	operations map[string]registry.Operation
	// slots bounds the requests under way, over all partitions.
	slots chan struct{}
	// unknownStreak counts how many of the latest rows have ended as unknown, with no other outcome between them.
	unknownStreak atomic.Int64

	// claimant and targets are set by Prepare.
	claimant core.Owner
	targets  map[string]*liveTarget

	lastAccount struct {
		sync.Mutex
		credential, account string
		asked               time.Time
	}
}

// liveTarget is a target that a run may send to.
type liveTarget struct {
	Target
	preview     book
	sendLog     *groupWriter
	keyLifetime time.Duration
	copies      copies
}

// NewSink does no I/O. operations has each target's, by name.
func NewSink(pacer *Pacer, sender registry.Sender, operations map[string]registry.Operation) *Sink {
	return &Sink{Pacer: pacer, sender: sender, operations: operations, slots: make(chan struct{}, pacer.limits.Concurrency)}
}

func (s *Sink) Locate(ctx context.Context, name string) (string, error) {
	return s.sender.Locate(ctx, name)
}

func (*Sink) Caps() core.SinkCaps {
	return core.SinkCaps{Modes: []core.Mode{core.ModeInsert, core.ModeAppend}, Strategies: []core.Strategy{core.ClaimThenSend}}
}

// Account asks whom the connection's credential acts as.
func (s *Sink) Account(ctx context.Context) (account string, err error) {
	credential, err := s.awaitTurn(ctx, s.sender)
	if err != nil {
		return "", err
	}
	return s.sender.Account(ctx, credential)
}

// accountOf is Account with a cache, so that checking before each send doesn't double the number of requests.
func (s *Sink) accountOf(ctx context.Context, credential registry.Secret) (string, error) {
	a := &s.lastAccount
	a.Lock()
	defer a.Unlock()
	if a.credential == credential.Expose() && time.Since(a.asked) < accountLifetime {
		return a.account, nil
	}
	var account string
	err := s.ask(ctx, s.sender, "asking `"+s.name+"` for the account", func(registry.Secret) (err error) {
		account, err = s.sender.Account(ctx, credential)
		return err
	})
	if err == nil {
		a.credential, a.account, a.asked = credential.Expose(), account, time.Now()
	}
	return account, err
}

func (s *Sink) Plan(ctx context.Context, specs []core.TargetSpec) ([]core.TargetPlan, error) {
	account, err := s.Account(ctx)
	if err != nil {
		return nil, err
	}
	plans := make([]core.TargetPlan, len(specs))
	var refusal core.Refusal
	for i, spec := range specs {
		mapping, err := s.sender.Mapping(spec.Name)
		if err != nil {
			return nil, err
		}
		var problems core.Refusal
		plans[i], problems = s.planTarget(spec, mapping, account)
		refusal = append(refusal, problems...)
	}
	if refusal != nil {
		return nil, refusal
	}
	return plans, nil
}

func (s *Sink) planTarget(spec core.TargetSpec, mapping registry.Mapping, account string) (plan core.TargetPlan, problems core.Refusal) {
	operation, needed := s.operations[spec.Name], mapping.Columns
	plan = core.TargetPlan{Spec: spec, Key: spec.Key, Exists: true}
	if operation != registry.Create {
		// One identity may name several objects, as under the paths of several parents.
		plan.Key = append(slices.DeleteFunc(slices.Clone(mapping.Scope), func(name string) bool { return name == mapping.Identity }), mapping.Identity)
		needed = append([]string{mapping.Identity}, needed...)
	}
	var names []string
	for _, column := range spec.Columns {
		names = append(names, column.Name)
		plan.Columns = append(plan.Columns, core.Column{Name: column.Name, Type: column.Type, NotNull: slices.Contains(needed, column.Name)})
		if kind := column.Type.Kind; operation != registry.Create && column.Name == mapping.Identity &&
			(kind == core.KindJSON || kind == core.KindArray || kind == core.KindStruct) {
			problems = append(problems, core.Problem{
				Subject: spec.Name, Column: column.Name, Help: "cast it to text",
				Message: fmt.Sprintf("`%s` identifies an object of `%s`, so it must be a scalar, not %s", column.Name, spec.Name, column.Type),
			})
		}
	}
	for _, name := range needed {
		if !slices.Contains(names, name) {
			problems = append(problems, core.Problem{
				Subject: spec.Name, Column: name, Candidates: names,
				Message: fmt.Sprintf("`%s` needs a column `%s` to %s an object", spec.Name, name, operation),
			})
		}
	}
	unanswered := "a send with no answer stays unknown"
	if mapping.KeyLifetime > 0 {
		unanswered = "a send with no answer is repeated under its idempotency key"
	}
	plan.Notes = []string{fmt.Sprintf("one request to %s each row, as %s, %d at once, after a preview is approved", operation, account, s.limits.Concurrency), unanswered}
	return plan, problems
}

func (s *Sink) CheckRows(target *core.TargetPlan, batch core.Batch) (faults []core.Fault) {
	b := s.builderFor(target)
	for n := range batch.Rows {
		if _, err := b.build(batch, n); err != nil {
			faults = append(faults, core.Fault{Row: n, Column: -1, Err: err})
		}
	}
	return faults
}

// Prepare loads the run's approved preview. It does not call the API.
func (s *Sink) Prepare(ctx context.Context, load core.Load, _ map[string]int64) error {
	preview, err := s.env.Preview(ctx, s.env.Approval)
	if err != nil {
		return err
	}
	targets := map[string]*liveTarget{}
	for _, plan := range load.Targets {
		target, err := s.Match(ctx, preview, plan.Spec.Name)
		if err != nil {
			return err
		}
		if err := s.saveNaming(ctx, target.Address, &plan); err != nil {
			return err
		}
		mapping, err := s.sender.Mapping(target.Name)
		if err != nil {
			return err
		}
		targets[target.Name] = &liveTarget{
			Target: target, preview: book{target.Book, s.env}, sendLog: &groupWriter{book: s.env.sendLogOf(target.Address)}, keyLifetime: mapping.KeyLifetime,
		}
	}
	runs, err := s.env.Store.Runs(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(runs, func(run core.RunInfo) bool { return run.ID == load.Run })
	if i < 0 || runs[i].Owner == nil {
		return core.Classify(core.Transient, errors.New("this process's claim on the run has lapsed"))
	}
	// The owner may be another process that has taken the run over. Our leases are then stale, so no row is claimed in
	// its name.
	s.claimant, s.targets = *runs[i].Owner, targets
	return nil
}

// Match finds a target in a preview, and checks that it is still the same place and operation.
func (s *Sink) Match(ctx context.Context, preview *Preview, name string) (Target, error) {
	address, err := s.sender.Locate(ctx, name)
	if err != nil {
		return Target{}, err
	}
	i := slices.IndexFunc(preview.Targets, func(t Target) bool { return t.Connection == s.name && t.Name == name })
	if i < 0 {
		return Target{}, outdated(diag.NotApproved, "the approved preview has nothing for `%s` in `%s`", name, s.name)
	}
	switch target := preview.Targets[i]; {
	case target.Address != address:
		return target, outdated(diag.PreviewOutdated, "`%s` in `%s` is now %s, and was %s in the preview", name, s.name, address, target.Address)
	case target.Operation != s.operations[name]:
		return target, outdated(diag.PreviewOutdated, "the operation of `%s` is now %s, and was %s in the preview", name, s.operations[name], target.Operation)
	default:
		return target, nil
	}
}

// CheckAccount gives an error with the code unless the account is the one that was previewed.
func (t *Target) CheckAccount(code diag.Code, account string) error {
	if account == t.Account {
		return nil
	}
	return outdated(code, "the credential of `%s` now acts as %s, and acted as %s in the preview", t.Connection, account, t.Account)
}

func outdated(code diag.Code, format string, args ...any) error {
	return diag.List{diag.New(code, diag.Position{}, format, args...).WithHelp("put back what was previewed, or make a new preview and approve that")}
}

func (s *Sink) Begin(_ context.Context, attempt core.Attempt) (core.SinkTxn, error) {
	target := s.targets[attempt.Targets[0].Spec.Name]
	if target == nil {
		return nil, errors.New("only the process that owns a run may send its requests")
	}
	return &txn{Sink: s, target: target, attempt: attempt, builder: s.builderFor(&attempt.Targets[0]), seen: map[core.EntryKey]int{}}, nil
}

// Finish has nothing to do: each send is final.
func (*Sink) Finish(context.Context, core.Load) error { return nil }
