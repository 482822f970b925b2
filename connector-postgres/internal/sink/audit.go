package sink

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

const (
	maxExamples = 10
	rebuildHelp = "make it again, with the SQL that the plan shows"
)

// Audit implements [registry.Auditor]. It takes the server's word for a constraint that is there and valid.
func (s *Sink) Audit(ctx context.Context, load registry.Load) (problems []registry.Problem, err error) {
	tables, err := s.tablesOf(load.Targets)
	if err != nil {
		return nil, err
	}
	err = inChunks(tables, func(chunk []table) error {
		// Lifting forced row security locks the table, which would block an application that has already moved here.
		read := only(chunk, func(t table) bool { return !t.isCutOverWhole() || len(t.ForeignKeys) > 0 })
		return s.read(ctx, read, func(tx *session.Tx) error {
			status, err := s.own.Status(ctx, tx, withPartitions(chunk), owntables.Parts)
			for i := 0; err == nil && i < len(chunk); i++ {
				var found []registry.Problem
				found, err = audit(ctx, tx, chunk[i], status)
				problems = append(problems, found...)
			}
			return err
		})
	})
	return problems, err
}

func audit(ctx context.Context, tx *session.Tx, t table, status map[catalog.Name]*owntables.Status) ([]registry.Problem, error) {
	if t.plan.Spec.ReadOnly { // it is compared by its rows alone
		return nil, nil
	}
	if status[t.Name].OID == 0 {
		return []registry.Problem{t.problem(newRunHelp, "the table `%s` is gone", t.plan.Spec.Name)}, nil
	}
	problems, err := auditKey(ctx, tx, t, status[t.Name])
	if err != nil {
		return nil, err
	}
	for _, key := range t.ForeignKeys {
		valid, present := status[key.Table.Name].Constraints[key.Name]
		if !present {
			problems = append(problems, t.problem(rebuildHelp, "`%s` lacks its foreign key `%s`", t.plan.Spec.Name, key.Name))
		} else if !valid && !key.NotValid {
			orphans, err := findOrphans(ctx, tx, t, key, "is left NOT VALID")
			if err != nil {
				return nil, err
			}
			if problems = append(problems, orphans...); orphans == nil && key.Pending {
				problems = append(problems, t.problem("resume, which validates it", "the foreign key `%s` of `%s` has no orphans now, but is still NOT VALID", key.Name, t.plan.Spec.Name))
			}
		}
	}
	spent, err := auditSequences(ctx, tx, t)
	if err != nil {
		return nil, err
	}
	unchecked, err := findUnchecked(ctx, tx, t, status)
	return slices.Concat(problems, spent, unchecked), err
}

// isCutOverWhole reports whether the table is carried and followed. If so, the carry's schema check has confirmed its key's index.
func (t table) isCutOverWhole() bool { return t.plan.Spec.Carried && t.plan.Spec.Followed }

func auditKey(ctx context.Context, tx *session.Tx, t table, status *owntables.Status) (problems []registry.Problem, err error) {
	expected := []string{t.KeyIndex}
	for _, step := range t.Steps {
		if step.Unique != nil && step.Name != t.KeyIndex {
			expected = append(expected, step.Name)
		}
	}
	for _, index := range expected {
		if index != "" && !slices.Contains(status.Indexes, index) {
			problems = append(problems, t.problem(rebuildHelp, "`%s` lacks its key `%s`", t.plan.Spec.Name, index))
		}
	}
	// Rows that were there before may share a key, through no fault of the run's.
	othersRows := t.plan.HadRows && !t.Staged
	if len(t.plan.Key) == 0 || t.isCutOverWhole() || slices.Contains(status.Indexes, t.KeyIndex) || othersRows && t.KeyIndex == "" {
		return problems, nil
	}
	duplicates, err := findDuplicates(ctx, tx, t, t.plan.Key)
	return append(problems, duplicates...), err
}

func findDuplicates(ctx context.Context, tx *session.Tx, t table, columns []string) ([]registry.Problem, error) {
	rows, examples, err := sample(ctx, tx, columns, "FROM "+t.Rows()+" t WHERE num_nulls("+qualified("t", columns)+") = 0", " HAVING count(*) > 1")
	if rows == 0 {
		return nil, err
	}
	return []registry.Problem{t.problem("remove the rows that should not be there",
		"%d rows of `%s` share their key with another, with %s being %s", rows, t.plan.Spec.Name, target.Listed(columns), examples)}, nil
}

// sample counts the rows that a FROM and WHERE select under the alias t, and lists the first few of their keys.
func sample(ctx context.Context, tx *session.Tx, columns []string, from, having string) (rows int64, examples string, err error) {
	key := qualified("t", columns)
	results, err := session.Exec(ctx, tx, fmt.Sprintf("SELECT sum(count(*)) OVER (), %s %s GROUP BY %s%s ORDER BY %[3]s LIMIT %[5]d",
		shownKey(columns), from, key, having, maxExamples+1))
	if err != nil {
		return 0, "", err
	}
	var keys []string
	for _, row := range results[0].Rows {
		keys = append(keys, string(row[1]))
	}
	if len(keys) > maxExamples {
		keys[maxExamples] = "and more"
	}
	return firstNumber(results[0]), strings.Join(keys, ", "), nil
}

// MaxKey implements [registry.MaxFinder].
func (s *Sink) MaxKey(ctx context.Context, name string) (highest int64, err error) {
	resolved, err := s.db.Resolve(name)
	if err != nil {
		return 0, err
	}
	err = s.read(ctx, nil, func(tx *session.Tx) error {
		relations, err := catalog.Describe(ctx, tx.Conn, []catalog.Name{resolved})
		if err != nil || relations[0] == nil {
			return err
		}
		query := highestSQL(relations[0])
		if query == "" {
			return nil
		}
		results, err := session.Exec(ctx, tx, query)
		if err == nil {
			highest, err = strconv.ParseInt(string(results[0].Rows[0][0]), 10, 64)
		}
		return err
	})
	return highest, err
}

// highestSQL finds the highest whole number in the primary key. With no such key it looks at all
// the columns of unique indexes or, failing that, of the table, as too high a floor does no harm.
func highestSQL(relation *catalog.Relation) string {
	var primary, unique, all []string
	for i := range relation.Columns {
		column := &relation.Columns[i]
		highest := "nullif(max(" + session.Quote(column.Name) + ")::numeric, 'NaN')"
		if key := relation.PrimaryKey(); key != nil && slices.Equal(key.Columns, []string{column.Name}) && wire.Typed(&column.Type).Type.Kind == registry.KindText {
			highest = `max(substring(` + session.Quote(column.Name) + `::text COLLATE "C" FROM '^[0-9]{1,18}$')::int8)`
		} else if !target.IsNumber(&column.Type) {
			continue
		}
		all = append(all, highest)
		for _, index := range relation.Indexes {
			if index.Unique && slices.Contains(index.Columns(), column.Name) {
				if unique = append(unique, highest); index.Primary {
					primary = append(primary, highest)
				}
			}
		}
	}
	for _, values := range [][]string{primary, unique, all} {
		if len(values) > 0 {
			return "SELECT greatest(0, " + strings.Join(values, ", ") + ")::int8 FROM " + relation.Name.SQL()
		}
	}
	return ""
}
