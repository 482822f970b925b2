package e2e

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// Any piece of the password counts as a leak, so that no way of encoding or cutting it goes unseen.
const uxPassword = `Zq1x$@Zq2x/%Zq3x:#'Zq4x" \&<Zq5x>?é,Zq6x`

var uxLeak = regexp.MustCompile(`(?i)Zq\dx`)

func TestAPasswordShowsNowhere(t *testing.T) {
	t.Parallel()
	postgres, err := servers.StartPostgres(t.Context(), servers.PostgresOptions{Password: uxPassword})
	dbMust(t, err)
	t.Cleanup(func() { _ = postgres.Close() })
	mongo, err := servers.StartMongo(t.Context(), servers.MongoOptions{Password: uxPassword})
	dbMust(t, err)
	t.Cleanup(func() { _ = mongo.Close() })
	source, target := testkit.NewMongoOn(t, mongo.URL), testkit.NewPostgresOn(t, postgres.URL)
	source.Insert("t", `{"_id": 1, "v": "a"}`, `{"_id": 2, "v": "\u0000"}`)

	withLogin := func(address, password string) string {
		parsed, err := url.Parse(address)
		dbMust(t, err)
		return fmt.Sprintf("%s://%s%s@%s%s", parsed.Scheme, parsed.User.Username(), password, parsed.Host, parsed.RequestURI())
	}
	encoded := strings.TrimPrefix(url.UserPassword("u", uxPassword).String(), "u")
	bare := withLogin(target.URL, "")
	p := uxProject(t, source.URL, target.URL).Setenv("TARGET_PASSWORD", uxPassword)
	clean := func(result testkit.Result) testkit.Result {
		t.Helper()
		if uxLeak.MatchString(result.Stdout + result.Stderr) {
			t.Errorf("the password shows: %v", result)
		}
		return result
	}
	inBothFormats := func(exit int, args ...string) {
		t.Helper()
		for _, format := range []string{"text", "json"} {
			result := clean(p.Run(append([]string{"-v", "--format", format}, args...)...))
			if result.Exit != exit {
				t.Errorf("want exit %d from %v", exit, result)
			}
			if format == "json" {
				uxJSON(t, result)
			}
		}
	}

	lenient := []string{"--mode", "replace", "--set", "runtime.on_error=dead_letter"}
	inBothFormats(0, append([]string{"copy", "--from", source.URL, "--to", target.URL}, lenient...)...)
	inBothFormats(6, "copy", "--to", bare, "--mode", "replace", "--set", "target.password="+uxPassword, "--set", "runtime.state.backend=file")
	inBothFormats(5, "copy", "--from", withLogin(source.URL, encoded+"x"))
	inBothFormats(5, "copy", "--to", withLogin(target.URL, encoded+"x"))
	inBothFormats(2, "copy", "--set", "target.pasword="+uxPassword)
	inBothFormats(2, "copy", "--set", uxPassword)
	inBothFormats(2, "copy", "target.password="+uxPassword)
	inBothFormats(2, "init", source.URL)
	inBothFormats(3, "run", "-c", source.URL)
	inBothFormats(2, "init", "--form="+source.URL)
	inBothFormats(2, "init", "--from", strings.TrimPrefix(source.URL, "mongodb://"))
	inBothFormats(2, "init", "--from", withLogin(source.URL, ":"+uxPassword))
	inBothFormats(2, "init", "--to", withLogin(target.URL, ":"+uxPassword))
	clean(p.Run(append([]string{"init", "-v", "--to", bare, "--set", "target.password=" + uxPassword}, lenient...)...)).WantExit(0).WantOutput("TARGET_PASSWORD")
	run := clean(p.Run("run", "-v")).WantExit(0).RunID()
	for _, command := range []string{"status", "resume", "verify", "dead-letters"} {
		inBothFormats(0, command, run)
	}
	for name, content := range uxFiles(t, p.Dir) {
		if uxLeak.MatchString(content) || strings.Contains(content, postgres.Address()+"/"+target.Name+"?") {
			t.Errorf("%s holds the password or the URL", name)
		}
	}

	write := func(from, to, more string) {
		p.Write(map[string]string{"connections.yaml": fmt.Sprintf(
			"connections:\n  - name: source\n    type: mongo\n    url: %s\n    database: %s\n  - name: target\n    type: postgres\n    url: %s\n    %s\n",
			from, source.Name, to, more)})
	}
	literal := "password: " + strconv.Quote(uxPassword)
	write(strconv.Quote(source.URL), bare, literal)
	inBothFormats(0, "run")
	write(strconv.Quote(withLogin(source.URL, ":"+uxPassword)), strconv.Quote(withLogin(target.URL, ":"+uxPassword)), "")
	inBothFormats(3, "run")
	write(source.URL, target.URL, strings.TrimSuffix(literal, `"`))
	inBothFormats(3, "run")
	write(source.URL, target.URL, "password: {"+uxPassword+"}: [")
	inBothFormats(3, "validate")
	write(source.URL, target.URL, strings.Replace(literal, "password", "pasword", 1))
	inBothFormats(3, "plan")

	for name, content := range uxFiles(t, p.Dir) {
		if name != "ferry/connections.yaml" && uxLeak.MatchString(content) {
			t.Errorf("%s holds the password", name)
		}
	}
	state := target.Text("SELECT convert_from(value, 'UTF8') FROM _ferry.run_values")
	for table := range strings.Lines(target.Text("SELECT format('_ferry.%I', tablename) FROM pg_tables WHERE schemaname = '_ferry'")) {
		state += target.Text("SELECT stored::text FROM " + table + " stored")
	}
	if uxLeak.MatchString(state) || !strings.Contains(state, run) {
		t.Errorf("the state holds the password, or not the run:\n%s", state)
	}
}

func TestExportsKeepDataThatLooksLikeThePassword(t *testing.T) {
	t.Parallel()
	role := dbNewRole(t)
	from := role.owns(t, fmt.Sprintf("CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO t VALUES ('pw_%s 1', '1'), ('pw_%[1]s 2', 'x')", role))
	run := dbJob{from: role.url(t, from), to: testkit.NewPostgres(t).URL, runtime: dbLetters}.
		run(t, dbFlow("insert", "t", "t", `key: [id], columns: {id: "id_for('t', id)", v: "v::int"}`))
	run.wantLetters(fmt.Sprintf(`t "pw_%s 2" v`, role))
	for _, format := range []string{"text", "json"} {
		run.project.Run("ids", "t", "--format", format).WantExit(0).WantOutput(fmt.Sprintf("pw_%s 1", role))
	}
}
