package engine

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/core"
)

// EachDeadLetter visits a run's dead letters with their records. One that was withheld from the target comes from
// the work directory or, failing that, from the source as it is now. If it is in neither, Record is nil.
func (e *Engine) EachDeadLetter(ctx context.Context, run string, visit func(flow string, letter core.Rejection) error) error {
	j, _, err := e.OpenRun(ctx, run)
	if err != nil {
		return err
	}
	accounts, err := j.Accounts(ctx)
	recordOf, elsewhere := j.KeptRecords(), map[string][]core.Rejection{}
	for i := 0; i < len(j.Plan.Flows) && err == nil; i++ {
		flow := j.Plan.Flows[i].Name
		err = j.EachDeadLetter(ctx, flow, accounts[flow], func(_ int, letter core.Rejection) error {
			if letter.Record = recordOf(letter); letter.Record == nil && letter.KeptIn != "" && letter.Key != journal.WithheldKey {
				elsewhere[flow] = append(elsewhere[flow], letter)
				return nil
			}
			return visit(flow, letter)
		})
	}
	if err != nil {
		return e.Connections.ExplainStore(err)
	}
	if len(elsewhere) == 0 {
		return nil
	}
	unread := e.restoreToRead(ctx, j)
	for _, flow := range j.Plan.Flows {
		letters := elsewhere[flow.Name]
		if len(letters) > 0 && unread == nil {
			unread = e.readRecords(ctx, flow, letters)
		}
		for _, letter := range letters {
			if err := visit(flow.Name, letter); err != nil {
				return err
			}
		}
	}
	if unread != nil && ctx.Err() == nil {
		e.Log.Warn("some records are not in this work directory, and could not be read from the source", "cause", unread.Error())
	}
	return ctx.Err()
}

func (e *Engine) restoreToRead(ctx context.Context, j *journal.Journal) error {
	cfg, problems := e.loadConfig(Overrides{j.Header.Params, j.Header.Mode})
	if problems.HasErrors() {
		return problems
	}
	e.apis(j).Attach()
	return j.Plan.Restore(ctx, cfg, e.Connections, plan.Options{NoVerify: true}).Err()
}

// readRecords fills in the records of some letters.
func (e *Engine) readRecords(ctx context.Context, flow *plan.Flow, letters []core.Rejection) error {
	pipe := e.pipeline(e.WorkDir.temporary("dead-letters"))
	defer pipe.Close()
	var wanted record.Keys
	names, places := make([]string, len(letters)), map[string][]int{}
	for i, letter := range letters {
		names[i], places[letter.Key] = letter.Key, append(places[letter.Key], i)
		wanted.Add(letter.Key)
	}
	if err := pipe.Rediscover(ctx, flow); err != nil {
		return err
	}
	return pipe.FindRecords(ctx, flow, names, &wanted, func(name string, whole []byte) error {
		letters[places[name][0]].Record, places[name] = whole, places[name][1:]
		return nil
	})
}
