package histories

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// The target's tables. Flows write people and perhaps tags. Only the application writes votes.
const peopleTable, tagsTable, votesTable = "people", "tags", "votes"

// row is one of any table. No flow writes a note.
type row struct {
	table      string
	id, person int64
	name, note string
}

func (r row) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %d/%d %s %s", r.table, r.id, r.person, r.name, r.note))
}

func byText(a, b row) int { return cmp.Compare(a.String(), b.String()) }

// target is what the system's own driver sees.
type target struct {
	rows []row
	// columns has an entry for each table, with its columns and their types.
	columns map[string][]string
	// keys names the primary keys, foreign keys and indexes that hold, where a sink may put them off.
	keys []string
	// sequence is where the generator of people's ids stands.
	sequence int64
}

// system is a database that is used for one history after another.
type system interface {
	// connection is the target's entry in a config, less its name.
	connection() string
	reset() error
	look() (target, error)

	// The rest is the application. It gets errBlocked if a frozen process has a lock in its way.

	// create makes the tables, in place of any that are there.
	create(layout) error
	// insert adds a row. With the id 0 the system chooses one, or else the application takes the highest and adds 1.
	insert(row) error
	update(id int64, column, value string) error
	// remove deletes a person, with what refers to it.
	remove(id int64) error
	truncate(restartIDs bool) error
	// alter gives people a column `spare`, or gives that another type.
	alter() error
}

var (
	errBlocked   = errors.New("blocked by a lock")
	errDuplicate = errors.New("a duplicate key")
)

// kind is a sink under test.
type kind struct {
	name  string
	modes []core.Mode
	open  func(*testing.T) system
}

// atomic reports whether the system has transactions, as offering to append says.
func (k kind) atomic() bool { return slices.Contains(k.modes, core.ModeAppend) }

var kinds = []kind{
	{"postgres", []core.Mode{core.ModeInsert, core.ModeAppend, core.ModeUpsert, core.ModeReplace, core.ModeSync}, func(t *testing.T) system { return openPostgres(t) }},
	{"mongo", []core.Mode{core.ModeInsert, core.ModeUpsert, core.ModeReplace, core.ModeSync}, openMongo},
	{"sqlite", []core.Mode{core.ModeInsert, core.ModeAppend, core.ModeSync}, openSQLite},
}

// sqlSystem is PostgreSQL, or SQLite if it has a path.
type sqlSystem struct {
	db        *sql.DB
	url, path string
}

func openPostgres(t *testing.T) *sqlSystem {
	scratch := testkit.NewPostgres(t)
	db, err := sql.Open("pgx", scratch.URL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return &sqlSystem{db: db, url: scratch.URL}
}

func openSQLite(t *testing.T) system {
	s := &sqlSystem{path: filepath.Join(t.TempDir(), "target.db")}
	s.db = openFile(s.path)
	t.Cleanup(func() { _ = s.db.Close() })
	return s
}

func openFile(path string) *sql.DB {
	db, _ := sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)&_pragma=synchronous(off)") // it only keeps the name
	return db
}

func (s *sqlSystem) pick(postgres, sqlite string) string {
	if s.path == "" {
		return postgres
	}
	return sqlite
}

func (s *sqlSystem) connection() string {
	return s.pick(fmt.Sprintf("type: postgres, url: %q", s.url), fmt.Sprintf("type: sqlite, path: %q", s.path))
}

func (s *sqlSystem) reset() error {
	if s.path == "" {
		return s.resetPostgres()
	}
	err := s.db.Close()
	for _, suffix := range []string{"", "-wal", "-shm"} {
		err = errors.Join(err, os.RemoveAll(s.path+suffix))
	}
	s.db = openFile(s.path)
	return err
}

// resetPostgres keeps the state store's tables, which take longer to make than a history does to run.
func (s *sqlSystem) resetPostgres() error {
	others, err := texts(s.db, `select format('%I.%I', schemaname, tablename) from pg_tables
		where schemaname = 'public' or schemaname = '_ferry' and tablename <> all ($1) and tablename <> 'format'`, stateTables)
	if err == nil && len(others) > 0 {
		_, err = s.db.Exec(`drop table ` + strings.Join(others, ", ") + ` cascade`)
	}
	return errors.Join(err, stateStore{s.db, "_ferry."}.erase())
}

