package e2e

import (
	"regexp"
	"testing"
)

func TestPlanShowsTheTypesThatATargetHas(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, mood text, moods text[], age int, ages int[], mail text, host text)")
	target := dbPostgres(t, `CREATE EXTENSION citext; CREATE TYPE feeling AS ENUM ('fine'); CREATE DOMAIN years AS int;
		CREATE TABLE t (id bigint PRIMARY KEY, mood feeling, moods feeling[], age years, ages years[], mail citext, host inet)`)
	p := dbJob{from: source.URL, to: target.URL}.project(t, dbCopy("t"))
	text, json := p.Run("plan", "--detail").WantExit(0), p.Run("plan", "--format", "json").WantExit(0)
	for column, want := range map[string]string{
		"id": "bigint", "mood": "public.feeling", "moods": "public.feeling[]", "age": "public.years", "ages": "public.years[]", "mail": "public.citext", "host": "inet",
	} {
		json.WantOutput(`"name":"` + column + `","type":"` + want + `"`)
		if !regexp.MustCompile(`(?m)^ +` + column + ` +` + regexp.QuoteMeta(want) + `$`).MatchString(text.Stdout) {
			t.Errorf("`%s` is not shown as %s:\n%s", column, want, text)
		}
	}
}
