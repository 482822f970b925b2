package histories

import (
	"flag"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain has rapid make a seeded few histories for each sink, unless its flags say otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "10", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestHistories(t *testing.T) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			t.Parallel()
			r := rig{kind: k, system: k.open(t), dir: t.TempDir()}
			if r.postgres, _ = r.system.(*sqlSystem); k.name != "postgres" {
				r.postgres = openPostgres(t)
			}
			rapid.Check(t, r.runHistory)
		})
	}
}

func (r rig) runHistory(t *rapid.T) {
	w := &world{t: t, rig: r, model: model{theirs: map[int64]bool{}}}
	t.Cleanup(func() {
		if w.asleep != nil {
			w.asleep.process.kill()
			w.asleep.process.wake()
		}
	})
	w.begin()
	steps := 2 + w.below(5)
	if w.oneIn(2) {
		w.open()
		steps = w.below(2)
	}
	for range steps {
		w.ferryStep()
		for i := 0; i < 3 && w.oneIn(2); i++ {
			w.otherStep()
		}
	}
	if w.ferryStep(); w.asleep != nil {
		w.wake()
	}
	w.end()
	t.Log(strings.Join(w.story, "\n"))
}

// begin draws the layout, the source, and what the target holds at first.
func (w *world) begin() {
	w.layout = layout{keying: oneOf(w, bySource, keyless, byIDFor, byIDFor), tags: w.oneIn(2), proves: w.oneIn(2), backend: oneOf(w, "file", "postgres")}
	if mongo, ok := w.system.(*mongoSystem); ok {
		mongo.keyed = w.keyed()
	} else {
		w.votes, w.stamped = w.keyed() && w.oneIn(3), w.oneIn(3)
	}
	// A map can't be written while a partition has the file's lock.
	if w.kind.name == "sqlite" && w.backend == "postgres" && w.keying != byIDFor {
		w.backend = "sqlite"
	}
	w.check(w.system.reset())
	w.check(os.RemoveAll(w.dir))
	w.newState()
	w.now = w.look()

	records := people{}
	for key := range int64(lastKey - 1) {
		records[key+1] = person{tags: int(key % 3)}
	}
	if w.oneIn(4) {
		records[int64(1+w.below(lastKey))] = person{tags: 1, bad: true}
	}
	w.source = &source{people: records}
	w.tell("%s, %+v, from %v", w.kind.name, w.layout, records)
	if w.oneIn(2) {
		if w.createTables(); w.oneIn(3) {
			w.insertPerson("app0")
		}
	}
}
