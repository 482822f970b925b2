package e2e

import "testing"

// labelled is a flow that joins a source's entity to the target's own table `labels`.
func labelled(entity string) string {
	return `{name: labelled, from: [{entity: source.` + entity + `, as: s}, {entity: target.labels, as: l, join: {cardinality: one, keys: {id: s.id}}}],
      sink: target, to: {labelled: {key: [id], columns: {id: s.id, label: l.label}}}}`
}

const targetLabels = "CREATE TABLE labels (id int PRIMARY KEY, label text); INSERT INTO labels VALUES (1, 'a'), (2, 'b')"

func TestTheApplicationCanWriteToWhatAFlowReadsInTheTarget(t *testing.T) {
	type scene struct{ target, flow, write string }
	runsEach(t, map[string]scene{
		"a joined table":          {targetLabels, labelled("few"), "UPDATE labels SET label = 'new'"},
		"joined by a synced flow": {targetLabels, labelled("v"), "UPDATE labels SET label = 'new'"},
		"a view over a target": {
			"CREATE TABLE t (id serial PRIMARY KEY, n int); CREATE VIEW sums AS SELECT sum(n) total FROM t",
			`{name: sums, from: target.sums, sink: target, to: {totals: {columns: "*"}}}`, "UPDATE t SET n = 7",
		},
	}, func(t *testing.T, s scene) {
		f := newLiveFixture(t, liveCounters+"CREATE TABLE few (id int PRIMARY KEY); INSERT INTO few VALUES (1); CREATE VIEW v AS TABLE few", liveCopy("t"), s.flow)
		f.target.Exec(s.target)
		run := f.once()
		f.killAfterThePause(run)
		f.target.Exec(s.write)
		dbBegin(t, f.target, s.write) // the cutover must not wait for it
		f.Run("cutover", run, "--yes", "--timeout", "5s").WantExit(0)
		f.wantWritable(false)
	})
}

func TestALateWriteToAFlowThatAlsoReadsTheTargetFailsTheVerdict(t *testing.T) {
	t.Parallel()
	f := newLiveFixture(t, liveCounters+"CREATE TABLE few (id int PRIMARY KEY); INSERT INTO few VALUES (1)", liveCopy("t"),
		`{name: both, from: [{entity: source.few, as: s}, {entity: target.t, as: l, join: {cardinality: one, keys: {id: s.id}}}],
      sink: target, to: {joined: {key: [id], columns: {id: s.id, n: l.n}}}}`)
	run := f.once()
	f.killAfterThePause(run, "--no-fence")
	f.target.Exec("UPDATE t SET n = 7")
	f.source.Exec("INSERT INTO few VALUES (2)")
	result := f.Run("cutover", run, "--yes", "--no-fence").WantExit(7).WantOutput("someone wrote to `few` of `source`", "next: ferry status")
	uxWantNone(t, result, "--mode sync") // which would overwrite the application's writes
}
