package connectortest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/registry"
)

// testGuard protects one row.
type testGuard struct {
	protected    string
	noted, saved []string
}

func (g *testGuard) Check(_ context.Context, content []byte) error {
	if string(content) == g.protected {
		return &registry.RowError{Target: entityName, Err: errors.New("the row is someone else's")}
	}
	return nil
}

func (g *testGuard) Note(content []byte) { g.noted = append(g.noted, string(content)) }

func (g *testGuard) Save(context.Context) error {
	g.saved = g.noted
	return nil
}

func guardSeesRows(ctx context.Context, tr *trial, w way) error {
	old := []Record{{1, "ours"}, {2, "theirs"}}
	if err := tr.put(ctx, old); err != nil {
		return err
	}
	before, err := tr.scan(ctx, w.spec(true), false)
	if err != nil {
		return err
	}
	l, err := tr.start(ctx, w.spec(true))
	if err != nil {
		return err
	}
	guard := &testGuard{protected: before[2]}
	upsert := func(partition int, records ...Record) error {
		attempt := l.attempt(partition)
		attempt.Guards = []registry.RowGuard{guard}
		return l.write(ctx, attempt, records, true)
	}
	err = upsert(0, Record{2, "overwritten"})
	if _, refused := errors.AsType[registry.Refused](err); !refused && registry.KindOf(err) != registry.BadRecord {
		return fmt.Errorf("an upsert of a row that the guard protects gave %s, want a bad record", describe(err))
	}
	if err := upsert(1, Record{1, "changed"}, Record{3, "new"}); err != nil {
		return err
	}
	after, err := tr.scan(ctx, w.spec(true), false)
	if err == nil && !(slices.Contains(guard.saved, after[1]) && slices.Contains(guard.saved, after[3])) {
		return errors.New("the guard must have saved each written row, just as ScanRows shows it")
	}
	return errors.Join(err, l.holds(ctx, "under a guard", []Record{{1, "changed"}, {2, "theirs"}, {3, "new"}}))
}

func guardSeesChanges(ctx context.Context, tr *trial, w way) error {
	theirs := Record{2, "theirs"}
	l, err := tr.startSync(ctx, []Record{{1, "ours"}, theirs, {4, "ours"}}, false)
	if err != nil {
		return err
	}
	before, err := tr.scan(ctx, w.spec(true), false)
	if err != nil {
		return err
	}
	guard := &testGuard{protected: before[2]}
	l.load.Guards = []registry.RowGuard{guard}
	if l.change(ctx, []Record{{2, "overwritten"}}, nil, true) == nil || l.change(ctx, nil, []Record{theirs}, true) == nil {
		return errors.New("a put or a delete of a row that the guard protects must fail")
	}
	if err := l.change(ctx, []Record{{1, "changed"}, {3, "new"}}, []Record{{4, "ours"}}, true); err != nil {
		return err
	}
	after, err := tr.scan(ctx, w.spec(true), false)
	if err == nil && (!slices.Contains(guard.saved, after[1]) || !slices.Contains(guard.saved, after[3])) {
		return errors.New("the guard must have saved each row that was put, just as ScanRows shows it")
	}
	l.load.Guards = nil
	return errors.Join(err, l.finish(ctx, []Record{{1, "changed"}, theirs, {3, "new"}}))
}
