package state_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state"
	"github.com/ferry-migrate/ferry/state/pgstate"
)

func TestIDsFromElsewhere(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		maps := store.(registry.IDStore)
		equal(t, must(maps.FindIDs(ctx, "users", []string{"a", "b"})), []int64{0, 0})
		equal(t, len(must(maps.IDMaps(ctx))), 0)
		equal(t, must(maps.GiveIDs(ctx, "users", nil, nil)), []int64{})
		equal(t, b.count(b.tables), 0)

		equal(t, must(maps.GiveIDs(ctx, "users", []string{"a", "b", "c"}, []int64{5, 6, 20})), []int64{5, 6, 20})
		equal(t, must(maps.GiveIDs(ctx, "users", []string{"d", "b"}, []int64{21, 22})), []int64{21, 6})
		equal(t, must(maps.FindIDs(ctx, "users", []string{"d", "none", "a", "d"})), []int64{21, 0, 5, 21})
		equal(t, must(store.LastID(ctx, "users")), 22)
		equal(t, must(store.IDs(ctx, "users", []string{"c", "e"}, 0)), []int64{20, 23})
		// Another process has counted out one of these ids since they were reserved.
		equal(t, must(maps.GiveIDs(ctx, "users", []string{"f", "g"}, []int64{23, 24})), []int64{0, 0})
		equal(t, must(maps.GiveIDs(ctx, "far", []string{"a", "b"}, []int64{math.MaxInt64, 1})), []int64{math.MaxInt64, 1})
		equal(t, must(maps.FindIDs(ctx, "far", []string{"a", "b"})), []int64{math.MaxInt64, 1})
		for _, bad := range [][]int64{nil, {0}, {30, 31}} {
			equal(t, failure(maps.GiveIDs(ctx, "bad", []string{"a"}, bad)) != nil, true)
		}
		equal(t, must(maps.IDMaps(ctx)), []string{"far", "users"})
	})
}

func TestIDsInAnySpacingAreStoredAsGiven(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store, random := t.Context(), b.open(), rand.New(rand.NewPCG(1, 2))
		var keys []string
		var ids []int64
		for id := int64(0); len(ids) < 3000; {
			step := 1 + random.Int64N(3)
			for range 1 + random.IntN(40) {
				id += step
				keys, ids = append(keys, fmt.Sprintf("%0*d", random.IntN(90), id)), append(ids, id)
			}
		}
		for range 2 {
			equal(t, must(store.(registry.IDStore).GiveIDs(ctx, "users", keys, ids)), ids)
		}
		gotKeys, gotIDs := exported(t, store, "users")
		equal(t, gotKeys, keys)
		equal(t, gotIDs, ids)
		equal(t, must(store.LastID(ctx, "users")), slices.Max(ids))
	})
}

func TestOnlyAWriteMigrates(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx := t.Context()
		check(t, b.open().CreateRun(ctx, "old", nil))
		b.count(`delete from ~format where version > 1 returning version`)

		store := b.open()
		equal(t, must(store.Runs(ctx))[0].ID, "old")
		equal(t, b.count(`select max(version) from ~format`), 1)
		check(t, store.Put(ctx, "old", "name", nil))
		equal(t, b.count(`select max(version) from ~format`), state.Format)
	})
}

func TestAnOlderStoreIsReadThroughAReadOnlyConnection(t *testing.T) {
	t.Parallel()
	p := newPostgres(t)
	check(t, p.backend().open().CreateRun(t.Context(), "old", nil))
	p.backend().count(`delete from ~format where version > 1 returning version`)
	store, _ := storeOn(p.pool(func(config *pgxpool.Config) {
		config.ConnConfig.RuntimeParams["default_transaction_read_only"] = "on"
	}))
	equal(t, must(store.Runs(t.Context()))[0].ID, "old")
}

func TestErase(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		ctx, store := t.Context(), b.open()
		leased(t, store)
		for range 2 {
			check(t, store.(registry.Eraser).Erase(ctx))
			check(t, store.Dismiss(ctx, ann.ID))
			is(t, store.Renew(ctx, ann.ID, long), registry.ErrStaleLease)
			equal(t, len(must(store.Runs(ctx))), 0)
			equal(t, b.count(b.tables), 0)
		}

		leased(t, store)
		b.count(`insert into ~format values (99) returning version`)
		is(t, store.(registry.Eraser).Erase(ctx), registry.ErrNewerFormat)
		equal(t, b.count(`select count(*) from ~runs`), 1)
	})
}

func TestEraseLeavesWhatIsNotFerrys(t *testing.T) {
	t.Parallel()
	ctx, p := t.Context(), newPostgres(t)
	must(p.admin.Exec(ctx, `
		create schema shared authorization `+p.role+`; create table shared.notes ();
		create schema unused authorization `+p.role+`; create table unused.runs (); alter table unused.runs owner to `+p.role+`;
		create schema lent; grant all on schema lent, public to `+p.role))
	for _, schema := range []string{"shared", "lent", "public", "unused"} {
		store, _ := pgstate.Backend{}.Open(registry.Scoped[*pgxpool.Pool]{Pool: p.pool(nil), Namespace: schema})
		if schema != "unused" {
			leased(t, store)
		}
		check(t, store.(registry.Eraser).Erase(ctx))
	}
	rows := must(p.admin.Query(ctx, `
		select concat_ws('.', nspname, relname) from pg_namespace n left join pg_class on relnamespace = n.oid
		where nspname !~ '^(pg_|information)' order by 1`))
	equal(t, must(pgx.CollectRows(rows, pgx.RowTo[string])), []string{"lent", "public", "shared.notes", "unused.runs"})
}
