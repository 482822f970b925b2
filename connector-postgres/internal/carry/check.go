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
	texts := map[string][]string{}
	for _, it := range s.items {
		for _, sql := range it.Statements {
			if it.holdsSecrets() {
				sql = withoutConstants(sql)
			}
			texts[it.digestName()] = append(texts[it.digestName()], sql)
		}
	}
	digests := make(map[string]string, len(texts))
	for name, statements := range texts {
		slices.Sort(statements)
		sum := sha256.Sum256([]byte(strings.Join(statements, ";")))
		digests[name] = hex.EncodeToString(sum[:8])
	}
	return digests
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
	var changes []string
	add := func(change string) { changes = append(changes, change) }
	for _, name := range slices.Sorted(maps.Keys(m.Digests)) {
		if digest, there := now[name]; !there {
			add(name + " was dropped from the source")
		} else if digest != m.Digests[name] {
			add(name + " has changed in the source")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if _, known := m.Digests[name]; !known {
			add("the source has gained " + name)
		}
	}
	if changes == nil {
		m.Stamp = surveyed.Stamp
		return nil, nil
	}
	problem := registry.Problem{Message: "since the run began, " + changes[0]}
	if len(changes) > 1 {
		problem.Message = "since the run began:\n" + strings.Join(changes, "\n")
	}
	var gained, altered []*item
	for _, it := range schema.items {
		if was := m.Digests[it.digestName()]; was == "" {
			gained = append(gained, it)
		} else if was != now[it.digestName()] {
			altered = append(altered, it)
		}
	}
	var help []string
	definitions := shownStatements(altered)
	if gained != nil || definitions == "" {
		help = append(help, makingHelp(gained))
	}
	if definitions != "" {
		help = append(help, "change the target to match what the source has now:\n"+definitions)
	}
	problem.Help = strings.Join(help, "\n")
	return []registry.Problem{problem}, nil
}
