package carry

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// planner takes a database through the steps of a plan. Each reports all that it finds.
type planner struct {
	Carrier
	planDetail
	source  *server.Database
	request registry.CarryRequest
	// objects are the source's objects, less what is left behind, and present are the target's.
	objects, present map[string]object
	flows            map[string]*registry.TargetSpec

	plan     registry.CarryPlan
	problems registry.Refusal
}

// PlanCarry implements [registry.Carrier].
func (c Carrier) PlanCarry(ctx context.Context, request registry.CarryRequest) (_ registry.CarryPlan, err error) {
	p := &planner{Carrier: c, request: request, flows: map[string]*registry.TargetSpec{}}
	if p.source, err = databaseOf(request.Source); err == nil {
		err = p.decide(ctx)
	}
	if err == nil && len(p.problems) > 0 {
		err = p.problems
	}
	return p.plan, err
}

func (p *planner) decide(ctx context.Context) (err error) {
	if p.objects, err = survey(ctx, p.source); err != nil {
		return err
	}
	if p.present, err = survey(ctx, p.target); err != nil {
		return err
	}
	p.Digests = digests(p.objects)
	p.leaveBehind()
	p.Names = slices.Sorted(maps.Keys(p.objects))
	earlier, err := p.history(ctx, p.Names)
	there := slices.IndexFunc(p.Names, func(name string) bool { return p.present[name].Name != "" })
	switch unfinished := slices.IndexFunc(earlier, func(a logEntry) bool { return len(a.Owed) > 0 }); {
	case err != nil:
		return err
	case p.request.ReadOnly:
	case unfinished >= 0 && p.request.Again == nil:
		return earlier[unfinished].refusal()
	case there >= 0 && len(earlier) == 0:
		p.plan.Exceptions = nil
		p.plan.Notes = []string{fmt.Sprintf("the schema is not carried: the target already has `%s`, so the collections there are loaded as they are", p.Names[there])}
		return nil
	}
	p.Fresh = there < 0 && !p.request.ReadOnly
	p.Followed = slices.ContainsFunc(p.request.Targets, func(spec registry.TargetSpec) bool { return spec.Followed })
	p.matchFlows()
	if err := p.refuseNew(); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{p.fitSharding, p.countLogins} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	for _, name := range p.Names {
		p.Objects = append(p.Objects, p.objects[name])
	}
	if !p.request.ReadOnly {
		if err := p.planSteps(ctx, earlier); err != nil {
			return err
		}
	}
	p.plan.Detail, err = json.Marshal(p.planDetail)
	return err
}

// covers reports whether the user leaves something behind. A name is known with the database's before it, and without.
func (p *planner) covers(kind registry.ObjectKind, name string) bool {
	names := []string{p.source.Name + "." + name, name}
	p.plan.Leavable = append(p.plan.Leavable, names...)
	return p.request.LeaveBehind.Covers(kind, names...)
}

func (p *planner) leaveBehind() {
	var left []string
	gone := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(p.objects)) {
		t, kind := p.objects[name], registry.ObjectKind("")
		if t.Kind == server.KindView {
			kind = registry.Views
		}
		if gone[name] = p.covers(kind, name); gone[name] {
			left = append(left, fmt.Sprintf("the %s `%s`", t.Kind, name))
			delete(p.objects, name)
			continue
		}
		t.Indexes = slices.DeleteFunc(t.Indexes, func(index server.Index) bool {
			leaves := p.covers(kindOf(index), name+"."+index.Name())
			if leaves {
				left = append(left, fmt.Sprintf("the index `%s` of `%s`", index.Name(), name))
			}
			return leaves || strings.HasPrefix(index.Name(), server.OwnPrefix)
		})
		if t.Option("validator").Type != rawbson.Absent && p.covers(registry.Validators, name+".validator") {
			t.Collection, left = withOption(t.Collection, "validator", rawbson.Value{}), append(left, fmt.Sprintf("the validator of `%s`", name))
		}
		if t.Sharding != nil && p.covers("", name+".shard_key") {
			t.Sharding, left = nil, append(left, fmt.Sprintf("the shard key of `%s`", name))
		}
		p.objects[name] = t
	}
	for before := -1; before != len(p.objects); {
		before = len(p.objects)
		for _, name := range slices.Sorted(maps.Keys(p.objects)) {
			read := p.objects[name].Reads()
			if i := slices.IndexFunc(read, func(other string) bool { return gone[other] }); i >= 0 {
				gone[name], left = true, append(left, fmt.Sprintf("the view `%s`, with `%s`", name, read[i]))
				delete(p.objects, name)
			}
		}
	}
	p.plan.Except("objects_left_behind", "object left behind", "objects left behind", left)
}

func kindOf(index server.Index) registry.ObjectKind {
	if index.Field("unique").Type != rawbson.Absent {
		return registry.UniqueIndexes
	}
	return registry.Indexes
}

