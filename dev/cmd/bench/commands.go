package main

// commandWorkloads time the commands that work on a target which is loaded already, or on no target.
func commandWorkloads() []workload {
	const (
		load = `"$FERRY" run --no-verify --id first`
		// One row in a hundred is made to differ: most by a value, and some by being absent or extra.
		spoil = `psql -q "$TARGET_URL" -c "UPDATE events SET attempts = attempts + 1 WHERE id % 125 = 1" -c "DELETE FROM events WHERE id % 1000 = 500" \
			-c "INSERT INTO events (id, account, kind, created) SELECT -g, gen_random_uuid(), 'extra', now() FROM generate_series(1, $ROWS / 1000) g" -c "VACUUM events"`
		sync = `"$FERRY" run --mode sync --no-verify`
	)
	flows, checks := copyFlow("events", "insert"), []string{"TABLE events"}
	verify := ferryAsPeer("ferry verify", load, `"$FERRY" verify first`)
	orders := dataset{system: mongo, script: "orders.sql", collection: "orders", rows: 1_000_000}
	return []workload{
		{
			name: "sync", source: events(), target: postgres, flows: flows, checks: checks,
			only: contender{before: load + "; " + spoil, script: sync}, peers: []contender{verify},
		},
		{
			name: "compare", source: events(), target: postgres, flows: flows, checks: checks,
			only: contender{before: load + "; " + spoil, script: `"$FERRY" compare || test $? = 7`, after: sync}, peers: []contender{verify},
		},
		{
			name: "profile", source: orders, target: postgres, flows: copyFlow("orders", "insert"),
			only: contender{script: `"$FERRY" profile | grep -c customer`}, peers: []contender{ferryAsPeer("ferry run --dry-run", "", `"$FERRY" run --dry-run`)},
		},
	}
}

// ferryAsPeer is another of ferry's own commands, to hold one against.
func ferryAsPeer(name, before, script string) contender {
	return contender{name: name, needs: []string{"bash"}, before: before, script: script}
}
