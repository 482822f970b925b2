package source

import (
	"context"
	"fmt"
	"time"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// replayPatience is how long a standby may take to replay what it had received when it was asked.
const replayPatience = 5 * time.Second

// replaySQL says whether a standby has replayed its log up to $1, which is by default all that it has
// received, and gives that position. A standby that reads only an archive has no such position.
const replaySQL = `SELECT coalesce(pg_last_wal_replay_lsn() >= goal, NOT paused), goal, paused
	FROM (SELECT coalesce(nullif($1, '')::pg_lsn, pg_last_wal_receive_lsn()), pg_is_wal_replay_paused() WHERE pg_is_in_recovery()) standby(goal, paused)`

// awaitReplay returns once the server, if it is a standby, shows all that it had received at the call.
func (s *Source) awaitReplay(ctx context.Context) error {
	goal, deadline := "", time.Now().Add(replayPatience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		rows, err := s.db.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{SQL: replaySQL, Params: [][]byte{append([]byte{}, goal...)}})
		switch {
		case session.Withheld(err): // the verdict still says that the source is a standby
			return nil
		case err != nil || len(rows) == 0 || rows[0][0] == "t":
			return err
		case time.Now().After(deadline):
			return standbyBehind(rows[0][2] == "t")
		}
		goal = rows[0][1]
		if err := registry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func standbyBehind(paused bool) error {
	problem := registry.Problem{
		Message: fmt.Sprintf("the source is a standby that, after %v, has not replayed all that it has received, so it may lack rows", replayPatience),
		Help:    "let it catch up, or read from the primary",
	}
	if paused {
		problem.Help = "its replay is paused: run `SELECT pg_wal_replay_resume()` there, or read from the primary"
	}
	return registry.Refusal{problem}
}

// noteStandby has the verdict say that the entities come from a standby, if they do.
func (s *Source) noteStandby(ctx context.Context, entities []registry.Entity) error {
	rows, err := queryText(ctx, s.db, session.Mode{ReadOnly: true}, "SELECT pg_is_in_recovery()")
	if err != nil || rows[0][0] != "t" {
		return err
	}
	s.standby.Store(true)
	for i := range entities {
		entities[i].Exceptions = append(entities[i].Exceptions, registry.Exception{
			Kind: "source_is_standby", One: "the source is a standby", Detail: "it lacks whatever its primary has not yet sent",
		})
	}
	return nil
}
