package sink

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

// A sequence that must advance by at most shortMove steps is advanced with nextval, which takes a few milliseconds and no lock.
const (
	shortMove = 10_000
	// longMove is the limit for a user who can't lock the sequence.
	longMove = 1_000_000
)

// advanceSQL moves a sequence up to the value of an expression. It never moves it back, or past its end.
//
// A plain setval could move it back, if an application drew a later value at the same instant. So it calls nextval repeatedly. If
// that would be slow or would overshoot, it locks the sequence with an ALTER SEQUENCE that changes nothing, and then calls setval.
// The ALTER also discards the values that other sessions have cached. Only an owner can take that lock. Other users call setval
// without it, but only for a value too far ahead for an application to reach meanwhile.
func advanceSQL(position target.Position, reached string) string {
	within := "least(ceil(wanted), s.seqmax)"
	if position.Descending {
		within = "greatest(floor(wanted), s.seqmin)"
	}
	// The expression is run apart from the block, whose variables could hide its columns.
	block := strings.NewReplacer("@name", position.Sequence.SQL(), "@text", session.Literal(position.Sequence.SQL()),
		"@within", within, "@reached", session.Literal("SELECT "+reached),
		"@short", strconv.Itoa(shortMove), "@long", strconv.Itoa(longMove)).Replace(`
	DECLARE s pg_sequence; wanted numeric; steps numeric; owns bool; past bool; locked bool := false;
	BEGIN
		EXECUTE @reached INTO wanted;
		IF wanted IS NULL THEN RETURN; END IF;
		SELECT * INTO s FROM pg_sequence WHERE seqrelid = @text::regclass;
		SELECT pg_has_role(relowner, 'USAGE') INTO owns FROM pg_class WHERE oid = s.seqrelid;
		wanted := @within;
		LOOP
			SELECT (wanted - last_value) / s.seqincrement + (NOT is_called)::int, sign(wanted - last_value) * s.seqincrement < 0 INTO steps, past FROM @name state;
			IF past OR steps = 0 THEN
				RETURN;
			ELSIF locked OR NOT owns AND steps > @long::numeric * s.seqcache THEN
				PERFORM setval(s.seqrelid, wanted::int8);
				RETURN;
			ELSIF NOT owns OR steps <= @short AND steps = floor(steps) AND s.seqcache = 1 THEN
				DISCARD SEQUENCES;
				PERFORM count(nextval(s.seqrelid)) FROM generate_series(1, floor(steps)::int8);
				RETURN;
			END IF;
			EXECUTE format('ALTER SEQUENCE %s INCREMENT %s', @text, s.seqincrement);
			locked := true;
		END LOOP;
	END`)
	return "DO " + session.Literal(block)
}

// ReserveIDs implements [registry.IDReserver].
func (s *Sink) ReserveIDs(ctx context.Context, name string, above int64, count int) (registry.Reservation, error) {
	sequence, err := s.keySequence(ctx, name)
	if err != nil || sequence == nil {
		return registry.Reservation{}, err
	}
	draw := fmt.Sprintf("SELECT nextval(%s) FROM generate_series(1, %d)", session.Literal(sequence.Name.SQL()), count)
	results, err := s.drawAbove(ctx, sequence, above, count, []string{positionSQL(sequence)}, draw)
	if err != nil {
		return registry.Reservation{}, err
	}
	return readReservation(sequence, above, results[0], results[3])
}

// drawGrace is how long a reservation may go on after an interrupt. A rollback would lose the ids that it has drawn.
const drawGrace = 2 * time.Second

