package sink

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/registry"
)

func lockSequenceSQL(position target.Position) string {
	return owntables.Exclusive("sequence", position.Sequence.SQL()).SQL()
}

// reachedSQL is the value to move a sequence to: the position of the source's sequence or, if that is unknown, the furthest value
// in the table. A value outside the sequence's range is ignored, since the sequence can never give it.
func reachedSQL(position target.Position, table target.Relation) string {
	furthest, aggregate := "greatest", "max"
	if position.Descending {
		furthest, aggregate = "least", "min"
	}
	values := []string{"NULL::numeric"}
	if position.Column != "" && !position.Follows {
		own := "FROM pg_sequence WHERE seqrelid = " + session.Literal(position.Sequence.SQL()) + "::regclass"
		values = append(values, fmt.Sprintf("(SELECT %s(%s)::numeric FROM %s WHERE %[2]s BETWEEN (SELECT seqmin %[4]s) AND (SELECT seqmax %[4]s))",
			aggregate, session.Quote(position.Column), table.Rows(), own))
	}
	if position.Source != nil {
		values = append(values, fmt.Sprintf("(%d)::numeric", *position.Source))
	}
	return furthest + "(" + strings.Join(values, ", ") + ")"
}

// followSequences moves a table's sequences on to where the source's have gone since the plan was made.
func (s *Sink) followSequences(ctx context.Context, load registry.Load, t table) error {
	var locks, moves []string
	for _, position := range t.Sequences {
		if now, read := load.Sequences[position.Connection][position.Origin]; read && (position.Source == nil || *position.Source != now) {
			position.Source = &now
			locks, moves = append(locks, lockSequenceSQL(position)), append(moves, advanceSQL(position, reachedSQL(position, t.Relation)))
		}
	}
	if len(moves) == 0 {
		return nil
	}
	tables := []table{t}
	w, err := s.open(ctx, s.exclusive(load.Holder, tables), owntables.Parts)
	if err != nil {
		return err
	}
	slices.Sort(locks)
	return explain("finishing", tables, w.commit(ctx, append(locks, moves...)...))
}

// auditSequences finds the sequences that the load has used up, so that the next insert would fail.
func auditSequences(ctx context.Context, tx *session.Tx, t table) (problems []registry.Problem, err error) {
	positions := slices.DeleteFunc(slices.Clone(t.Sequences), func(position target.Position) bool { return position.Spent })
	queries := make([]string, len(positions))
	for i, position := range positions {
		low, high := int64(math.MinInt64), int64(math.MaxInt64)
		if position.Limit < 0 {
			low = position.Limit
		} else if position.Limit > 0 {
			high = position.Limit
		}
		queries[i] = fmt.Sprintf(`SELECT last FROM pg_sequence, pg_sequence_last_value(seqrelid) last WHERE seqrelid = to_regclass(%s) AND NOT seqcycle
			AND last::numeric + seqincrement NOT BETWEEN greatest(seqmin, %d) AND least(seqmax, %d)`, session.Literal(position.Sequence.SQL()), low, high)
	}
	results, err := session.Exec(ctx, tx, queries...)
	for i := 0; i < len(positions) && err == nil; i++ {
		if len(results[i].Rows) > 0 {
			problem := t.problem("make the column and the sequence `bigint` or, if that value stands alone, set the sequence back with `setval`; then verify again",
				"the sequence `%s` is used up at %d, so the next insert into `%s` would fail", positions[i].Sequence, firstNumber(results[i]), t.plan.Spec.Name)
			problem.Column = positions[i].Column
			problems = append(problems, problem)
		}
	}
	return problems, err
}
