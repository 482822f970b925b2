package carry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// largeObjects says how they are copied.
type largeObjects struct {
	// Owners and Grantees are the roles that keep their large objects, and their grants.
	Owners   []string `json:"owners,omitempty"`
	Grantees []string `json:"grantees,omitempty"`
	// Prune removes those that a carry made in the target, and that the source no longer has.
	Prune bool `json:"prune,omitempty"`
	// LeavesGrants means that the target's grants are neither changed nor compared.
	LeavesGrants bool `json:"leaves_grants,omitempty"`
}

const (
	// Large objects go some to a transaction, since each takes a lock, and in pieces of this size.
	largeObjectsPerPage = 200
	pieceBytes          = 1 << 20
)

func (p *planner) planLargeObjects(ctx context.Context) error {
	var count, handedOver, dropped int64
	how := &largeObjects{Prune: p.Mirrors, LeavesGrants: p.covers(registry.Grants)}
	for _, role := range slices.Sorted(maps.Keys(p.targetSurvey.Roles)) { // all, since the source's owners and grants may change
		if p.targetSurvey.Roles[role] && !p.covers(registry.Owners) {
			how.Owners = append(how.Owners, role)
		}
		how.Grantees = append(how.Grantees, role)
	}
	if how.Grantees = append(how.Grantees, "public"); how.LeavesGrants {
		how.Grantees = nil
	}
	for owner, owned := range p.survey.LargeObjects {
		if count += owned; !slices.Contains(how.Owners, owner) && owner != p.targetSurvey.User {
			handedOver += owned
		}
	}
	for grantee, grants := range p.LargeObjectGrants {
		if !slices.Contains(how.Grantees, grantee) {
			dropped += grants
		}
	}
	except := func(kind string, count int64, one, many string) {
		if count > 0 {
			p.plan.Exceptions = append(p.plan.Exceptions, registry.Exception{Kind: kind, Count: count, One: one, Many: many, Detail: fmt.Sprintf("%s: %d, of large objects", many, count)})
		}
	}
	p.LeavesLargeObjects = p.covers(registry.LargeObjects)
	copies := count > 0 || how.Prune && p.targetSurvey.LargeObjects
	if p.Followed && !p.LeavesLargeObjects {
		copies = p.followLargeObjects(how, count)
	}
	if !copies || p.LeavesLargeObjects {
		except("large_objects_left_behind", count, "large object left behind", "large objects left behind")
		return nil
	}
	except("owners_changed", handedOver, "object has another owner", "objects have another owner")
	except("grants_dropped", dropped, "grant left behind", "grants left behind")
	p.details.LargeObjects = how
	leave := leaveHelp(string(registry.LargeObjects))
	if i := slices.IndexFunc(p.request.Targets, func(spec registry.TargetSpec) bool { return spec.Filtered || !spec.Whole }); i >= 0 && !p.settings.AllLargeObjects {
		p.refuse(leave+", or set `large_objects: copy` on the target to bring them all",
			"the flow of `%s` filters or changes its rows, and the source's large objects may hold what it keeps out", p.request.Targets[i].Name)
	}
	err := p.source.InTx(ctx, p.reading(""), func(tx *session.Tx) error {
		hidden, err := queryOne[int64](ctx, tx, `SELECT count(*) FROM pg_largeobject_metadata, (SELECT $1::json) unused WHERE NOT pg_has_role(lomowner, 'USAGE')
			AND NOT current_setting('lo_compat_privileges')::bool AND NOT EXISTS (SELECT FROM aclexplode(lomacl)
				WHERE privilege_type = 'SELECT' AND CASE WHEN grantee = 0 THEN true ELSE pg_has_role(grantee, 'USAGE') END)`, nil)
		if hidden > 0 {
			p.refuse("connect to the source as their owner, or "+leave, "this role may not read %d of the source's large objects", hidden)
		}
		if err != nil || !p.Fresh || !p.targetSurvey.LargeObjects {
			return err
		}
		return p.refuseTakenNumbers(ctx, tx, leave)
	})
	return err
}

func (p *planner) refuseTakenNumbers(ctx context.Context, source *session.Tx, help string) error {
	return p.target.InTx(ctx, p.reading(""), func(target *session.Tx) error {
		for after := uint32(0); ; {
			page, err := listLargeObjects(ctx, source, after)
			if err != nil || len(page) == 0 {
				return err
			}
			taken, err := existing(ctx, target, page)
			if err != nil || len(taken) > 0 {
				p.refuse("remove it there, or "+help, "the target already has a large object with the number %v", taken)
				return err
			}
			after = page[len(page)-1].OID
		}
	})
}

