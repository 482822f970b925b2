package sink_test

import (
	"fmt"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/registry"
)

func TestManyTablesMayBeNamedLikeEachOthersArrayTypes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	var specs []registry.TargetSpec
	for _, prefix := range []string{"t", "_t", "u", "_u"} {
		for i := range 33 { // what one of three connections creates at a time
			specs = append(specs, spec(fmt.Sprint(prefix, i), insert, "", "id"))
		}
	}
	start(t, db, specs...)
	holds(t, db, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", "132")
}
