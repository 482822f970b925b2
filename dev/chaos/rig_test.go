//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/ferry-migrate/ferry/dev/servers"
)

// lanes is how many trials go on at once. They mostly wait.
const lanes = 3

// rig is a pair of servers that one trial at a time may do anything to.
type rig struct {
	postgres *servers.Postgres
	mongo    *servers.Mongo
}

var rigs = make(chan *rig, lanes)

func TestMain(m *testing.M) {
	var all [lanes]rig
	var failures [lanes][2]error
	var starting sync.WaitGroup
	for i := range all {
		starting.Go(func() {
			all[i].postgres, failures[i][0] = servers.StartPostgres(context.Background(), servers.PostgresOptions{})
		})
		starting.Go(func() {
			all[i].mongo, failures[i][1] = servers.StartMongo(context.Background(), servers.MongoOptions{})
		})
	}
	starting.Wait()
	for i := range all {
		if err := errors.Join(failures[i][:]...); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1) // the other servers go with this process
		}
		rigs <- &all[i]
	}
	m.Run()
	for _, r := range all {
		if err := errors.Join(r.postgres.Close(), r.mongo.Close()); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}

// borrowRig waits for a rig, and keeps it until the test has cleaned up.
func borrowRig(t *testing.T) *rig {
	r := <-rigs
	t.Cleanup(func() { rigs <- r })
	return r
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