const (
	numbersSQL = "ARRAY(SELECT json_array_elements_text($1::json)::oid)"
	// piecesSQL lists the pieces of the large objects in the parameter. One that is empty has one piece.
	piecesSQL = `(SELECT oid, start FROM (SELECT oid, lo_lseek64(handle, 0, 2) + lo_close(handle) FROM (
			SELECT oid, lo_open(oid, 262144) FROM pg_largeobject_metadata WHERE oid = ANY (` + numbersSQL + `) ORDER BY oid OFFSET 0) opened(oid, handle) OFFSET 0) sized(oid, size),
		generate_series(0, greatest(size - 1, 0), 1048576) start) pieces`
)

func numbersOf(page []largeObject) []uint32 {
	numbers := make([]uint32, len(page))
	for i, o := range page {
		numbers[i] = o.OID
	}
	return numbers
}

// existing returns the numbers of those of a page that a database has.
func existing(ctx context.Context, tx *session.Tx, page []largeObject) ([]uint32, error) {
	return catalog.Query[uint32](ctx, tx.Conn, "SELECT oid::int8 FROM pg_largeobject_metadata WHERE oid = ANY ("+numbersSQL+")", numbersOf(page))
}

// digestLargeObjects returns a digest for each of these that exists.
func digestLargeObjects(ctx context.Context, tx *session.Tx, numbers []uint32) (map[uint32]string, error) {
	return queryOne[map[uint32]string](ctx, tx, `SELECT json_object_agg(oid, digest) FROM (SELECT oid, sha256(string_agg(piece, '' ORDER BY start)) digest
		FROM (SELECT oid, start, sha256(lo_get(oid, start, 1048576)) piece FROM `+piecesSQL+` OFFSET 0) hashed GROUP BY oid) digests`, numbers)
}

// differing returns those of a page that the target lacks or has otherwise, and the digests of the target's.
func differing(ctx context.Context, source, target *session.Tx, page []largeObject) ([]largeObject, map[uint32]string, error) {
	there, err := digestLargeObjects(ctx, target, numbersOf(page))
	if err != nil || len(there) == 0 {
		return page, nil, err
	}
	here, err := digestLargeObjects(ctx, source, numbersOf(page))
	return slices.DeleteFunc(slices.Clone(page), func(o largeObject) bool { return here[o.OID] == there[o.OID] }), there, err
}

// eachPage visits the source's large objects, with the number after which the page begins. The last page is empty.
func (m *move) eachPage(ctx context.Context, job registry.CarryJob, visit func(source *session.Tx, after uint32, page []largeObject) error) error {
	return m.inSource(ctx, job, func(source *session.Tx) error {
		for after := uint32(0); ; {
			page, err := listLargeObjects(ctx, source, after)
			if err == nil {
				err = visit(source, after, page)
			}
			if err != nil || len(page) == 0 {
				return err
			}
			after = page[len(page)-1].OID
		}
	})
}

// copyLargeObjects writes those that differ, so a repeat goes on where the last call stopped. It changes or removes only
// large objects that a carry of these tables made, since the target's others may belong to tables outside the run.
// With onlyNew it changes and removes none.
func (m *move) copyLargeObjects(ctx context.Context, job registry.CarryJob, onlyNew bool) error {
	var pages []copiedPage
	err := m.target.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		pages, err = m.copiedPages(ctx, tx, job.Run)
		return err
	})
	if err != nil {
		return err
	}
	// unseen has the numbers that were copied before, less those that this call has met in the source.
	unseen := map[uint32]bool{}
	for _, page := range pages {
		for _, number := range page.Numbers {
			unseen[number] = true
		}
	}
	err = m.eachPage(ctx, job, func(source *session.Tx, after uint32, page []largeObject) error {
		step := fmt.Sprint("large objects after ", after)
		target, _, err := m.stepLog.begin(ctx, job, m.mode(), step)
		if err != nil {
			return err
		}
		defer target.Rollback(ctx)
		wanted, there, err := differing(ctx, source, target, page)
		if err != nil {
			return err
		}
		if onlyNew {
			wanted = slices.DeleteFunc(slices.Clone(wanted), func(o largeObject) bool { return there[o.OID] != "" && unseen[o.OID] })
		}
		var before, made []string
		for _, o := range wanted {
			switch _, exists := there[o.OID]; {
			case !exists:
				made = append(made, strconv.FormatUint(uint64(o.OID), 10))
			case unseen[o.OID]:
				before = append(before, fmt.Sprintf("SELECT lo_unlink(%d)", o.OID))
			default:
				return registry.Refusal{{
					Message: fmt.Sprintf("the target has a large object of its own with the number %d, which the source uses for another", o.OID),
					Help:    "give the target's another number, or " + leaveHelp(string(registry.LargeObjects)),
				}}
			}
			before = append(before, fmt.Sprintf("SELECT lo_create(%d)", o.OID))
		}
		written := numbersOf(wanted)
		ours := slices.DeleteFunc(slices.Clone(page), func(o largeObject) bool { return !slices.Contains(written, o.OID) && (onlyNew || !unseen[o.OID]) })
		for _, o := range page {
			delete(unseen, o.OID)
		}
		if _, err := session.Exec(ctx, target, before...); err != nil {
			return err
		}
		if err := copyPieces(ctx, source, target, written); err != nil {
			return err
		}
		statements, _, err := m.LargeObjects.mend(ctx, target, ours)
		if err != nil {
			return err
		}
		_, err = session.Exec(ctx, target, append(statements, fmt.Sprintf(
			"INSERT INTO %s AS s VALUES (%s, %s, '%s', %s::oid[]) ON CONFLICT (run, step) DO UPDATE SET large_objects = s.large_objects || excluded.large_objects",
			m.stepLog.steps(), session.Literal(job.Run), session.Literal(step), done, session.TextArray(made)), "COMMIT")...)
		return err
	})
	for i := 0; i < len(pages) && err == nil && m.LargeObjects.Prune && !onlyNew; i++ {
		err = m.prune(ctx, job, pages[i], unseen)
	}
	return err
}

