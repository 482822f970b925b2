package target

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/owntables"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Only the server can say whether it accepts a definition from another version, or one over columns of other types. So the planner
// tries such DDL on empty tables, in a transaction that it rolls back. If something fails, it plans again without that.

// trials is the part of a planner that tracks what to try.
type trials struct {
	// refused has what earlier trials found, by the key of the probe.
	refused map[string]obstacle
	// script has the shared objects in order, and between them the probes of domains' rules.
	script []probe
	// needsTrial means that the server may refuse some shared object.
	needsTrial bool
}

// probe is DDL to try.
type probe struct {
	key, sql string
	// kept means that the probe is not rolled back at once, since later ones may need what it makes. If such a probe fails, the plan
	// is refused, unless it is optional.
	kept, optional bool
	of             *draft
}

// Plan is [registry.Sink]'s.
func Plan(ctx context.Context, own owntables.Schema, settings Settings, specs []registry.TargetSpec) ([]registry.TargetPlan, error) {
	refused := map[string]obstacle{}
	for {
		known := len(refused)
		p := &planner{own: own, settings: settings, waitsFor: map[string][]string{}, trials: trials{refused: refused}}
		plans, err := p.decide(ctx, specs)
		if err == nil {
			err = p.try(ctx)
		}
		if err != nil {
			return nil, err
		}
		if len(refused) == known {
			return plans, nil
		}
	}
}

// trialName is the name of every table or domain that is only tried. It is random so that plans don't wait for each other.
var trialName = "ferry_trial_" + strings.ToLower(rand.Text()[:12])

func (d *draft) trialTable() catalog.Name {
	return catalog.Name{Schema: d.Name.Schema, Name: trialName}
}

func (d *draft) trialKey(r rules.Rule) string {
	if r.Domain != nil {
		return string(r.Kind) + " " + r.Name
	}
	return d.spec.Name + " " + string(r.Kind) + " " + r.Name
}

// mayFail reports whether the server may refuse a rule's definition, although everything that it names exists here.
func (p *planner) mayFail(d *draft, r rules.Rule) bool {
	return p.otherVersion(d) || len(r.Uses.Others) > 0 || r.Bounded || d.changes(r.Fields)
}

func (p *planner) otherVersion(d *draft) bool {
	return d.source != nil && d.origin.Version != p.database.Version
}

// probe has a rule tried on the table's bare columns, if it is in doubt.
func (p *planner) probe(d *draft, r rules.Rule, sql string) {
	if p.mayFail(d, r) {
		d.probes = append(d.probes, probe{key: d.trialKey(r), sql: sql})
	}
}

// try adds to p.refused, or returns a refusal.
func (p *planner) try(ctx context.Context) error {
	toTry := slices.DeleteFunc(slices.Clone(p.drafts), func(d *draft) bool { return len(d.probes) == 0 })
	if len(toTry) == 0 && !p.needsTrial || !p.writes() {
		return nil
	}
	mode := session.Mode{UserPath: true}
	for _, d := range p.drafts {
		mode.Schemas = append(mode.Schemas, d.Schemas...)
	}
	mode.Schemas = slices.Compact(slices.Sorted(slices.Values(mode.Schemas)))
	tx, _, err := p.own.DB.Begin(ctx, mode)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	known := len(p.refused)
	if err = p.tryShared(ctx, tx); err == nil && len(p.refused) == known && len(p.problems) == 0 {
		for i := 0; i < len(toTry) && err == nil; i++ {
			err = p.tryTable(ctx, tx, toTry[i])
		}
		if err == nil {
			err = p.findTextOnlyTypes(ctx, tx)
		}
	}
	if err == nil && len(p.problems) > 0 {
		return p.problems
	}
	return session.Classify(err)
}

