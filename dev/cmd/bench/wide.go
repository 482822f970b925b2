package main

import (
	"fmt"
	"time"
)

// wideWorkloads try ferry on other shapes of data and other kinds of job, each beside the plainest
// way to do the same with the servers' own tools.
func wideWorkloads() []workload {
	workloads := wideJobs()
	for _, w := range workloads {
		for i, peer := range w.peers {
			// ferry ends a load with ANALYZE, which in a small or wide table takes longer than the load.
			if peer.name == floorName && w.only.script == "" {
				w.peers[i] = peer.then(analyze)
			}
		}
	}
	return workloads
}

func wideJobs() []workload {
	keys := dataset{system: postgres, script: "keys.sql", rows: 1_000_000}
	invoices := dataset{system: postgres, script: "invoices.sql", rows: 200_000}
	fewerEvents := dataset{system: postgres, script: "events.sql", rows: 500_000}

	fileState := copyOf("file-state", events(), "events", byHalves)
	fileState.fileState = true
	distant := copyOf("20ms-link", events(), "events", byHalves)
	distant.latency = 20 * time.Millisecond

	return []workload{
		copyOf("uuid-keys", keys, "by_uuid", "'80000000-0000-0000-0000-000000000000'"),
		copyOf("text-keys", keys, "by_text", "'8'"),
		copyOf("300-columns", dataset{system: postgres, script: "wide.sql", rows: 100_000}, "wide", byHalves),
		copyOf("megabyte-rows", dataset{system: postgres, script: "large.sql", rows: 300}, "large", byHalves),
		fileState, distant, deepDocuments(),
		intoOldRows("upsert", fewerEvents, floorOf(halves(byHalves, `psql -c "CREATE TEMP TABLE new (LIKE events)" -c "COPY new FROM STDIN (FORMAT binary)" \
			-c "INSERT INTO events TABLE new ON CONFLICT (id) DO UPDATE SET ($COLUMNS_OF_EVENTS) = ROW(excluded.*)"`, "TABLE events"))),
		intoOldRows("replace", fewerEvents, floorOf(`psql -c "CREATE TABLE new (LIKE events)" "$TARGET_URL"; `+halves(byHalves, copyIn("new"), "TABLE events")+
			`; psql -c "DELETE FROM events; INSERT INTO events TABLE new; DROP TABLE new" "$TARGET_URL"`)),
		nested("join-lookup", invoices, "lines"),
		nested("join-staged", invoices, "unindexed_lines"),
		expressions(fewerEvents), idFor(keys), toMongo(invoices),
		{
			name: "verify", source: events(), target: postgres, flows: copyFlow("events", "insert"), checks: []string{"TABLE events"},
			only: contender{before: `"$FERRY" run --no-verify | sed -n 's/^run //p' > id`, script: `"$FERRY" verify "$(cat id)"`},
			peers: []contender{{
				name: floorName, needs: []string{"psql", "pg_dump"}, before: pgDump().script,
				script: `read_all() { psql -c "COPY events TO STDOUT (FORMAT binary)" "$1" | cksum; }; read_all "$SOURCE_URL" & read_all "$TARGET_URL"; wait $!`,
			}},
		},
		{
			name: "init", source: dataset{system: postgres, script: "thousand.sql"}, target: postgres,
			only:  contender{script: `"$FERRY" init; test "$(find ferry/flows -type f | wc -l)" -eq 1000`},
			peers: []contender{floorOf(`pg_dump --schema-only "$SOURCE_URL"`)},
		},
	}
}

func copyFlow(table, mode string) string {
	return fmt.Sprintf(`flows: [{name: %[1]s, from: source.%[1]s, sink: target, mode: %s, to: {%[1]s: {columns: "*"}}}]`, table, mode)
}

func copyOf(name string, source dataset, table, middle string) workload {
	return workload{
		name: name, source: source, target: postgres, flows: copyFlow(table, "insert"),
		peers: []contender{floor(table, middle)}, checks: []string{"TABLE " + table},
	}
}

// intoOldRows loads a target that has half of the keys already, with other values.
func intoOldRows(mode string, source dataset, peer contender) workload {
	peer.script = "COLUMNS_OF_EVENTS=id,account,kind,title,body,priority,attempts,bytes,score,amount,settled,due,seen,created,meta; " + peer.script
	return workload{
		name: mode, source: source, target: postgres, flows: copyFlow("events", mode), peers: []contender{peer}, checks: []string{"TABLE events"},
		before: `psql -q -v rows=$((ROWS / 2)) -f <(sed "s/'Event '/'Old '/" "$DATA/events.sql") "$TARGET_URL"`,
	}
}