// copiedPage is a stored step that lists the large objects which it made.
type copiedPage struct {
	Run     string   `json:"run"`
	Step    string   `json:"step"`
	Numbers []uint32 `json:"numbers"`
}

// copiedPages returns those of a run, and of the earlier runs that carried any of its tables.
func (m *move) copiedPages(ctx context.Context, target *session.Tx, run string) ([]copiedPage, error) {
	return catalog.Query[copiedPage](ctx, target.Conn, fmt.Sprintf(`SELECT json_build_object('run', s.run, 'step', step, 'numbers', large_objects::int8[])
		FROM %s s WHERE cardinality(large_objects) > 0 AND run IN (SELECT other.run FROM %s other, %[2]s this
			WHERE this.run = $1::json #>> '{}' AND (other.run = this.run OR other.tables && this.tables))`, m.stepLog.steps(), m.stepLog.runs()), run)
}

// prune removes those of a page's large objects that are gone from the source, and takes them off its list.
func (m *move) prune(ctx context.Context, job registry.CarryJob, page copiedPage, gone map[uint32]bool) error {
	var numbers []string
	for _, number := range page.Numbers {
		if gone[number] {
			numbers = append(numbers, strconv.FormatUint(uint64(number), 10))
		}
	}
	if numbers == nil {
		return nil
	}
	tx, _, err := m.stepLog.begin(ctx, job, m.mode(), page.Step)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	list := session.TextArray(numbers) + "::oid[]"
	_, err = session.Exec(ctx, tx, "SELECT count(lo_unlink(oid)) FROM pg_largeobject_metadata WHERE oid = ANY ("+list+")",
		"UPDATE "+m.stepLog.steps()+" SET large_objects = ARRAY(SELECT unnest(large_objects) EXCEPT SELECT unnest("+list+"))"+whereSteps(page.Run, []string{page.Step}), "COMMIT")
	return err
}

// copyPieces streams the bytes of large objects, a few pieces to a round trip.
func copyPieces(ctx context.Context, source, target *session.Tx, numbers []uint32) error {
	if len(numbers) == 0 {
		return nil
	}
	binary := []int16{1}
	list := fmt.Appendf(nil, "[%d", numbers[0])
	for _, number := range numbers[1:] {
		list = fmt.Appendf(list, ",%d", number)
	}
	rows := source.PgConn().ExecParams(ctx, "SELECT oid, start, lo_get(oid, start, 1048576) FROM "+piecesSQL, [][]byte{append(list, ']')}, nil, nil, binary)
	batch, size := &pgconn.Batch{}, 0
	flush := func() error {
		_, err := target.PgConn().ExecBatch(ctx, batch).ReadAll()
		batch, size = &pgconn.Batch{}, 0
		return err
	}
	for rows.NextRow() {
		batch.ExecParams("SELECT lo_put($1, $2, $3)", rows.Values(), nil, binary, nil)
		if size += len(rows.Values()[2]); size < 4*pieceBytes {
			continue
		}
		if err := flush(); err != nil {
			return err // the source's connection is busy, so the pool drops it
		}
	}
	if _, err := rows.Close(); err != nil {
		return err
	}
	return flush()
}
