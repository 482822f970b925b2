package carry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

var _ registry.FollowedCarry = (*move)(nil)

// To arm a step is to run its first part while the source's writes are stopped, such as adding a foreign key NOT VALID. An armed
// step has a second, owed row in the step log under this prefix, so that no other run takes the schema for finished.
const armedPrefix = "cutover of the "

// armsPerCommit bounds the locks of one transaction.
const armsPerCommit = 50

// lastStep is a step of the last phase.
type lastStep struct {
	registry.CarryStep
	work
}

func (s lastStep) armedKey() string { return armedPrefix + keyOf(s.CarryStep) }

func (m *move) lastSteps(keep func(lastStep) bool) (steps []lastStep, _ error) {
	for _, step := range m.steps {
		last := lastStep{CarryStep: step}
		if step.Phase != registry.PhaseVerified {
			continue
		}
		if err := json.Unmarshal(step.Detail, &last.work); err != nil {
			return nil, fmt.Errorf("reading a stored plan: %w", err)
		}
		if last.Cutover != nil && keep(last) {
			steps = append(steps, last)
		}
	}
	return steps, nil
}

// atCutover runs some work in a transaction that only the run's holder can commit. The work returns its last statements.
func (m *move) atCutover(ctx context.Context, job registry.CarryJob, work func(*session.Tx) ([]string, error)) error {
	mode := m.mode()
	mode.Urgent = true
	tx, _, err := m.stepLog.begin(ctx, job, mode, "cutover")
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	last, err := work(tx)
	if err == nil {
		_, err = session.Exec(ctx, tx, append(last, "COMMIT")...)
	}
	return session.Classify(err)
}

// SchemaChanges implements [registry.FollowedCarry].
func (m *move) SchemaChanges(ctx context.Context) ([]registry.Problem, error) {
	if m.Digests == nil {
		return nil, nil
	}
	problems, err := m.changesInSource(ctx)
	if err != nil || !m.NoLargeObjects {
		return problems, err
	}
	found, err := m.source.Texts(ctx, session.Mode{ReadOnly: true}, session.Query{SQL: "SELECT 1 FROM pg_largeobject_metadata LIMIT 1"})
	if len(found) > 0 {
		problems = append(problems, registry.Problem{Message: "since the run began, the source has gained large objects"})
	}
	return problems, err
}

// Fill implements [registry.FollowedCarry]. Row security is forced meanwhile, so that no view gets rows that it would hide.
func (m *move) Fill(ctx context.Context, job registry.CarryJob) error {
	isRefresh := func(s lastStep) bool { return s.Kind == traitsOf[refresh].step }
	steps, err := m.lastSteps(func(s lastStep) bool { return isRefresh(s) || s.Kind == traitsOf[forcedRowSecurity].step })
	if err != nil || !slices.ContainsFunc(steps, isRefresh) {
		return err
	}
	return m.atCutover(ctx, job, func(tx *session.Tx) (after []string, _ error) {
		var scripts []script
		for _, s := range steps {
			if scripts = append(scripts, s.Scripts...); s.Cutover.Off != "" {
				after = append(after, s.Cutover.Off)
			}
		}
		return after, m.run(ctx, tx, scripts, false)
	})
}

// syncData copies the large objects and the extensions' rows, and compares them.
func (m *move) syncData(ctx context.Context, job registry.CarryJob) (problems []registry.Problem, err error) {
	if m.LeavesLargeObjects && len(m.tablesOfRows()) == 0 {
		return nil, nil
	}
	if m.LargeObjects != nil {
		if err := m.copyLargeObjects(ctx, job, false); err != nil {
			return nil, session.Classify(err)
		}
	}
	err = m.atCutover(ctx, job, func(tx *session.Tx) ([]string, error) {
		if err := m.syncExtensionRows(ctx, job, tx); err != nil {
			return nil, err
		}
		problems, err = m.compareData(ctx, job, tx)
		for i := range problems {
			problems[i].Help = "stop what else writes to the target"
		}
		return nil, err
	})
	return problems, err
}

// Arm implements [registry.FollowedCarry].
func (m *move) Arm(ctx context.Context, job registry.CarryJob) error {
	steps, err := m.lastSteps(func(s lastStep) bool { return s.Cutover.Armed })
	for i := 0; i < len(steps) && err == nil; i++ {
		if slices.ContainsFunc(steps[i].Scripts, script.hasSecrets) {
			err = session.Classify(m.restoreSecrets(ctx, steps[i].Scripts))
		}
	}
	for chunk := range slices.Chunk(steps, armsPerCommit) {
		if err != nil {
			break
		}
		err = m.atCutover(ctx, job, func(tx *session.Tx) ([]string, error) {
			unarmed, err := m.turn(ctx, tx, chunk, fmt.Sprintf("INSERT INTO %s SELECT %s, unnest(@keys), '%s' ON CONFLICT DO NOTHING", m.stepLog.steps(), session.Literal(job.Run), owed))
			if err != nil {
				return nil, err
			}
			return nil, m.arm(ctx, tx, unarmed)
		})
	}
	return err
}

