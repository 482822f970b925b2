// Package testkit is for tests that run the ferry binary against real servers.
//
//	source, target := testkit.NewPostgres(t), testkit.NewPostgres(t)
//	source.Exec(`CREATE TABLE t AS SELECT generate_series(1, 5) id`)
//	project := testkit.NewProject(t, map[string]string{"ferry.yaml": ..., "connections.yaml": ..., "flows/t.yaml": ...})
//	project.Setenv("SOURCE_URL", source.URL).Setenv("TARGET_URL", target.URL)
//	project.Run("run").WantExit(0)
//	testkit.EqualTables(t, source, target, "t")
//
// Whatever goes wrong fails the test that made the value, and all is cleaned up when that test ends.
package testkit
