package main

// schemaWorkloads are whole databases whose cost is in their objects, not their rows. For chain and tables, the
// dataset's rows are its number of tables, so -scale shows how the cost grows.
func schemaWorkloads() []workload {
	const (
		keys = "SELECT conname, convalidated FROM pg_constraint WHERE connamespace = 'public'::regnamespace"
		// One query for every table's rows would need more locks than the server has, so this reads each tenth table.
		rows = `SELECT tablename, query_to_xml(format('SELECT * FROM %I ORDER BY id', tablename), true, true, '')::text
			FROM pg_tables WHERE schemaname = 'public' AND tablename LIKE '%1'`
	)
	copied := func(name, script string, size int, checks ...string) workload {
		return workload{
			name: name, source: dataset{system: postgres, script: script, rows: size}, target: postgres,
			peers: []contender{pgDump(), pgDump().analyzed()}, checks: checks,
		}
	}
	return []workload{
		copied("chain", "chain.sql", 1_000, keys, rows),
		copied("5000-tables", "tables.sql", 5_000, keys, rows),
		copied("large-objects", "objects.sql", 5_000, "TABLE files", "SELECT oid, md5(lo_get(oid)) FROM pg_largeobject_metadata"),
	}
}