// turn runs an INSERT or DELETE on the step log's rows for armed steps, with @keys standing for their names. It returns the steps
// whose rows it changed.
func (m *move) turn(ctx context.Context, tx *session.Tx, steps []lastStep, sql string) ([]lastStep, error) {
	keys := make([]string, len(steps))
	for i, s := range steps {
		keys[i] = s.armedKey()
	}
	at := strings.LastIndex(sql, "@keys")
	results, err := session.Exec(ctx, tx, sql[:at]+session.TextArray(keys)+sql[at+len("@keys"):]+" RETURNING step")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(steps), func(s lastStep) bool {
		return !slices.ContainsFunc(results[0].Rows, func(row [][]byte) bool { return string(row[0]) == s.armedKey() })
	}), nil
}

func (m *move) unmark(ctx context.Context, tx *session.Tx, run string, steps ...lastStep) (armed []lastStep, _ error) {
	return m.turn(ctx, tx, steps, "DELETE FROM "+m.stepLog.steps()+" WHERE run = "+session.Literal(run)+" AND step = ANY (@keys)")
}

// arm runs the steps' scripts. An object that someone has made already is made again.
func (m *move) arm(ctx context.Context, tx *session.Tx, steps []lastStep) error {
	const duplicateObject = "42710"
	var scripts []script
	var offs []string
	for _, s := range steps {
		if err := m.setSequences(ctx, tx, s.Sequences); err != nil {
			return err
		}
		scripts, offs = append(scripts, s.Scripts...), append(offs, slices.Repeat([]string{s.Cutover.Off}, len(s.Scripts))...)
	}
	for len(scripts) > 0 {
		made, refused, err := m.try(ctx, tx, scripts)
		if err != nil || refused == nil {
			return err
		}
		again := scripts[made]
		if refused.Code == duplicateObject && offs[made] != "" {
			again.SQL = slices.Concat([]string{offs[made]}, again.SQL)
		}
		if err := m.run(ctx, tx, []script{again}, false); err != nil {
			return err
		}
		scripts, offs = scripts[made+1:], offs[made+1:]
	}
	return nil
}

// Disarm implements [registry.FollowedCarry].
func (m *move) Disarm(ctx context.Context, job registry.CarryJob) error {
	steps, err := m.lastSteps(func(s lastStep) bool { return s.Cutover.Armed })
	slices.Reverse(steps)
	for chunk := range slices.Chunk(steps, armsPerCommit) {
		if err != nil {
			break
		}
		err = m.atCutover(ctx, job, func(tx *session.Tx) (offs []string, _ error) {
			armed, err := m.unmark(ctx, tx, job.Run, chunk...)
			for _, s := range armed {
				if s.Cutover.Off != "" {
					offs = append(offs, s.Cutover.Off)
				}
			}
			return offs, err
		})
	}
	return err
}

// finish completes a step of the last phase. The application is already at work by then, so it takes the weakest locks that it
// can.
func (m *move) finish(ctx context.Context, job registry.CarryJob, tx *session.Tx, s lastStep) ([]registry.Problem, error) {
	if s.Kind == traitsOf[refresh].step { // this way takes a unique index
		beside := script{SQL: slices.Clone(s.Scripts[0].SQL)}
		last := &beside.SQL[len(beside.SQL)-1]
		*last = strings.Replace(*last, " VIEW ", " VIEW CONCURRENTLY ", 1)
		if made, _, err := m.try(ctx, tx, []script{beside}); made > 0 || err != nil {
			return nil, err
		}
	}
	armed, err := m.unmark(ctx, tx, job.Run, s)
	if err == nil && len(armed) == 0 {
		err = m.arm(ctx, tx, []lastStep{s})
	}
	if err == nil && s.Cutover.Validate != "" {
		err = m.run(ctx, tx, []script{{What: s.Scripts[0].What, SQL: []string{s.Cutover.Validate}}}, false)
	}
	broken, ok := errors.AsType[serverError](err)
	if !ok || !session.HasCode(broken, "23503", "23514") {
		return nil, err
	}
	problem := registry.Problem{Help: "mend those rows, and cut over again", Message: fmt.Sprintf("%s is left NOT VALID: %s", s.Scripts[0].What, broken)}
	if !s.Cutover.Armed {
		problem.Message = fmt.Sprintf("%s can't be added: %s", s.Scripts[0].What, broken)
	}
	if s.ForeignKey != nil {
		problem.Subject = s.ForeignKey.Target
	}
	return []registry.Problem{problem}, nil
}

// buildKey builds the index of a key that the source keeps unique. See [catalog.RemoveRepeatsSQL].
func (m *move) buildKey(ctx context.Context, tx *session.Tx, w work) error {
	err := m.run(ctx, tx, w.Scripts, false)
	if !session.HasCode(err, "23505") {
		return err
	}
	if _, err := session.Exec(ctx, tx, catalog.RemoveRepeatsSQL("ONLY "+w.Key.Table, w.Key.Columns)); err != nil {
		return err
	}
	return m.run(ctx, tx, w.Scripts, false)
}
