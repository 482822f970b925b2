package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/books"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	// So many rows of each table are always counted. Counting more shares countingTime.
	sureCount    = 10_000
	countingTime = 500 * time.Millisecond
)

// Prepare implements [registry.Sink].
func (s *Sink) Prepare(ctx context.Context, load registry.Load, committed map[string]int64) error {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return err
	}
	if err := s.books.Create(ctx); err != nil {
		return err
	}
	if committed, err = s.withReceipts(ctx, load.Run, tables, committed); err != nil {
		return err
	}
	sortAsPlanned(tables)
	p := preparation{Sink: s, run: load.Run, committed: committed, countUntil: time.Now().Add(countingTime)}
	if len(tables) > target.Chunk {
		err = p.checkAll(ctx, tables)
	}
	if err == nil {
		err = p.prepareAll(ctx, tables, load.Connections)
	}
	if errors.Is(err, books.ErrBusy) {
		return registry.Refusal{{Message: books.ErrBusy.Error(), Help: "let it finish, or stop its process"}}
	}
	return asRefusal(err, "the targets can't be prepared as planned",
		"if this server is older than the source's, create the table beforehand; if the database has changed since the plan was made, "+newRunHelp)
}

// sortAsPlanned undoes the engine's order, which is that of the load.
func sortAsPlanned(tables []table) {
	slices.SortStableFunc(tables, func(a, b table) int { return a.Place - b.Place })
}

// withReceipts raises the counts of committed rows by those of partitions that the state store has not heard of.
func (s *Sink) withReceipts(ctx context.Context, run string, tables []table, committed map[string]int64) (map[string]int64, error) {
	if s.ledger != nil {
		return committed, nil
	}
	byFlow, err := s.books.ReceivedRows(ctx, run)
	counts := map[string]int64{}
	for _, t := range tables {
		spec := t.plan.Spec
		counts[spec.Name] = committed[spec.Name]
		if rows := byFlow[spec.Flow]; len(rows) > 0 {
			counts[spec.Name], byFlow[spec.Flow] = max(committed[spec.Name], rows[0]), rows[1:]
		}
	}
	return counts, err
}

// asRefusal turns the server's refusal of some DDL into ours.
func asRefusal(err error, what, help string) error {
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !strings.HasPrefix(server.Code, "42") && !session.HasCode(err, "0A000", "22023", "23505", "2BP01", "3F000", "54011") {
		return err
	}
	return registry.Refusal{{Message: what + ": " + describe(server), Help: help}}
}

type preparation struct {
	*Sink
	run        string
	committed  map[string]int64
	countUntil time.Time
}

// checkAll keeps a refusal in a late chunk from coming after the early ones are committed.
func (p *preparation) checkAll(ctx context.Context, tables []table) error {
	// A frozen transaction with the advisory locks of one chunk may have locked the tables of another.
	err := inChunks(tables, func(chunk []table) error {
		tx, _, err := p.books.Begin(ctx, p.request(p.run, chunk))
		if err == nil {
			tx.Rollback(ctx)
		}
		return err
	})
	if err != nil {
		return err
	}
	var all registry.Refusal
	err = inChunks(tables, func(chunk []table) error {
		w, err := p.check(ctx, chunk)
		if refusal, refused := errors.AsType[registry.Refusal](err); refused {
			all = append(all, refusal...)
			return nil
		}
		if err == nil {
			w.Rollback(ctx)
		}
		return err
	})
	if err == nil && len(all) > 0 {
		return all
	}
	return err
}

// prepareAll makes many tables side by side, after those whose order matters.
func (p *preparation) prepareAll(ctx context.Context, tables []table, connections int) error {
	if len(tables) <= target.Chunk {
		return p.prepare(ctx, tables)
	}
	ordered := only(tables, func(t table) bool { return !t.Apart })
	if err := inChunks(ordered, func(chunk []table) error { return p.prepare(ctx, chunk) }); err != nil {
		return err
	}
	connections = min(max(connections, 1), target.Chunk)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for chunk := range slices.Chunk(only(tables, func(t table) bool { return t.Apart }), target.Chunk/connections) {
		group.Go(func() error { return p.prepare(ctx, chunk) })
	}
	return group.Wait()
}

func (p *preparation) prepare(ctx context.Context, tables []table) error {
	w, err := p.check(ctx, tables)
	if err != nil {
		return err
	}
	defer w.Rollback(ctx)
	var statements []string
	for _, t := range tables {
		if w.entry(t) != nil {
			continue
		}
		pending, err := t.Pending()
		if err != nil {
			return err
		}
		latest := w.status[t.Name].Latest()
		if t.TakesOver && latest.Run != "" {
			statements = append(statements, p.books.TakeOver(p.run, t.Name), p.dropSideTables(t))
		}
		for _, object := range t.Shared {
			statements = append(statements, object.Create)
		}
		entry := books.Entry{Run: p.run, Turn: latest.Turn + 1, Pending: pending, Filling: t.Filling}
		statements = append(append(statements, t.Prepare...), p.books.Enter(t.Name, entry))
	}
	return w.commit(ctx, statements...)
}

