package e2e

import "testing"

func TestANewColumnOfACarriedTableIsToldOnceAndHidesNoOtherChange(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, `CREATE TABLE "A b" (id int PRIMARY KEY CHECK (id IN (1, 2))); COMMENT ON TABLE "A b" IS 'c';
		CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT;
		CREATE TABLE other (id int PRIMARY KEY, n int)`,
		`{name: ab, from: 'source."A b"', sink: target, to: {'"A b"': {columns: "*"}}}`, liveCopy("parted"), liveCopy("other"))
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	process := f.Start("run", "--follow")
	awaitFollowing(process)
	f.source.Exec(`ALTER TABLE "A b" ADD "x, y" numeric(5, 2), ADD z text DEFAULT 'a, b', ADD "S" serial, ADD i int GENERATED ALWAYS AS IDENTITY;
		ALTER TABLE parted ADD w int;
		ALTER TABLE other ALTER n SET DEFAULT 7, ADD m int`)
	stopped := process.Wait().WantExit(8).WantOutput("CREATE TABLE public.other", "n integer DEFAULT 7")
	uxWantCount(t, stopped, "has a new column", 6)
	uxWantCount(t, stopped, "CREATE SEQUENCE", 1)
	uxWantNone(t, stopped, "has gained")
	uxWantCount(t, stopped, "CREATE TABLE", 1)
}

func TestAStoredErrorHasNoPasswordOfAURL(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveTable, liveCopy("t"))
	process := f.Start("run", "--follow")
	run := awaitFollowing(process)
	f.source.Exec(`ALTER TABLE t ADD "amqp://app:swordfish@127.0.0.1/" int`)
	uxWantNone(t, process.Wait().WantExit(8), "swordfish")
	uxWantNone(t, f.Run("status", run, "--format", "json").WantOutput("has a new column"), "swordfish")
}