// matchFlows pairs the source's collections with their flows, and refuses a flow that the schema doesn't fit.
func (p *planner) matchFlows() {
	const help = "remove `carry` to load collections of another shape"
	for i := range p.request.Targets {
		spec := &p.request.Targets[i]
		t, carried := p.objects[spec.Name]
		copies := spec.Source != nil && spec.Source.Name == spec.Name
		switch {
		case !carried && copies && p.Digests[spec.Name] != "" && p.covers("", spec.Name) && spec.Source.Whole != nil:
			p.refuse(spec, "leave that flow out too", "a flow loads `%s`, which is left behind", spec.Name)
		case !carried:
		case t.Kind == server.KindView:
			p.refuse(spec, "remove the flow, or add `"+spec.Name+"` to `leave_behind`", "a flow loads `%s` as a collection, and `carry` brings it as a view", spec.Name)
		case !copies:
			p.refuse(spec, help, "the carried `%s` must be loaded from the source's, a document for a record", spec.Name)
		default:
			p.matchFields(spec, t, help)
			if p.flows[spec.Name] = spec; p.Fresh || p.present[spec.Name].Name != "" {
				p.plan.Targets = append(p.plan.Targets, spec.Name)
			}
		}
	}
	var empty []string
	for _, name := range p.Names {
		if p.objects[name].Kind == server.KindView || p.flows[name] != nil {
			continue
		}
		empty = append(empty, "`"+name+"`")
		if i := slices.IndexFunc(p.request.Targets, func(spec registry.TargetSpec) bool { return spec.Source != nil && spec.Source.Name == name }); i >= 0 {
			p.refuse(&p.request.Targets[i], help, "a flow renames `%s` to `%s`, and `carry` brings it under its own name", name, p.request.Targets[i].Name)
		}
	}
	p.plan.Except("tables_not_loaded", "collection has no flow", "collections have no flow", empty)
}

// matchFields refuses a flow that drops or renames a field which an index or a time series needs.
func (p *planner) matchFields(spec *registry.TargetSpec, t object, help string) {
	needs := map[string]string{}
	for _, index := range t.Indexes {
		for _, paths := range []rawbson.Value{index.Field("key"), index.Field("weights")} {
			for it := rawbson.Walk(paths.Data); it.Next(); {
				field, _, _ := strings.Cut(string(it.Name()), ".")
				needs[field] = "its index `" + index.Name() + "`"
			}
		}
	}
	if t.Kind == server.KindTimeSeries {
		needs[string(t.Option("timeseries").Field("timeField").Text())] = "it"
	}
	for _, field := range spec.Source.Fields {
		kept := field.Name == "_id" || slices.ContainsFunc(spec.Columns, func(c registry.ColumnSpec) bool { return c.Name == field.Name })
		if needs[field.Name] != "" && !kept {
			p.refuse(spec, help, "the flow of `%s` drops or renames `%s`, and %s needs that", spec.Name, field.Name, needs[field.Name])
		}
	}
}

// fitSharding keeps the shard keys only for a target that is a cluster.
func (p *planner) fitSharding(ctx context.Context) error {
	cluster, err := p.target.IsCluster(ctx)
	allowed := true
	if cluster && p.Fresh {
		allowed, err = p.target.Allows(ctx, "enableSharding")
	}
	var unsharded []string
	for _, name := range p.Names {
		t, leave := p.objects[name], "add `"+name+".shard_key` to `leave_behind`"
		switch {
		case t.Sharding == nil:
		case !cluster:
			t.Sharding, unsharded = nil, append(unsharded, "`"+name+"`, as the target is no cluster")
		case t.Sharding.Key == nil:
			p.refuse(nil, "grant the source's user the role `read` on `config`, or "+leave, "`%s` is sharded, and %s", name, server.ErrShardKeyHidden)
		case !allowed:
			p.refuse(nil, "grant the target's user the role `enableSharding`, or "+leave, "`%s` is sharded, and this user may not shard it in the target", name)
		}
		p.objects[name] = t
	}
	p.plan.Except("shard_keys_left_behind", "shard key left behind", "shard keys left behind", unsharded)
	return err
}

// countLogins lists the users and roles that are defined in the source's database, if the user may see them.
func (p *planner) countLogins(ctx context.Context) error {
	var left []string
	for _, kind := range []string{"user", "role"} {
		reply, err := p.source.Ask(ctx, server.Command(kind+"sInfo", 1))
		if server.NotAllowed(err) {
			p.plan.Notes = append(p.plan.Notes, "users and roles are left behind; this user may not list them")
			return nil
		} else if err != nil {
			return err
		}
		for it := rawbson.Walk(reply.Field(kind + "s").Data); it.Next(); {
			left = append(left, fmt.Sprintf("the %s `%s`", kind, it.Value().Field(kind).Text()))
		}
	}
	p.plan.Except("logins_left_behind", "user or role left behind", "users and roles left behind", left)
	catalog, err := p.source.Catalog(ctx, "system.js")
	if len(catalog) > 0 {
		p.plan.Except("objects_left_behind", "object left behind", "objects left behind", []string{"the stored functions in `system.js`"})
	}
	return err
}

func (p *planner) refuse(spec *registry.TargetSpec, help, format string, args ...any) {
	problem := registry.Problem{Message: fmt.Sprintf(format, args...), Help: help}
	if spec != nil {
		problem.Subject = spec.Name
	}
	p.problems = append(p.problems, problem)
}
