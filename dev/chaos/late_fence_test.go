//go:build unix

package chaos

import (
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestProcessFrozenBeforeItClosesTheFenceLeavesTheSourceOpen(t *testing.T) {
	t.Parallel()
	// Closing begins with the first request that has one text, after a request that had another.
	for system, closing := range map[string]struct{ text, after string }{
		postgres: {"WITH RECURSIVE written", "ENABLE ALWAYS TRIGGER"},
		mongo:    {"setUserWriteBlockMode", ""},
	} {
		t.Run(system, func(t *testing.T) {
			rig := borrowRig(t)
			serverURL := rig.postgres.URL
			if system == mongo {
				set, err := servers.StartMongo(t.Context(), servers.MongoOptions{Members: 1, CacheGB: 0.25})
				check(t, err)
				t.Cleanup(func() { _ = set.Close() })
				serverURL = (&url.URL{Scheme: "mongodb", Host: set.Members[0].Address(), Path: "/", RawQuery: "directConnection=true"}).String()
			}
			source, target := newLedger(t, system, serverURL), newLedger(t, postgres, rig.postgres.URL)
			var installed, reached, awake atomic.Bool
			woken := make(chan struct{})
			wake := sync.OnceFunc(func() { close(woken) })
			t.Cleanup(wake)
			via := newProxy(t, source.url(), func(r request) verdict {
				if strings.Contains(r.text, closing.after) {
					installed.Store(true)
				}
				if installed.Load() && strings.Contains(r.text, closing.text) && !reached.Swap(true) {
					<-woken
				}
				return deliver
			})
			state := newProxy(t, target.url(), func(r request) verdict {
				if awake.Load() && strings.Contains(r.text, "owners set expires") {
					pause(700) // so it goes on for a while before it learns that it has lost the run
				}
				return deliver
			})
			m := &move{t: t, project: testkit.NewProject(t, map[string]string{
				"ferry.yaml":       "version: 1\nname: ledger\n",
				"runtime.yaml":     "runtime: {lease: 1s, state: {backend: postgres, connection: target}}",
				"connections.yaml": "connections:" + source.connection("source", via.url) + target.connection("target", state.url),
				"flows/all.yaml":   source.create(),
			})}
			m.persist("run", "--id", "move", "--once")
			frozen := m.project.Start("cutover", "move", "--yes")
			frozen.Await("closing the fence", reached.Load)
			frozen.Signal(syscall.SIGSTOP)
			m.persist("run", "--id", "move", "--once")
			awake.Store(true)
			wake()
			pause(200)
			frozen.Signal(syscall.SIGCONT)
			frozen.Wait().WantExit(exitRefused)
			if system == postgres {
				source.postgres.Exec("DELETE FROM payments")
				return
			}
			_, err := source.mongo.Database.Collection("payments").InsertOne(t.Context(), bson.D{})
			check(t, err)
		})
	}
}
