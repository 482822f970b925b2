package changelog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

// leftover is a slot, a publication or a fence.
type leftover struct {
	kind, name string
	// state is a fence's.
	state string
	// cutover is the one that a fence belongs to.
	cutover int
	// reader is the server's process that is reading a slot, if any.
	reader string
}

var leftoversSQL = `SELECT * FROM (
		SELECT 'fence', nspname::text, ` + gateStateSQL + `, NULL::int, ` + gateCutoverSQL + `
			FROM pg_namespace n LEFT JOIN pg_proc ON pronamespace = n.oid AND proname = 'fence' AND starts_with(prosrc, '/* cutover ')
		UNION ALL SELECT 'slot', slot_name, NULL, active_pid, 0 FROM pg_replication_slots WHERE database = current_database()
		UNION ALL SELECT 'publication', pubname, NULL, NULL, 0 FROM pg_publication) found(kind, name)
	WHERE name ~ '^` + catalog.OwnPrefix + `[a-z0-9_]*_[0-9a-f]{8}(` + insertsSuffix + `)?$' AND NOT pg_is_in_recovery() ORDER BY name, kind`

func (f *Follower) leftovers(ctx context.Context) (found []leftover, err error) {
	rows, err := f.query(ctx, leftoversSQL)
	for _, row := range rows {
		cutover, _ := strconv.Atoi(row[4]) // a schema with no function has none
		found = append(found, leftover{kind: row[0], name: row[1], state: row[2], reader: row[3], cutover: cutover})
	}
	return found, err
}

// PlanClean implements [registry.Cleaner].
func (f *Follower) PlanClean(ctx context.Context) (lines []string, err error) {
	steps, err := f.PlanCleanByRun(ctx)
	for _, step := range steps {
		lines = append(lines, step.Line)
	}
	return lines, err
}

// PlanCleanByRun implements [registry.RunCleaner].
func (f *Follower) PlanCleanByRun(ctx context.Context) (steps []registry.CleanStep, err error) {
	found, err := f.leftovers(ctx)
	for _, l := range found {
		step := registry.CleanStep{Run: logName(strings.TrimSuffix(l.name, insertsSuffix)).run()}
		switch {
		case l.kind == "slot":
			step.Line = fmt.Sprintf("drop the replication slot `%s`, and the log that it keeps", l.name)
			step.Loss = "that run would lose the changes that it has not applied, and could go on only by syncing everything again"
		case l.kind == "publication":
			step.Line = fmt.Sprintf("drop the publication `%s`", l.name)
			step.Loss = "that run could no longer read the source's changes"
		case l.state == gateClosed:
			step.Line = fmt.Sprintf("lift the fence `%s`, so that the source takes writes again", l.name)
			step.Loss = "that run has stopped the source's writes for its cutover, and later ones would never reach its target"
		default:
			step.Line = fmt.Sprintf("remove the open fence `%s`", l.name)
			step.Loss = "that run would have to begin its cutover again"
		}
		steps = append(steps, step)
	}
	return steps, err
}

// Clean implements [registry.Cleaner]. It refuses while a slot is being read, perhaps by the run of another project.
func (f *Follower) Clean(ctx context.Context) error {
	f.CloseStreams()
	found, err := f.leftovers(ctx)
	held := func(l leftover) bool { return l.reader != "" }
	for tries := 0; tries < 5 && err == nil && slices.ContainsFunc(found, held); tries++ { // the server takes a moment to notice a closed stream
		if err = registry.Sleep(ctx, lockPatience); err == nil {
			found, err = f.leftovers(ctx)
		}
	}
	if at := slices.IndexFunc(found, held); at >= 0 {
		return registry.Refusal{{
			Message: fmt.Sprintf("the server's process %s is reading the replication slot `%s`", found[at].reader, found[at].name),
			Help:    "stop the run that follows this source",
		}}
	}
	for i := 0; i < len(found) && err == nil; i++ {
		name := logName(strings.TrimSuffix(found[i].name, insertsSuffix))
		if found[i].kind != "fence" {
			err = f.closeLog(ctx, name)
		}
	}
	for i := 0; i < len(found) && err == nil; i++ {
		if found[i].kind == "fence" {
			err = gate{f, logName(found[i].name), found[i].cutover}.liftFence(ctx)
		}
	}
	if errors.Is(err, errTriggersLeft) {
		return registry.Refusal{{Message: err.Error(), Help: "try again once their long transactions have ended"}}
	}
	return err
}
