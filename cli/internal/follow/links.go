package follow

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	_ "modernc.org/sqlite" // the driver

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// linkKind says what a link leads from and to.
type linkKind int

const (
	// recordToRows leads from a record to its trace: the keys of its rows, and the values that it joins by.
	recordToRows linkKind = iota
	// rowToRecord leads from a row's key to the record that gives it.
	rowToRecord
	// valueToRecords leads from a join's value to the records that use it.
	valueToRecords
	// joinedToValues leads from a joined record's key to its join values.
	joinedToValues
)

// link is one entry of the file. In a kind that has only one entry for each from, to is empty and value holds the
// answer.
type link struct {
	flow     int
	kind     linkKind
	from, to string
	value    string
}

// links answer what a log can't: which rows a deleted record had, and which records a changed one was joined to.
//
// They are in a file of the work directory, and never in the target's database, since they hold values that the flow may be
// masking. They can be derived again by comparing the flow in full, which a process does if it lacks the run's file.
type links struct {
	db *sql.DB
	// numbers has the number that the file gives each flow. A new plan may put the flows in another order.
	numbers []int
	// generation is stored with each link. A resync starts a new one, and afterwards removes the flow's links of older
	// ones.
	generation atomic.Int64
	// writing allows one write transaction at a time.
	writing sync.Mutex
}

const linksSchema = `
	create table if not exists about (id text not null);
	create table if not exists flows (number integer primary key, name text not null unique);
	create table if not exists links (
		flow integer, kind integer, origin blob, goal blob, value blob not null, generation integer not null,
		primary key (flow, kind, origin, goal)) without rowid`

func openLinks(ctx context.Context, dir string, flows []*flow) (*links, error) {
	path := (&url.URL{Path: filepath.ToSlash(filepath.Join(dir, "links.db"))}).EscapedPath()
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(wal)&_pragma=synchronous(full)&_pragma=busy_timeout(30000)&_pragma=cache_size(-4000)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	l := &links{db: db, numbers: make([]int, len(flows))}
	l.generation.Store(time.Now().UnixNano())
	_, err = db.ExecContext(ctx, linksSchema)
	for i := 0; i < len(flows) && err == nil; i++ {
		if flows[i].hasLinks() {
			err = db.QueryRowContext(ctx, `insert into flows (name) values (?) on conflict do update set name = name returning number`, flows[i].Name).Scan(&l.numbers[i])
		}
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// rename gives the file a new ID, so that an older copy of it is not trusted later, and reports whether the file had
// the old ID. The file keeps the old ID too, in case this process dies before the run's state has the new one.
func (l *links) rename(ctx context.Context, old, id string) (had bool, err error) {
	if _, err = l.db.ExecContext(ctx, `delete from about where id <> ?`, old); err == nil {
		err = l.db.QueryRowContext(ctx, `select exists (select 1 from about)`).Scan(&had)
	}
	if err == nil {
		_, err = l.db.ExecContext(ctx, `insert into about values (?)`, id)
	}
	return had, err
}

// RemoveLinks frees the disk that a run's links take.
func RemoveLinks(dir string) {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		_ = os.Remove(filepath.Join(dir, "links.db"+suffix)) // there may be none
	}
}

func (l *links) close() {
	if l != nil {
		_ = l.db.Close() // every change is committed
	}
}

// change removes some links, and then adds or replaces others, in one commit.
func (l *links) change(ctx context.Context, remove, add []link) error {
	if len(remove)+len(add) == 0 {
		return nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	// The driver would watch the context for each statement, which costs more than the statement.
	ctx = context.WithoutCancel(ctx)
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return linksFailed(err)
	}
	defer tx.Rollback()
	run := func(statement string, all []link, more func(link) []any) error {
		slices.SortStableFunc(all, func(a, b link) int { return cmp.Or(a.flow-b.flow, int(a.kind-b.kind), strings.Compare(a.from, b.from)) })
		prepared, err := tx.PrepareContext(ctx, statement)
		for i := 0; i < len(all) && err == nil; i++ {
			one := all[i]
			_, err = prepared.ExecContext(ctx, append([]any{l.numbers[one.flow], int(one.kind), blob(one.from), blob(one.to)}, more(one)...)...)
		}
		return err
	}
	generation := l.generation.Load()
	if err = run(`delete from links where flow = ? and kind = ? and origin = ? and goal = ?`, remove, func(link) []any { return nil }); err == nil {
		err = run(`replace into links values (?, ?, ?, ?, ?, ?)`, add, func(one link) []any { return []any{blob(one.value), generation} })
	}
	if err == nil {
		err = tx.Commit()
	}
	return linksFailed(err)
}

// blob appends a zero byte, since the driver may store an empty value as a null.
func blob(text string) []byte { return append([]byte(text), 0) }

// originsToAQuery is how many origins one query looks up. That is enough to make the query's own cost small. More would
// be slow, since the driver's time to bind parameters grows with the square of their count.
const originsToAQuery = 50

var findLinksSQL = func() string {
	rows := make([]string, originsToAQuery)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, ?)", i)
	}
	return "select column1, goal, value from (values " + strings.Join(rows, ", ") + ") cross join links where flow = ? and kind = ? and origin = column2"
}()

