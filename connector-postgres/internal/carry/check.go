package carry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// differences names the objects that the target lacks, or has in another form.
func differences(wanted []expected, present map[identity]string) (found []string) {
	for _, want := range wanted {
		if facts, there := present[want.identity]; !there {
			found = append(found, "the target lacks "+want.String())
		} else if want.Facts != "" && facts != want.Facts {
			found = append(found, want.String()+" differs from the source's")
		}
	}
	return found
}

// digests returns one for each object, with its comments and grants. None is of a secret.
func (s *schema) digests() map[string]string {
	digests := map[string]string{}
	for name, items := range byDigestName(s.items) {
		digests[name] = digestOf(statementsOf(items))
	}
	return digests
}

func byDigestName(items []*item) map[string][]*item {
	grouped := map[string][]*item{}
	for _, it := range items {
		if len(it.Statements) > 0 {
			grouped[it.digestName()] = append(grouped[it.digestName()], it)
		}
	}
	return grouped
}

// statementsOf returns the statements of some items, without their secrets.
func statementsOf(items []*item) (statements []string) {
	for _, it := range items {
		for _, sql := range it.Statements {
			if it.holdsSecrets() {
				sql = withoutConstants(sql)
			}
			statements = append(statements, sql)
		}
	}
	return statements
}

func digestOf(statements []string) string {
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(statements)), ";")))
	return hex.EncodeToString(sum[:8])
}

func (it *item) digestName() string { return strings.ToValidUTF8(it.subject().String(), "?") }

// Check implements [registry.Carry].
func (m *move) Check(ctx context.Context, job registry.CarryJob) (problems []registry.Problem, err error) {
	add := func(help string, messages ...string) {
		for _, message := range messages {
			problems = append(problems, registry.Problem{Message: message, Help: help})
		}
	}
	err = m.target.InTx(ctx, m.reading(""), func(target *session.Tx) error {
		if a, err := m.stepLog.progressOf(ctx, target, job.Run); err != nil {
			return err
		} else if a != nil && len(a.Owed)+len(a.Open) > 0 {
			problems = a.refusal()
			return nil
		}
		objects, err := listObjects(ctx, target)
		if err != nil {
			return err
		}
		add("make it as the source has it, or copy into an empty database", differences(m.Objects, facts(objects))...)
		if job.Moved || job.AsOfStart && job.Snapshot == "" {
			return nil
		}
		stale, err := m.compareData(ctx, job, target)
		problems = append(problems, stale...)
		return err
	})
	if err != nil || !m.Fresh && !m.Followed || job.AsOfStart {
		return problems, err
	}
	changed, err := m.changesInSource(ctx)
	for _, change := range changed {
		add("make the same change in the target, or undo the run and start a new one", change.Message)
	}
	return problems, err
}

// changesInSource names the objects that are not as they were when the run was planned. It dumps only if the catalog has changed.
func (m *move) changesInSource(ctx context.Context) (_ []registry.Problem, err error) {
	var stamp string
	err = m.source.InTx(ctx, m.reading(""), func(tx *session.Tx) (err error) {
		stamp, err = queryOne[string](ctx, tx, "SELECT to_json("+stampSQL()+") FROM (SELECT $1::json) unused", nil)
		return err
	})
	if err != nil || stamp == m.Stamp {
		return nil, err
	}
	surveyed, err := m.describeSource(ctx, m.reading(""))
	if err != nil {
		return nil, fmt.Errorf("dumping the source's schema again: %w", err)
	}
	if surveyed.dumper != m.Dumper {
		return nil, fmt.Errorf("the run dumped the source's schema with pg_dump %d, whose text can't be compared with that of %d; name its directory with `pg_bin`", m.Dumper, surveyed.dumper)
	}
	schema := newSchema(surveyed, m.Database)
	now := schema.digests()
	grouped := byDigestName(schema.items)
	gained := slices.DeleteFunc(slices.Clone(schema.items), func(it *item) bool { return m.Digests[it.digestName()] != "" })
	var problems []registry.Problem
	var changes []string
	var altered []*item
	for _, name := range slices.Sorted(maps.Keys(m.Digests)) {
		if digest, there := now[name]; !there {
			changes = append(changes, name+" was dropped from the source")
		} else if digest == m.Digests[name] {
			continue
		} else if columns, only := newColumns(grouped[name], m.Digests[name]); only {
			for _, column := range columns {
				problems = append(problems, column.problem(column.takeSequence(&gained)))
			}
		} else {
			changes, altered = append(changes, name+" has changed in the source"), append(altered, grouped[name]...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byDigestName(gained))) {
		changes = append(changes, "the source has gained "+name)
	}
	if changes == nil && problems == nil {
		m.Stamp = surveyed.Stamp
	}
	if changes == nil {
		return problems, nil
	}
	problem := registry.Problem{Message: "since the run began, " + changes[0]}
	if len(changes) > 1 {
		problem.Message = "since the run began:\n" + strings.Join(changes, "\n")
	}
	var help []string
	definitions := shownStatements(altered)
	if len(gained) > 0 || definitions == "" {
		help = append(help, makingHelp(gained))
	}
	if definitions != "" {
		help = append(help, "change the target to match what the source has now:\n"+definitions)
	}
	problem.Help = strings.Join(help, "\n")
	return append(problems, problem), nil
}
