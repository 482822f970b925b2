package main

// steadyWorkloads measure a follower that is at work while the source is written. Their seconds are those of the
// lag, of the source's writers, and of the pause.
func steadyWorkloads() []workload {
	const (
		// At full scale, it writes for twelve seconds and watches for eleven.
		lag = pgbench + ` -R 2000 -T $((2 + ROWS / 100000)) "$SOURCE_URL" &
			sleep 0.5
			psql -qAt -v ON_ERROR_STOP=1 -v seconds=$((ROWS / 100000 + 1)) -f "$DATA/lag.sql" "$TARGET_URL" > seconds
			wait $!`
		writes = `TIMEFORMAT=%R; { time ` + pgbench + ` -t $((ROWS / 50)) "$SOURCE_URL" 2>&1; } 2> seconds`
		// The writer ends at the first write that the fence refuses.
		pause = `{ PGOPTIONS='-c synchronous_commit=off' pgbench -n -R 2000 -T 600 -D rows=$ROWS -f "$DATA/churn-step.sql" "$SOURCE_URL" 2> refusal || true
				echo $EPOCHREALTIME > stopped; } &
			sleep 1
			"$FERRY" cutover bench --yes | while read -r line; do
				if [[ $line == 'the application may move'* && ! -e moved ]]; then echo $EPOCHREALTIME > moved; fi
			done
			wait $! $follower
			grep -q 'takes no more writes' refusal
			psql -At -c "SELECT $(< moved) - $(< stopped)" "$TARGET_URL" > seconds`
	)
	followed := func(script string) *live {
		return &live{ferry: withAndWithoutVerifying(ferryCopy, func(command string) contender {
			stop := "\nkill $follower; wait $follower || true"
			return contender{before: command + " --once", script: whileFollowing(command, script+stop), after: command + " --once"}
		})}
	}
	unfollowed := floorOf(writes)
	unfollowed.after = `pg_dump "$SOURCE_URL" | psql -q "$TARGET_URL"`
	all := []workload{
		{name: "lag", before: seedPgbench, checks: pgbenchTables(), live: followed(lag), peers: []contender{logicalReplication(lag)}},
		{name: "source-load", before: seedPgbench, checks: pgbenchTables(), live: followed(writes), peers: []contender{unfollowed, logicalReplication(writes)}},
		{
			name: "pause", before: seedEvents, flows: "copy.yaml", checks: []string{"TABLE events"},
			live: &live{ferry: []contender{{name: "ferry", before: ferryRun + " --once", script: whileFollowing(ferryRun, pause)}}},
		},
	}
	for i := range all {
		all[i].source, all[i].target = million(postgres), postgres
	}
	return all
}

// whileFollowing runs a script once a command has caught up. The script finds that one's process in `follower`.
func whileFollowing(command, script string) string {
	return command + ` --follow > follower.log 2>&1 &
		follower=$!
		trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
		until grep -q 'following: caught up' follower.log; do kill -0 $follower || { cat follower.log >&2; exit 1; }; sleep 0.05; done
		` + script
}
