package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

type system string

const (
	postgres system = "postgres"
	mongo    system = "mongo"
)

// dataset is what a source holds. Its script is a file of dev/bench/data, which psql runs with the
// variable `rows`. For MongoDB, the script prints the collection's documents as Extended JSON.
type dataset struct {
	system     system
	script     string
	collection string
	rows       int
}

// workload is one job. Its scripts are for bash, and see SOURCE_URL, SOURCE_DATABASE, TARGET_URL,
// TARGET_DATABASE, MONGO_URL (with no database), ROWS, and DATA (the path of dev/bench/data).
type workload struct {
	name   string
	source dataset
	target system
	// flows is a flows file, or the name of one in dev/bench/flows, for `ferry run`. Without one, the
	// command is `ferry copy`.
	flows string
	// only, if it has a script, is ferry's one contender in place of those commands.
	only contender
	// fileState keeps the state in a file, whatever -state says.
	fileState bool
	// smallCache puts the source on a server whose cache is smaller than its data.
	smallCache bool
	// latency is added to each round trip to the source's server.
	latency time.Duration
	// sourceOptions are more keys of the source's connection, as in "infer: 1000".
	sourceOptions string
	// before is a script that prepares each fresh target, untimed.
	before string
	// live, if set, follows a source. Each run then gets an empty source, which before fills.
	live  *live
	peers []contender
	// expected is a script that fills a target with the right result. Without one, that is the source.
	expected string
	// checks are queries, or for a MongoDB target collections, that must equal the right result's.
	checks []string
}

// contender is one way to do a workload.
type contender struct {
	name string
	// needs are the programs without which it is left out.
	needs []string
	// Only script is timed.
	before, script, after string
	// inGo, in a live workload, readies a floor that no script can do, and returns the part that is timed.
	inGo func(context.Context, liveRun) (timed func() error, err error)
}

func events() dataset { return dataset{system: postgres, script: "events.sql", rows: 2_000_000} }

func workloads() []workload {
	return slices.Concat(mainWorkloads(), scatteredWorkloads(), liveWorkloads(), commandWorkloads(), wideWorkloads(), schemaWorkloads(), remodelWorkloads())
}

func mainWorkloads() []workload {
	orders := dataset{system: mongo, script: "orders.sql", collection: "orders", rows: 1_000_000}
	many := dataset{system: postgres, script: "many.sql"}

	const (
		landed   = `psql -qAt -v rows=$ROWS -f "$DATA/orders.sql" "$TARGET_URL" | psql -q -f "$DATA/landed.sql" "$TARGET_URL"`
		splitSQL = `psql -q -v ON_ERROR_STOP=1 -f "$DATA/split-by-sql.sql" "$TARGET_URL"`
	)
	land := workload{
		name: "land", source: orders, target: postgres, flows: "land.yaml",
		peers:    []contender{ingestr("$MONGO_URL", "$SOURCE_DATABASE.orders", "orders")},
		expected: landed + `; psql -q -c "ALTER TABLE landed RENAME TO orders" "$TARGET_URL"`,
		// The casts let each tool choose its types.
		checks: []string{`SELECT _id, number::bigint, status, trim_scale(total::numeric), weight::float8, gift, note,
			placed::timestamptz, customer::jsonb, to_jsonb(items) FROM orders`},
	}
	sampled := land
	sampled.name, sampled.sourceOptions = "land-sampled", "infer: 1000"
	distant := land
	distant.name, distant.latency = "land-20ms", 20*time.Millisecond

	return []workload{
		{
			name: "copy", source: events(), target: postgres, flows: "copy.yaml",
			peers:  []contender{floor("events", byHalves), floor("events", byHalves).analyzed(), ingestr("$SOURCE_URL", "public.events", "events"), pgcopydb(), pgDump()},
			checks: []string{"TABLE events"},
		},
		land,
		sampled,
		distant,
		{
			name: "split", source: orders, target: postgres, flows: "split.yaml",
			peers:    []contender{ingestr("$MONGO_URL", "$SOURCE_DATABASE.orders", "landed").then(splitSQL)},
			expected: landed + "; " + splitSQL,
			checks: []string{
				"TABLE orders", "TABLE items",
				"SELECT conrelid::regclass, contype FROM pg_constraint WHERE contype IN ('p', 'f') AND connamespace = 'public'::regnamespace",
			},
		},
		{
			name: "many", source: many, target: postgres,
			peers:  []contender{ingestr("$SOURCE_URL", "public.t$n", "t$n").forEach("n in {1..200}"), pgcopydb(), pgDump(), pgDump().analyzed()},
			checks: numbered("TABLE t%d", 200),
		},
		{
			name: "whole", source: dataset{system: postgres, script: "whole.sql", rows: 1_000_000}, target: postgres,
			peers: []contender{pgRestore().analyzed(), pgDump(), pgcopydb()},
			checks: []string{
				"TABLE customers", "TABLE invoices", "TABLE log", "TABLE log_2021", "TABLE unpaid", "TABLE revenue",
				"SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'", "SELECT tgname FROM pg_trigger WHERE NOT tgisinternal",
				"SELECT conname, convalidated FROM pg_constraint WHERE connamespace = 'public'::regnamespace",
				"SELECT sequencename, last_value FROM pg_sequences WHERE schemaname = 'public'",
			},
		},
		{
			name: "clone", source: orders, target: mongo, flows: "land.yaml",
			peers:  []contender{mongodump()},
			checks: []string{"orders"},
		},
	}
}

func numbered(format string, count int) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = fmt.Sprintf(format, i+1)
	}
	return texts
}
