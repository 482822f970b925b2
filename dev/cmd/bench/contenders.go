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
	if w.live != nil {
		return slices.Concat(w.live.ferry, w.peers)
	}
	if w.only.script != "" {
		w.only.name = baseline
		return append([]contender{w.only}, w.peers...)
	}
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
	flows, err := []byte(w.flows), error(nil)
	if filepath.Ext(w.flows) == ".yaml" {
		flows, err = os.ReadFile(filepath.Join(benchDir, "flows", w.flows))
	}
	backend := "{backend: file}"
	if state == "postgres" && w.target == postgres && !w.fileState {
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

// analyze is what ferry ends a load with, and its peers don't.
const analyze = `psql "$TARGET_URL" <<< "SELECT 'ANALYZE ' || tablename FROM pg_tables WHERE schemaname = 'public' \\gexec"`

func (c contender) analyzed() contender {
	c.name += "+ANALYZE"
	return c.then(analyze)
}

func (c contender) forEach(loop string) contender {
	c.script = "for " + loop + "; do " + c.script + "; done"
	return c
}

// floor is the least that the servers can do to copy a table: two binary COPY pipes, and then the key.
func floor(table, middle string) contender {
	c := floorOf(halves(middle, copyIn(table), "TABLE "+table) + `; psql -c "ALTER TABLE ` + table + ` ADD PRIMARY KEY (id)" "$TARGET_URL"`)
	c.before = `pg_dump --section pre-data --table ` + table + ` "$SOURCE_URL" | psql -q "$TARGET_URL"`
	return c
}

func floorOf(script string) contender {
	return contender{name: floorName, needs: []string{"psql", "pg_dump"}, script: script}
}

// byHalves is the middle of a key that counts from 1.
const byHalves = "$((ROWS / 2))"

// halves pipes a query's rows into a command on the target, those on each side of the middle `id` at once.
func halves(middle, into, query string) string {
	return fmt.Sprintf(`half() {
			psql -c "COPY (SELECT * FROM (%s) q WHERE id $1 %s) TO STDOUT (FORMAT binary)" "$SOURCE_URL" | %s "$TARGET_URL"
		}
		half '<=' & half '>'; wait $!`, query, middle, into)
}

func copyIn(table string) string { return `psql -c "COPY ` + table + ` FROM STDIN (FORMAT binary)"` }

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

func pgRestore() contender {
	return contender{
		name: "pg_restore", needs: []string{"pg_dump", "pg_restore", "psql"},
		script: `pg_dump -Fd -j2 -f dump "$SOURCE_URL"; pg_restore -j2 --exit-on-error -d "$TARGET_URL" dump`,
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
