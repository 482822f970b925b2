package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// A guide is a page that is run from top to bottom, as a reader would. Each kind of code block has one meaning:
//
//   - sh has commands for bash, which must succeed. `export` lasts for the rest of the page.
//   - console has commands after `$ `, each followed by all that it prints to stdout. A line `...` stands
//     for any lines. A command may end with `# keeps running`, or with `# exits 7`, which shows stderr too.
//   - sql is run in the source.
//   - json has documents of the collection that the sentence before it names, as in "In `orders`:".
//     They are inserted if MongoDB is the source, and compared if it is the target.
//   - yaml is the file that its first line names, or else a Kubernetes job, whose `args` are run.
//
// Each URL on localhost stands for a scratch database.
type guide struct {
	t         *testing.T
	shell     *testkit.Project
	urls      map[string]string
	postgres  map[string]*testkit.Postgres
	mongo     map[string]*testkit.Mongo
	variables map[string]string
	running   []*testkit.Process
}

var (
	guideBlock   = regexp.MustCompile("(?s)([^\n]*)\n\n```(\\w+)\n(.*?\n)```")
	guideURL     = regexp.MustCompile(`(postgres|mongodb)://localhost/\w+`)
	guideExport  = regexp.MustCompile(`^export (\w+)=(\S+)`)
	guideExit    = regexp.MustCompile(`# exits (\d+)$`)
	guideName    = regexp.MustCompile("`(\\w+)`:$")
	guideJobArgs = regexp.MustCompile(`args: \[(.*)\]`)
	// guideVarying matches what differs between runs: ids and durations.
	guideVarying = regexp.MustCompile(`\b[0-9a-f]{12}\b|\b[\dm.]+s\b`)
)

func newGuide(t *testing.T, ferry string) *guide {
	pgDump, err := servers.FindPgDump(t.Context(), os.Getenv("FERRY_TEST_POSTGRES_URL"))
	dbMust(t, err)
	bin := t.TempDir()
	dbMust(t, os.Symlink(ferry, filepath.Join(bin, "ferry")))
	path := strings.Join([]string{bin, filepath.Dir(pgDump), os.Getenv("PATH")}, string(os.PathListSeparator)) // psql is beside pg_dump
	shell := testkit.NewProject(t, nil).Setenv("PATH", path).Setenv("PSQLRC", os.DevNull)
	shell.Binary = "bash"
	return &guide{
		t: t, shell: shell, urls: map[string]string{}, variables: map[string]string{},
		postgres: map[string]*testkit.Postgres{}, mongo: map[string]*testkit.Mongo{},
	}
}

// scratch gives the URL of the database that stands for a URL in the page.
func (g *guide) scratch(url string) string {
	switch {
	case g.urls[url] != "":
	case strings.HasPrefix(url, "postgres"):
		g.postgres[url] = testkit.NewPostgres(g.t)
		g.urls[url] = g.postgres[url].URL
	default:
		g.mongo[url] = testkit.NewMongo(g.t)
		g.urls[url] = g.mongo[url].URL
	}
	return g.urls[url]
}

func (g *guide) follow(page string) {
	checked := false
	for _, block := range guideBlock.FindAllStringSubmatch(page, -1) {
		switch before, language, body := block[1], block[2], block[3]; language {
		case "sh":
			for line := range strings.Lines(body) {
				g.command(strings.TrimSpace(line), "...\n")
			}
		case "console":
			for _, step := range regexp.MustCompile(`(?m)^\$ `).Split(body, -1)[1:] {
				line, shown, _ := strings.Cut(step, "\n")
				g.command(line, shown)
			}
			checked = true
		case "sql":
			g.postgres[g.variables["SOURCE_URL"]].Exec(body)
		case "json":
			g.documents(guideName.FindStringSubmatch(before)[1], strings.TrimSpace(body))
		case "yaml":
			if first, _, _ := strings.Cut(body, "\n"); strings.HasPrefix(first, "# ferry/") {
				g.shell.Write(map[string]string{strings.TrimPrefix(first, "# ferry/"): body})
			} else {
				g.command("ferry "+strings.ReplaceAll(guideJobArgs.FindStringSubmatch(body)[1], ",", ""), "...\n")
			}
		default:
			g.t.Fatalf("a guide can't have a block of %s", language)
		}
	}
	for _, process := range g.running {
		process.Wait().WantExit(0)
	}
	if !checked {
		g.t.Error("the page shows no output")
	}
}

