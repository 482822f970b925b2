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
	for system, closing := range map[string]struct {
		text string
		nth  int64
	}{
		postgres: {"WITH RECURSIVE written", 3}, // planning and installing list the tables too
		mongo:    {"setUserWriteBlockMode", 1},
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
			var seen atomic.Int64
			woken := make(chan struct{})
			wake := sync.OnceFunc(func() { close(woken) })
			t.Cleanup(wake)
			via := newProxy(t, source.url(), func(r request) verdict {
				if strings.Contains(r.text, closing.text) && seen.Add(1) == closing.nth {
					<-woken
				}
				return deliver
			})
			m := &move{t: t, project: testkit.NewProject(t, map[string]string{
				"ferry.yaml":       "version: 1\nname: ledger\n",
				"runtime.yaml":     "runtime: {lease: 1s, state: {backend: postgres, connection: target}}",
				"connections.yaml": "connections:" + source.connection("source", via.url) + target.connection("target", target.url()),
				"flows/all.yaml":   source.create(),
			})}
			m.persist("run", "--id", "move", "--once")
			frozen := m.project.Start("cutover", "move", "--yes")
			frozen.Await("closing the fence", func() bool { return seen.Load() >= closing.nth })
			frozen.Signal(syscall.SIGSTOP)
			m.persist("run", "--id", "move", "--once")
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