// computed is a job whose floor has the source's server compute a query with the key `id`.
func computed(name string, source dataset, flows, columns, query string) workload {
	peer := floorOf(halves(byHalves, copyIn("result"), query) + `; psql -c "ALTER TABLE result ADD PRIMARY KEY (id)" "$TARGET_URL"`)
	peer.before = `psql -c "CREATE TABLE result (` + columns + `)" "$TARGET_URL"`
	return workload{
		name: name, source: source, target: postgres, flows: flows, peers: []contender{peer},
		expected: peer.before + "; " + peer.script, checks: []string{"TABLE result"},
	}
}

func nested(name string, source dataset, lines string) workload {
	return computed(name, source, `flows:
  - name: invoices
    from: [{entity: source.invoices, as: i}, {entity: source.`+lines+`, as: l, join: {cardinality: many, keys: {invoice: i.id}}}]
    sink: target
    to: {result: {key: [id], columns: {id: id, customer: customer, lines: {nest: l, order_by: [line], columns: {sku: sku, qty: qty}}}}}`,
		"id int, customer text, lines jsonb",
		`SELECT id, customer, jsonb_agg(jsonb_build_object('sku', sku, 'qty', qty) ORDER BY line) FROM invoices JOIN `+lines+` ON invoice = id GROUP BY id`)
}

func expressions(source dataset) workload {
	flows, columns, query := "flows:\n  - name: events\n    from: source.events\n    sink: target\n    to:\n      result:\n        key: [id]\n        columns:\n          id: id\n", "id bigint", "SELECT id"
	for i, c := range []struct{ expr, kind string }{
		{`upper(kind) || '-' || lpad(attempts::text, 5, '0')`, "text"},
		{`regexp_replace(title, '[0-9]+', 'N', 'g')`, "text"},
		{`md5(coalesce(body, ''))`, "text"},
		{`round(amount * 1.19 / 3, 2)`, "numeric"},
		{`date_trunc('hour', created at time zone 'Europe/Berlin')`, "timestamp"},
		{`case when settled and score > 100 then split_part(title, ' ', 2) when title ilike '%7%' then 'seven' end`, "text"},
	} {
		flows += fmt.Sprintf("          c%d: %q\n", i, c.expr)
		columns += fmt.Sprintf(", c%d %s", i, c.kind)
		query += fmt.Sprintf(", %s AS c%d", c.expr, i)
	}
	return computed("expressions", source, flows, columns, query+" FROM events")
}

// idFor's floor also keeps a map that can be looked up by the old key.
func idFor(source dataset) workload {
	script := halves("'80000000-0000-0000-0000-000000000000'", copyIn("old"), "SELECT id, name FROM by_uuid") + `; psql "$TARGET_URL" \
		-c "CREATE TABLE map AS SELECT id AS key, row_number() OVER () AS id FROM old" -c "ALTER TABLE map ADD PRIMARY KEY (key)" \
		-c "CREATE TABLE result AS SELECT map.id, name FROM old JOIN map ON key = old.id" -c "ALTER TABLE result ADD PRIMARY KEY (id)"`
	peer := floorOf(`psql -c "CREATE TABLE old (id uuid, name text)" "$TARGET_URL"; ` + script)
	return workload{
		name: "id_for", source: source, target: postgres, peers: []contender{peer},
		flows:    `flows: [{name: accounts, from: source.by_uuid, sink: target, to: {result: {key: [id], columns: {id: "id_for('result', id)", name: name}}}}]`,
		expected: peer.script, checks: []string{"SELECT name FROM result", "SELECT count(DISTINCT id) FROM result"},
	}
}

func toMongo(source dataset) workload {
	peer := contender{
		name: "mongoimport", needs: []string{"psql", "mongoimport"},
		script: `psql -qAt -v FETCH_COUNT=10000 -c "SELECT json_build_object('_id', id, 'customer', customer, 'region', region) FROM invoices" "$SOURCE_URL" |
			mongoimport --uri "$TARGET_URL" --collection invoices --numInsertionWorkers 2`,
	}
	return workload{name: "to-mongo", source: source, target: mongo, flows: copyFlow("invoices", "insert"), peers: []contender{peer}, expected: peer.script, checks: []string{"invoices"}}
}

func deepDocuments() workload {
	return workload{
		name: "deep-documents", source: dataset{system: mongo, script: "deep.sql", collection: "deep", rows: 200_000}, target: postgres,
		flows: copyFlow("deep", "insert"), peers: []contender{ingestr("$MONGO_URL", "$SOURCE_DATABASE.deep", "deep")},
		expected: `psql -qAt -v rows=$ROWS -f "$DATA/deep.sql" "$TARGET_URL" | psql "$TARGET_URL" -c "CREATE TEMP TABLE documents (d jsonb)" -c "COPY documents FROM STDIN" \
			-c "CREATE TABLE deep AS SELECT d->>'_id' AS _id, d->'tree' AS tree FROM documents"`,
		checks: []string{"SELECT _id::text, tree::jsonb FROM deep"},
	}
}
