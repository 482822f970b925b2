package e2e

import "testing"

// newSharedExtensionFixture carries an extension's table, in which the target has a row already.
func newSharedExtensionFixture(t *testing.T, targetsRow string) *liveFixture {
	extension := systemsExtension("PRIMARY KEY")
	f := newLiveFixture(t, extension+"INSERT INTO systems VALUES (101, 'a'), (102, 'b'); CREATE TABLE t (id int PRIMARY KEY)", liveCopy("t"))
	f.target.Exec(extension + "INSERT INTO systems VALUES " + targetsRow)
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\n"})
	return f
}

func TestCutoverRefusesADeletedRowOfAnExtensionThatItMayNotRemove(t *testing.T) {
	t.Parallel()
	f := newSharedExtensionFixture(t, "(101, 'a')")
	run := f.once()
	f.source.Exec("DELETE FROM systems WHERE id = 102")
	f.Run("cutover", "--yes", run).WantExit(6).WantOutput("`public.systems`", "remove those rows")
	f.source.Exec("INSERT INTO t VALUES (1); INSERT INTO systems VALUES (103, 'c')")
	f.target.Exec("DELETE FROM systems WHERE id = 102")
	f.Run("cutover", "--yes", run).WantExit(0)
	f.target.Want(allSystems, "1|built in", "101|a", "103|c")
}

func TestALiveMoveRefusesTheTargetsOwnRowsOfAnExtensionBeforeItLoads(t *testing.T) {
	t.Parallel()
	f := newSharedExtensionFixture(t, "(200, 'theirs')")
	f.Run("run", "--once").WantExit(4).WantOutput("`public.systems`", "leave_behind")
	f.Write(map[string]string{"ferry.yaml": "version: 1\nname: live\ncarry: [{from: source, to: target}]\nleave_behind: [public.systems]\n"})
	f.Run("cutover", "--yes", f.once()).WantExit(0)
	f.target.Want(allSystems, "1|built in", "200|theirs")
}