func (g *guide) documents(collection, lines string) {
	if source := g.mongo[g.variables["SOURCE_URL"]]; source != nil {
		source.Insert(collection, strings.Split(lines, "\n")...)
		return
	}
	target := shapeFixture{t: g.t, shop: g.mongo[g.variables["TARGET_URL"]]}
	shapeWant(g.t, collection, target.documents(collection), uxCompactJSON(lines))
}

func (g *guide) command(line, shown string) {
	if export := guideExport.FindStringSubmatch(line); export != nil {
		g.variables[export[1]] = export[2]
		g.shell.Setenv(export[1], guideURL.ReplaceAllStringFunc(export[2], g.scratch))
		return
	}
	script := guideURL.ReplaceAllStringFunc(line, func(url string) string { return "'" + g.scratch(url) + "'" })
	start, exit := "exec ", 0
	if code := guideExit.FindStringSubmatch(line); code != nil {
		start = "exec 2>&1 "
		exit, _ = strconv.Atoi(code[1])
	}
	process := g.shell.Start("-o", "pipefail", "-c", start+script)
	if strings.HasSuffix(line, "# keeps running") {
		awaitFollowing(process)
		g.running = append(g.running, process)
	} else {
		process.Wait().WantExit(exit)
	}
	pattern := regexp.QuoteMeta(guideVarying.ReplaceAllString(shown, ""))
	pattern = regexp.MustCompile(`(?m)^\\\.\\\.\\\.\n`).ReplaceAllLiteralString(pattern, `(?:.*\n)*`)
	if printed := process.SoFar().Stdout; !regexp.MustCompile(`^` + pattern + `\s*$`).MatchString(guideVarying.ReplaceAllString(printed, "")) {
		g.t.Errorf("for `%s` the page shows:\n%s\nbut it prints:\n%s", line, shown, printed)
	}
}

func TestTheGuidesRun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"copy-a-database", "move-a-live-database", "documents-to-tables", "tables-to-documents", "check-a-copy", "ci-and-kubernetes"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newGuide(t, testkit.Ferry(t)).follow(uxDoc(t, "docs/"+name+".md"))
		})
	}
}

// The README's first block is for a clone. The rest is a guide, on the data of two others.
func TestTheReadmeWorksAsShown(t *testing.T) {
	t.Parallel()
	readme, bin := uxDoc(t, "README.md"), t.TempDir()
	first := uxFence.FindStringSubmatch(readme)
	// The demo has a test of its own, so make only has to know the targets.
	install := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(first[2], "make ", "make --dry-run "))
	install.Dir, install.Env = "../..", append(os.Environ(), "GOBIN="+bin)
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", first[2], err, out)
	}
	data := func(name string) string {
		return strings.TrimSpace(uxFence.FindAllStringSubmatch(uxDoc(t, "docs/"+name+".md"), 2)[1][2])
	}
	const documents, tables = "mongodb://localhost/shop", "postgres://localhost/old"
	g := newGuide(t, filepath.Join(bin, "ferry"))
	g.scratch(documents)
	g.mongo[documents].Insert("orders", strings.Split(data("documents-to-tables"), "\n")...)
	g.scratch(tables)
	g.postgres[tables].Exec(data("move-a-live-database"))
	g.follow(strings.Replace(readme, first[0], "", 1))
}