func texts(db *sql.DB, query string, args ...any) (all []string, _ error) {
	err := eachRow(db, query, args, func(rows *sql.Rows) error {
		all = append(all, "")
		return rows.Scan(&all[len(all)-1])
	})
	return all, err
}

func eachRow(db *sql.DB, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := db.Query(query, args...)
	if err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (s *sqlSystem) columns() (map[string][]string, error) {
	columns := map[string][]string{}
	return columns, eachRow(s.db, s.pick(
		`select relname, attname || ' ' || format_type(atttypid, atttypmod) from pg_class c join pg_attribute on attrelid = c.oid
		where c.oid in (to_regclass('people'), to_regclass('tags'), to_regclass('votes')) and attnum > 0 and not attisdropped order by attnum`,
		`select s.name, c.name || ' ' || c.type from sqlite_schema s, pragma_table_info(s.name) c where s.name in ('people', 'tags', 'votes')`,
	), nil, func(rows *sql.Rows) error {
		var table, column string
		err := rows.Scan(&table, &column)
		columns[table] = append(columns[table], column)
		return err
	})
}

func hasColumn(columns []string, name string) bool {
	return slices.ContainsFunc(columns, func(column string) bool { return strings.HasPrefix(column, name+" ") })
}

func (s *sqlSystem) look() (t target, err error) {
	if t.columns, err = s.columns(); err != nil || len(t.columns) == 0 {
		return t, err
	}
	var queries []string
	for table, columns := range t.columns {
		or := func(column, absent string) string {
			if hasColumn(columns, column) {
				return "coalesce(" + column + ", " + absent + ")"
			}
			return absent
		}
		queries = append(queries, fmt.Sprintf(`select '%s', id, %s, %s, %s from %[1]s`, table, or("person", "0"), or("name", "''"), or("note", "''")))
	}
	err = eachRow(s.db, strings.Join(slices.Sorted(slices.Values(queries)), " union all "), nil, func(rows *sql.Rows) error {
		var r row
		err := rows.Scan(&r.table, &r.id, &r.person, &r.name, &r.note)
		t.rows = append(t.rows, r)
		return err
	})
	if err != nil || s.path != "" {
		return t, err
	}
	t.keys, err = texts(s.db, `
		select conrelid::regclass || ' ' || contype::text from pg_constraint
		where conrelid in (to_regclass('people'), to_regclass('tags'), to_regclass('votes')) and contype in ('p', 'f') and convalidated
		union all select 'people index' where to_regclass('people_name') is not null order by 1`)
	return t, errors.Join(err, s.db.QueryRow(`select coalesce(pg_sequence_last_value(to_regclass('people_id_seq')), 0)`).Scan(&t.sequence))
}

// exec runs statements in one transaction, which gives up at a lock.
func (s *sqlSystem) exec(statements ...string) error {
	tx, err := s.db.BeginTx(context.Background(), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if _, err = tx.Exec(s.pick(`set local lock_timeout = '100ms';`, "") + strings.Join(statements, ";")); err == nil {
		return tx.Commit()
	}
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return cmp.Or(map[string]error{"55P03": errBlocked, "23505": errDuplicate}[failure.Code], err)
	}
	return err
}

// each returns a statement for each of the tables that is there, referring tables first.
func (s *sqlSystem) each(statement func(table string) string) (statements []string, _ error) {
	columns, err := s.columns()
	for _, table := range []string{votesTable, tagsTable, peopleTable} {
		if columns[table] != nil {
			statements = append(statements, statement(table))
		}
	}
	return statements, err
}

func (s *sqlSystem) create(l layout) error {
	statements, err := s.each(func(table string) string { return `drop table ` + table })
	personID, tagID, refers, note := "bigint", "bigint", "", "note text"
	if l.keyed() {
		personID, tagID, refers = s.pick("bigserial", "integer")+" primary key", "bigint primary key", " references people"
	}
	if l.stamped {
		note += " default " + s.pick("left(md5(random()::text), 8)", "(hex(randomblob(4)))")
	}
	statements = append(statements, `create table people (id `+personID+`, name text, `+note+`, spare text)`, `create index people_name on people (name)`)
	if l.tags {
		statements = append(statements, `create table tags (id `+tagID+`, person bigint`+refers+`, name text)`)
	}
	if l.votes {
		statements = append(statements, `create table votes (id bigint, person bigint references people on delete cascade, name text)`)
	}
	return cmp.Or(err, s.exec(statements...))
}

func (s *sqlSystem) insert(r row) error {
	if r.table != peopleTable {
		return s.exec(fmt.Sprintf(`insert into %s (id, person, name) values (%d, %d, '%s')`, r.table, r.id, r.person, r.name))
	}
	id := fmt.Sprint(r.id)
	if r.id == 0 {
		id = s.pick(`coalesce(nextval(to_regclass('people_id_seq')), `, `(`) + `(select coalesce(max(id), 0) + 1 from people))`
	}
	return s.exec(fmt.Sprintf(`insert into people (id, name) values (%s, '%s')`, id, r.name))
}

func (s *sqlSystem) update(id int64, column, value string) error {
	return s.exec(fmt.Sprintf(`update people set %s = '%s' where id = %d`, column, value, id))
}

func (s *sqlSystem) remove(id int64) error {
	statements, err := s.each(func(table string) string {
		return fmt.Sprintf(`delete from %s where %s = %d`, table, map[bool]string{true: "id", false: "person"}[table == peopleTable], id)
	})
	return cmp.Or(err, s.exec(statements...))
}

func (s *sqlSystem) truncate(restartIDs bool) error {
	statements, err := s.each(func(table string) string { return `delete from ` + table })
	if s.path == "" && restartIDs {
		statements = append(statements, `truncate people restart identity cascade`)
	}
	return cmp.Or(err, s.exec(statements...))
}

func (s *sqlSystem) alter() error {
	columns, err := s.columns()
	if !hasColumn(columns[peopleTable], "spare") {
		return cmp.Or(err, s.exec(`alter table people add spare text`))
	}
	other := "text"
	if slices.ContainsFunc(columns[peopleTable], func(column string) bool { return strings.EqualFold(column, "spare text") }) {
		other = "bigint"
	}
	return s.exec(`alter table people drop spare`, `alter table people add spare `+other)
}

// stateStore is a state store's tables, seen through the database's own driver.
type stateStore struct {
	db     *sql.DB
	prefix string
}

var stateTables = []string{"runs", "run_values", "owners", "claims", "partitions", "dead_letters", "ids", "id_maps", "entries"}

func (s stateStore) exists() (bool, error) {
	query := `select name from sqlite_schema where name = '_ferry_owners'`
	if s.prefix == "_ferry." {
		query = `select 'yes' where to_regclass('_ferry.owners') is not null`
	}
	found, err := texts(s.db, query)
	return len(found) > 0, err
}

func (s stateStore) exec(statements string) error {
	exists, err := s.exists()
	if exists {
		_, err = s.db.Exec(strings.ReplaceAll(statements, "@", s.prefix))
	}
	return err
}

func (s stateStore) erase() error {
	return s.exec(`delete from @` + strings.Join(stateTables, `; delete from @`))
}

// lapse makes every process's ownership expire.
func (s stateStore) lapse() error { return s.exec(`update @owners set expires = 0`) }

// ids lists those that id_for has given.
func (s stateStore) ids() (ids []int64, _ error) {
	exists, err := s.exists()
	if !exists {
		return nil, err
	}
	err = eachRow(s.db, `select id from `+s.prefix+`ids order by id`, nil, func(rows *sql.Rows) error {
		ids = append(ids, 0)
		return rows.Scan(&ids[len(ids)-1])
	})
	return ids, err
}
