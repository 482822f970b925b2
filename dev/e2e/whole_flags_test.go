package e2e

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestOnlyAnotherSchemaKeepsACopyFromCarrying(t *testing.T) {
	t.Parallel()
	source := dbPostgres(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS TABLE t")
	for schema, views := range map[string]string{"public": "1", "other": "0"} {
		target := testkit.NewPostgres(t)
		uxProject(t, source.URL, target.URL).Run("copy", "--set", "target.schema="+schema).WantExit(0)
		target.Want("SELECT count(*) FROM pg_views WHERE viewname = 'v'", views)
	}
}