// ReserveIDsOnce implements [registry.RepeatableIDReserver].
//
// The ids go straight into a table, and the COMMIT is sent with the statement that draws them. So the server stores
// them even if this process dies meanwhile. A second query reads them.
func (s *Sink) ReserveIDsOnce(ctx context.Context, batch, name string, above int64, count int) (registry.Reservation, error) {
	sequence, err := s.keySequence(ctx, name)
	if err != nil || sequence == nil {
		return registry.Reservation{}, err
	}
	drawing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(drawGrace, cancel) })()

	table, position := s.own.Reservations(), positionSQL(sequence)
	key := fmt.Sprintf("%d::oid, %s, %d, %d", sequence.OID, session.Literal(batch), above, count)
	isThis := "(sequence, batch, above, wanted) = (" + key + ")"
	_, err = s.drawAbove(drawing, sequence, above, count, []string{
		fmt.Sprintf("SELECT pg_advisory_xact_lock(hashtext('ferry ids %d'))", sequence.OID),
		// A sequence that was set back may give a reservation's ids to someone else.
		fmt.Sprintf("DELETE FROM %s WHERE sequence = %d AND (batch <> %s OR coalesce(ids[wanted], above) > (%s))", table, sequence.OID, session.Literal(batch), position),
		fmt.Sprintf("INSERT INTO %s VALUES (%s, (%s)) ON CONFLICT DO NOTHING", table, key, position),
	}, fmt.Sprintf("UPDATE %s SET ids = ARRAY(SELECT nextval(sequence) FROM generate_series(1, wanted)) WHERE ids IS NULL AND %s", table, isThis))
	if err != nil {
		return registry.Reservation{}, err
	}
	results, err := s.query(ctx, session.Mode{}, "SELECT was FROM "+table+" WHERE "+isThis, "SELECT unnest(ids) FROM "+table+" WHERE "+isThis)
	if err != nil {
		return registry.Reservation{}, err
	}
	if len(results[0].Rows) == 0 || len(results[1].Rows) != count {
		return registry.Reservation{}, registry.Classify(registry.Transient, fmt.Errorf("another process is taking ids from the sequence `%s`", sequence.Name))
	}
	return readReservation(sequence, above, results[0], results[1])
}

// positionSQL is the query for the highest id that a sequence can have given.
func positionSQL(sequence *catalog.Sequence) string {
	return fmt.Sprintf("SELECT greatest(CASE WHEN is_called THEN last_value ELSE last_value::numeric - 1 END, %d) FROM %s", int64(math.MinInt64), sequence.Name.SQL())
}

// drawAbove is one transaction: the first statements, two that move the sequence past above, and then draw, which takes count ids.
func (s *Sink) drawAbove(ctx context.Context, sequence *catalog.Sequence, above int64, count int, first []string, draw string) ([]*pgconn.Result, error) {
	statements := append(slices.Clip(first),
		advanceSQL(target.Position{Sequence: sequence.Name}, fmt.Sprintf("(%d)::numeric", above)),
		"DISCARD SEQUENCES", // what this session has cached may be below above
		draw,
		// A commit waits for its log only if the transaction has an id, and a crash must not give the ids out again.
		"SELECT pg_current_xact_id()",
	)
	if sequence.Cache > 1 && count == 0 && above >= sequence.Min { // other sessions may have cached ids up to above
		statements = append(statements, ifPossible(fmt.Sprintf("ALTER SEQUENCE %s CACHE %d", sequence.Name.SQL(), sequence.Cache)))
	}
	results, err := s.query(ctx, session.Mode{Settings: [][2]string{{"synchronous_commit", "on"}}}, statements...)
	if err != nil {
		return nil, fmt.Errorf("taking ids from the sequence `%s`: %w", sequence.Name, err)
	}
	return results, nil
}

func readReservation(sequence *catalog.Sequence, above int64, was, ids *pgconn.Result) (registry.Reservation, error) {
	reservation := registry.Reservation{Generates: true, Generator: sequence.Name.SQL(), Was: firstNumber(was), IDs: make([]int64, len(ids.Rows))}
	for i, row := range ids.Rows {
		reservation.IDs[i], _ = strconv.ParseInt(string(row[0]), 10, 64) // the server printed it
	}
	if len(ids.Rows) > 0 && (!slices.IsSorted(reservation.IDs) || reservation.IDs[0] <= above) {
		return registry.Reservation{}, fmt.Errorf("the sequence `%s` has reached its end and begun again", sequence.Name)
	}
	return reservation, nil
}

// keySequence returns the rising sequence that fills a table's one-column key, or nil.
func (s *Sink) keySequence(ctx context.Context, name string) (sequence *catalog.Sequence, err error) {
	resolved, err := s.db.Resolve(name)
	if err != nil {
		return nil, err
	}
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		relations, err := catalog.Describe(ctx, tx.Conn, []catalog.Name{resolved})
		if err == nil && relations[0] != nil {
			sequence = target.KeySequence(relations[0])
		}
		return err
	})
	return sequence, err
}
