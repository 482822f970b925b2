package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// The contenders that ratios are taken against.
const (
	baseline  = "ferry --no-verify"
	floorName = "floor"
)

// contenders returns ferry's two and the peers. Their scripts find the binary in FERRY.
func (w workload) contenders() []contender {
	command := `"$FERRY" run`
	if w.flows == "" {
		command = `"$FERRY" copy --from "$SOURCE_URL" --to "$TARGET_URL"`
	}
	return append([]contender{{name: baseline, script: command + " --no-verify"}, {name: "ferry", script: command}}, w.peers...)
}

// config returns the files for `ferry run`.
func (w workload) config(benchDir, state string) (map[string]string, error) {
	if w.flows == "" {
		return nil, nil
	}
	flows, err := os.ReadFile(filepath.Join(benchDir, "flows", w.flows))
	backend := "{backend: file}"
	if state == "postgres" && w.target == postgres {
		backend = "{backend: postgres, connection: target}"
	}
	return map[string]string{
		"ferry/ferry.yaml":   "version: 1\nname: bench\n",
		"ferry/runtime.yaml": "runtime:\n  state: " + backend + "\n",
		"ferry/connections.yaml": "connections:\n" + connection("source", "SOURCE", w.source.system) + "    " + w.sourceOptions + "\n" +
			connection("target", "TARGET", w.target),
		"ferry/flows/flows.yaml": string(flows),
	}, err
}

func connection(name, prefix string, s system) string {
	text := fmt.Sprintf("  - name: %s\n    type: %s\n    url: ${%s_URL}\n", name, s, prefix)
	if s == mongo {
		text += "    database: ${" + prefix + "_DATABASE}\n"
	}
	return text
}

func (c contender) isFerry() bool { return len(c.needs) == 0 }

func (c contender) available() bool {
	return !slices.ContainsFunc(c.needs, func(program string) bool {
		_, err := exec.LookPath(program)
		return err != nil
	})
}

func (c contender) then(script string) contender {
	c.script += "; " + script
	return c
}

func (c contender) forEach(loop string) contender {
	c.script = "for " + loop + "; do " + c.script + "; done"
	return c
}

// floor is the least that the servers can do: two binary COPY pipes, and then the key, which must count from 1.
func floor(table, key string) contender {
	return contender{
		name: floorName, needs: []string{"psql", "pg_dump"},
		before: `pg_dump --section pre-data --table ` + table + ` "$SOURCE_URL" | psql -q "$TARGET_URL"`,
		script: fmt.Sprintf(`half() {
				psql -c "COPY (SELECT * FROM %[1]s WHERE %[2]s $1 $((ROWS / 2))) TO STDOUT (FORMAT binary)" "$SOURCE_URL" |
					psql -c "COPY %[1]s FROM STDIN (FORMAT binary)" "$TARGET_URL"
			}
			half '<=' & half '>'; wait $!
			psql -c "ALTER TABLE %[1]s ADD PRIMARY KEY (%[2]s)" "$TARGET_URL"`, table, key),
	}
}

func ingestr(sourceURL, from, to string) contender {
	return contender{
		name: "ingestr", needs: []string{"ingestr"},
		script: fmt.Sprintf(`INGESTR_DISABLE_TELEMETRY=true ingestr ingest --yes --no-load-timestamp \
			--source-uri "%s" --source-table "%s" --dest-uri "$TARGET_URL" --dest-table "public.%s"`, sourceURL, from, to),
	}
}

func pgcopydb() contender {
	return contender{
		name: "pgcopydb", needs: []string{"pgcopydb"},
		script: `pgcopydb clone --dir "$PWD/pgcopydb" --source "$SOURCE_URL" --target "$TARGET_URL"`,
	}
}

func pgDump() contender {
	return contender{
		name: "pg_dump", needs: []string{"pg_dump", "psql"},
		script: `pg_dump "$SOURCE_URL" | psql -q -v ON_ERROR_STOP=1 "$TARGET_URL"`,
	}
}

func mongodump() contender {
	return contender{
		name: "mongodump", needs: []string{"mongodump", "mongorestore"},
		// A database in mongorestore's URL would filter the archive by that name.
		script: `mongodump --uri "$SOURCE_URL" --archive |
			mongorestore --uri "$MONGO_URL" --archive --nsFrom "$SOURCE_DATABASE.*" --nsTo "$TARGET_DATABASE.*"`,
	}
}
