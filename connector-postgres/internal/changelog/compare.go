package changelog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

// findings are the result of comparing a round's survey with its position.
type findings struct {
	// err stops following.
	err error
	// add has the tables that a publication lacks, and drop those that must be taken out of one.
	add, drop []publishing
}

type publishing struct {
	publication string
	table       catalog.Name
}

// compare compares the survey with the position. It sets the next position's stamps, and notes the tables in which any
// row may have changed.
func (r *round) compare() (found findings) {
	found.drop = r.unsafeToPublish()
	if refusal := r.schemaChanges(); len(refusal) > 0 {
		found.err = refusal
		return found
	}
	if r.survey.Publications != r.from.Publications {
		found.err = historyLost("the publication `%s` was dropped or altered", r.name)
		return found
	}
	r.next.Tables, r.allDirty = make(map[uint32]stamp, len(r.tables)), map[*table]bool{}
	for _, t := range r.tables {
		if found.err = r.compareTable(t, &found); found.err != nil {
			return findings{err: found.err, drop: found.drop}
		}
	}
	return found
}

func (r *round) compareTable(t *table, found *findings) error {
	facts := r.survey.Tables[t.OID]
	was, known := r.from.Tables[t.OID]
	level := t.level(facts, r.version)
	fell := level == registry.NotLogged && was.Level != level || level == registry.ByInserts && was.Level == registry.ByRows
	if known && len(t.wanted) > 0 && fell {
		return historyLost("the log no longer shows all changes to `%s`: %s", t.Name, t.coverage(facts, r.version).Reason)
	}
	now, published := r.survey.stamp(r.name, t, level)
	switch {
	case level == registry.NotLogged:
	case now.Storage != was.Storage || level != was.Level:
		r.allDirty[t] = true
	case now.Membership != was.Membership:
		return historyLost("`%s` was taken out of the publication `%s`", t.Name, r.name.publication(level))
	}
	if !published {
		now.Storage = "" // so it is all dirty in each round, up to the first in which it is published
		for _, leaf := range facts.Leaves {
			missing := publishing{r.name.publication(level), leaf.Name}
			if _, ok := r.survey.Members[missing.publication][leaf.OID]; !ok && !slices.Contains(found.add, missing) {
				found.add = append(found.add, missing)
			}
		}
		if refusal := t.notOwned(facts, "…"); len(refusal) > 0 {
			return refusal
		}
	}
	r.next.Tables[t.OID] = now
	return nil
}

// unsafeToPublish lists the tables to take out of the publication of all changes. A table that has lost its replica
// identity can't be updated while it is published. A detached partition is no longer followed, and would have the same
// fault if it lost its own.
func (r *round) unsafeToPublish() (drop []publishing) {
	members := r.survey.Members[string(r.name)]
	sound := make(map[uint32]bool, len(members))
	for _, facts := range r.survey.Tables {
		for _, leaf := range facts.Leaves {
			sound[leaf.OID] = leaf.identity(facts, r.version) != nil
		}
	}
	for oid, member := range members {
		if !sound[oid] {
			drop = append(drop, publishing{string(r.name), member.Name})
		}
	}
	return drop
}

func (r *round) schemaChanges() (refusal registry.Refusal) {
	for _, t := range r.tables {
		refusal = append(refusal, t.changes(r.survey)...)
	}
	for _, oid := range slices.Sorted(maps.Keys(r.survey.Listed)) {
		name := r.survey.Listed[oid]
		_, other := slices.BinarySearch(r.from.Others, oid)
		if r.survey.Tables[oid] == nil && !other && (name.Schema != r.settings.StateSchema || name.Schema == r.db.Schema) {
			refusal = append(refusal, registry.Problem{Message: fmt.Sprintf("the source has a new table, `%s`", name), Help: "give it a flow, or add it to `leave_behind`"})
		}
	}
	return refusal
}

// alterPublications adds and drops tables. It adds a table under a lock that keeps writers out, so that each
// transaction is either visible in the next snapshot or published. A table that is too busy for that is left for the
// next round.
func (r *round) alterPublications(ctx context.Context, found findings) error {
	var changes [][]string
	for _, p := range found.drop {
		changes = append(changes, []string{"ALTER PUBLICATION " + p.publication + " DROP TABLE ONLY " + p.table.SQL()})
	}
	for _, p := range found.add {
		changes = append(changes, append(lockAgainstWriters(p.table.SQL(), lockPatience), "ALTER PUBLICATION "+p.publication+" ADD TABLE ONLY "+p.table.SQL()))
	}
	for _, statements := range changes {
		if err := r.exec(ctx, vacuumPatience, statements...); err != nil && !lockTimedOut(err) {
			return fmt.Errorf("changing the publication `%s`: %w", r.name, err)
		}
	}
	return nil
}