func (p *planner) tryShared(ctx context.Context, tx *session.Tx) error {
	known := len(p.refused)
	for _, object := range p.script {
		failure, err := attempt(ctx, tx, object.kept, object.sql)
		switch {
		case err != nil:
			return err
		case failure == "":
		case !object.kept || object.optional:
			p.refused[object.key] = refusedBy(failure)
		case len(p.refused) > known: // it may have failed only for want of something before it
			return nil
		default:
			p.refuse(object.of, "", "create it in the target first, or give the column another type with a cast",
				"`%s` needs the %s, which this server refuses: %s", object.of.spec.Name, describeShared(object.key), failure)
			return nil
		}
	}
	return nil
}

// describeShared turns TYPE "public"."mood" into type `public.mood`.
func describeShared(what string) string {
	kind, name, _ := strings.Cut(what, " ")
	return strings.ToLower(kind) + " `" + strings.ReplaceAll(name, `"`, "") + "`"
}

func refusedBy(failure string) obstacle {
	return obstacle{"this server refuses it: " + failure, "load into a table made beforehand, with a form of it that this server takes"}
}

func (p *planner) tryTable(ctx context.Context, tx *session.Tx, d *draft) error {
	table := "CREATE TABLE " + d.trialTable().SQL() + " (" + strings.Join(d.bare, ", ") + ")"
	all := []string{table}
	for _, probe := range d.probes {
		all = append(all, "SAVEPOINT probe", probe.sql, "ROLLBACK TO probe")
	}
	failure, err := attempt(ctx, tx, false, all...)
	if failure == "" {
		return err
	}
	if failure, err = attempt(ctx, tx, false, table); failure != "" {
		p.refuse(d, "", "give the column another type with a cast, or create the table beforehand", "this server refuses the columns of `%s`: %s", d.spec.Name, failure)
		return nil
	}
	for i := 0; i < len(d.probes) && err == nil; i++ {
		if failure, err = attempt(ctx, tx, false, table, d.probes[i].sql); failure != "" {
			p.refused[d.probes[i].key] = refusedBy(failure)
		}
	}
	return err
}

// attempt runs statements, and returns the server's reason if it refuses one. It takes them back unless they are to be kept.
func attempt(ctx context.Context, tx *session.Tx, keep bool, statements ...string) (failure string, err error) {
	const undo = "ROLLBACK TO trial; RELEASE trial"
	script := []string{"SAVEPOINT trial"}
	for _, sql := range statements {
		script = append(script, catalog.WithRawBytes(sql))
	}
	end := undo
	if keep {
		end = "RELEASE trial"
	}
	// The savepoint goes alone, since the server runs nothing of a script that it can't parse.
	if _, err = session.Exec(ctx, tx, script[0]); err == nil {
		_, err = session.Exec(ctx, tx, append(script[1:], end)...)
	}
	// These classes are about a statement: its feature, data, keys, schema, syntax, rights, size, or a library that it loads.
	server, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !slices.Contains([]string{"0A", "22", "23", "3F", "42", "54", "58"}, server.Code[:2]) {
		return "", err
	}
	_, err = session.Exec(ctx, tx, undo)
	return server.Message, err
}

// findTextOnlyTypes looks for an extension's type that has a binary form in the source and none here, as cube has none before 14.
func (p *planner) findTextOnlyTypes(ctx context.Context, tx *session.Tx) error {
	var spellings []string
	for _, d := range p.drafts {
		for _, column := range d.Columns {
			if t := d.types[column.Name]; t != nil && p.otherVersion(d) && isOfExtension(t) && !column.Codec.Text && p.refused[binaryKey(column.SQL)].why == "" {
				spellings = append(spellings, column.SQL)
			}
		}
	}
	if len(spellings) == 0 {
		return nil
	}
	types, err := catalog.DescribeTypes(ctx, tx.Conn, spellings)
	for i, t := range types {
		if t != nil {
			t.Walk(func(part *catalog.Type) {
				if !part.Binary {
					p.refused[binaryKey(spellings[i])] = obstacle{why: "it has no binary form here"}
				}
			})
		}
	}
	return err
}

func binaryKey(spelling string) string { return "binary " + spelling }

func isOfExtension(t *catalog.Type) (found bool) {
	t.Walk(func(part *catalog.Type) { found = found || part.Extension != "" })
	return found
}