// check returns a transaction in which the tables are as Plan saw them, or as the run left them.
func (p *preparation) check(ctx context.Context, tables []table) (*work, error) {
	w, err := p.open(ctx, p.request(p.run, tables), tables, books.Shape)
	if err != nil {
		return nil, err
	}
	var refusal registry.Refusal
	var sound []table
	for _, t := range tables {
		problems := p.changed(w, t)
		if refusal = append(refusal, problems...); len(problems) == 0 {
			sound = append(sound, t)
		}
	}
	problems, err := p.checkRows(ctx, w, sound)
	if refusal = append(refusal, problems...); err == nil && len(refusal) > 0 {
		err = refusal
	}
	if err != nil {
		w.Rollback(ctx)
		return nil, session.Classify(err)
	}
	return w, nil
}

func (p *preparation) changed(w *work, t table) []registry.Problem {
	status, name, shape := w.status[t.Name], t.plan.Spec.Name, t.Shape
	switch entry, latest := w.entry(t), status.Latest(); {
	case entry != nil || p.committed[name] > 0:
		if lost := w.lost(t); lost != nil {
			return lost
		}
		if !t.plan.Exists {
			shape = entry.Shape
		}
	case status.OID != t.OID && latest.OID == status.OID && status.OID != 0,
		t.plan.Exists && t.TakesOver && latest.Run != t.PriorRun && latest.Run != "":
		return []registry.Problem{t.problem("let that run finish, or "+newRunHelp, "run %s has taken `%s` since this one was planned", latest.Run, name)}
	case status.OID != t.OID:
		return []registry.Problem{t.problem(newRunHelp, "`%s` was created, dropped or made anew since this run was planned", name)}
	}
	if slices.ContainsFunc(shape, func(column string) bool { return !slices.Contains(status.Shape, column) }) {
		return []registry.Problem{t.problem(newRunHelp, "a column of `%s` was dropped, renamed or given another type since this run was planned", name)}
	}
	return nil
}

// checkRows finds the tables that were filled before the run began, or that lost rows since.
func (p *preparation) checkRows(ctx context.Context, w *work, tables []table) (problems []registry.Problem, err error) {
	tables = only(tables, func(t table) bool {
		return p.committed[t.plan.Spec.Name] > 0 || w.entry(t) == nil && t.plan.Exists && !t.plan.HadRows
	})
	queries := make([]string, len(tables))
	for i, t := range tables {
		queries[i] = p.count(w, t, min(max(p.committed[t.plan.Spec.Name], 1), sureCount))
	}
	results, err := books.Exec(ctx, w.Tx, queries...)
	if err != nil {
		return nil, err
	}
	for i, t := range tables {
		name, found := t.plan.Spec.Name, firstNumber(results[i])
		wanted := p.committed[name]
		if found == sureCount && wanted > found {
			if found, err = p.countInTime(ctx, w, t, wanted); err != nil {
				return nil, err
			}
		}
		if wanted == 0 && found > 0 {
			problems = append(problems, t.problem(newRunHelp, "`%s` was empty when this run was planned, and now has rows", name))
		} else if found < wanted {
			problems = append(problems, t.problem(newRunHelp, "this run has committed %d rows to `%s`, which now has %d", wanted, name, found))
		}
	}
	return problems, nil
}

func (p *preparation) count(w *work, t table, limit int64) string {
	rows := t.Rows()
	if entry := w.entry(t); entry != nil {
		rows = p.holder(t, entry).Rows()
	}
	return fmt.Sprintf("SELECT count(*) FROM (SELECT FROM %s LIMIT %d) some_rows", rows, limit)
}

// countInTime counts up to wanted, and takes that as the count if time runs out.
func (p *preparation) countInTime(ctx context.Context, w *work, t table, wanted int64) (int64, error) {
	left := time.Until(p.countUntil).Milliseconds()
	if left < 10 {
		return wanted, nil
	}
	results, err := books.Exec(ctx, w.Tx, savepoint, fmt.Sprint("SET LOCAL statement_timeout = ", left), p.count(w, t, wanted))
	if err != nil && (!session.HasCode(err, "57014") || ctx.Err() != nil) {
		return 0, err
	}
	if err == nil {
		wanted = firstNumber(results[2])
	}
	_, err = books.Exec(ctx, w.Tx, rollbackTo, release)
	return wanted, err
}

// firstNumber reads the first value of a result, which is 0 if it is null or absent.
func firstNumber(result *pgconn.Result) int64 {
	if len(result.Rows) == 0 {
		return 0
	}
	n, _ := strconv.ParseInt(string(result.Rows[0][0]), 10, 64)
	return n
}