// find visits the links of one kind that lead from each origin, with that origin's index. visit must not use the links,
// since there is one connection.
func (l *links) find(ctx context.Context, flow int, kind linkKind, origins []string, visit func(i int, to, value []byte) error) error {
	if len(origins) == 0 {
		return nil
	}
	unwatched := context.WithoutCancel(ctx)
	query, err := l.db.PrepareContext(unwatched, findLinksSQL)
	if err != nil {
		return linksFailed(err)
	}
	defer query.Close()
	for first := 0; first < len(origins); first += originsToAQuery {
		arguments := make([]any, originsToAQuery, originsToAQuery+2) // a null finds nothing
		for i, origin := range origins[first:min(first+originsToAQuery, len(origins))] {
			arguments[i] = blob(origin)
		}
		rows, err := query.QueryContext(unwatched, append(arguments, l.numbers[flow], int(kind))...)
		if err != nil {
			return linksFailed(err)
		}
		var place int
		var to, value sql.RawBytes
		for err == nil && rows.Next() {
			if err = linksFailed(rows.Scan(&place, &to, &value)); err == nil {
				err = visit(first+place, to[:len(to)-1], value[:len(value)-1])
			}
		}
		if err = cmp.Or(err, linksFailed(errors.Join(rows.Err(), rows.Close())), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// renew begins a generation.
func (l *links) renew() {
	if l != nil {
		l.generation.Add(1)
	}
}

// prune removes a flow's links of all other generations.
func (l *links) prune(ctx context.Context, flow int) error {
	_, err := l.db.ExecContext(ctx, `delete from links where flow = ? and generation <> ?`, l.numbers[flow], l.generation.Load())
	return linksFailed(err)
}

func linksFailed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the links in the work directory: %w", err)
}

// openLinks opens the run's links. If the file is not the one that the last process used, the next round resyncs the
// flows to build them again.
func (f *Follower) openLinks(ctx context.Context, dir string) (err error) {
	state, id, current := f.journal.Following, rand.Text(), false
	if f.links, err = openLinks(ctx, dir, f.flows); err == nil {
		current, err = f.links.rename(ctx, state.Links, id)
	}
	if err != nil {
		return diag.NotWritten("the links", err)
	}
	for i := 0; i < len(f.flows) && !current; i++ {
		fl := f.flows[i]
		if fl.HoldsOthers() && state.Links != "" {
			return diag.List{diag.New(diag.FollowingStopped, fl.Config.Name.At, "only the links in another work directory say which rows of `%s` are this run's", fl.Targets[0].Spec.Name).
				WithHelp("resume with that work directory; or pass --accept-changes, and the rows of records that were deleted meanwhile will stay, and be counted")}
		}
		if fl.hasLinks() {
			state.AddResync(fl.Name)
		}
	}
	state.Links = id
	return f.save(ctx, state)
}
