package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

const (
	uxConnections = "connections:\n  - name: a\n    type: postgres\n    url: ${SOURCE_URL}\n  - name: b\n    type: postgres\n    url: ${TARGET_URL}\n"
	uxFlow        = "flows:\n  - name: t\n    from: a.t\n    sink: b\n    to:\n      t:\n        columns: \"*\"\n"
	uxTable       = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, g FROM generate_series(1, 300) g; ANALYZE t;"
	uxTables      = `SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY tablename COLLATE "C"`
)

// uxProject is a directory with no config, and the URLs in their variables.
func uxProject(t *testing.T, from, to string) *testkit.Project {
	return testkit.NewProject(t, nil).Setenv("SOURCE_URL", from).Setenv("TARGET_URL", to)
}

// uxCopyOfT is a config, with state in a file, that copies the table `t` to an empty database.
func uxCopyOfT(t *testing.T) (p *testkit.Project, source, target *testkit.Postgres) {
	source, target = testkit.NewPostgres(t), testkit.NewPostgres(t)
	source.Exec(uxTable)
	p = uxProject(t, source.URL, target.URL)
	p.Write(map[string]string{"ferry.yaml": "version: 1\nname: ux\n", "connections.yaml": uxConnections, "flows/t.yaml": uxFlow})
	return p, source, target
}

// uxFiles reads every file under a directory, by its path from there.
func uxFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	dbMust(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(content)
		return err
	}))
	return files
}

// uxJSON decodes the lines of both streams, each of which must be an object.
func uxJSON(t *testing.T, result testkit.Result) (objects []map[string]any) {
	t.Helper()
	for line := range strings.Lines(result.Stdout + result.Stderr) {
		var object map[string]any
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			t.Fatalf("%v, in the line %q of %v", err, line, result)
		}
		objects = append(objects, object)
	}
	return objects
}

var uxWord = regexp.MustCompile(`<[\w-]+>|(?:'[^']*'|"[^"]*"|[^\s'"])+`)

// uxArguments splits a command line as a shell would, up to its first pipe, redirection or
// comment, and leaves out the program's name.
func uxArguments(line string) (arguments []string) {
	for _, word := range uxWord.FindAllString(line, -1)[1:] {
		if strings.ContainsAny(word[:1], "|>#&;") || strings.HasPrefix(word, "2>") {
			break
		}
		arguments = append(arguments, strings.NewReplacer(`"`, "", "'", "").Replace(word))
	}
	return arguments
}

// uxPrinted finds a command line that ferry has printed on a line of its own.
func uxPrinted(t *testing.T, result testkit.Result, command string) []string {
	t.Helper()
	line := regexp.MustCompile(`(?m)ferry ` + command + ` .*$`).FindString(result.Stderr)
	if line == "" {
		t.Fatalf("want a %s command from %v", command, result)
	}
	return uxArguments(line)
}
