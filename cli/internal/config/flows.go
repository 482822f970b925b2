package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

func (l *loader) addFlows(specs []flowSpec, runtime runtimeSpec) {
	if len(specs) == 0 && !l.someFlowsLost {
		l.add(diag.New(diag.NoFlows, diag.Position{}, "the config has no flows").
			WithHelp("write them in files under `%s`", filepath.Join(l.config.Dir, "flows")))
	}
	var order []string
	for i := range specs {
		name := specs[i].Name
		if first, taken := l.flows[name.text]; taken {
			l.add(duplicate("the flow name", name, first.Name))
		} else if name.text == "" {
			l.someFlowsLost = true
		} else {
			l.flows[name.text], order = &specs[i], append(order, name.text)
		}
	}
	writers := map[[2]string]firstWriter{}
	for i := range specs {
		spec := &specs[i]
		flow := l.flow(spec, runtime)
		if l.flows[spec.Name.text] != spec {
			continue
		}
		l.checkSharedTargets(flow, writers)
		if len(flow.From) > 0 {
			l.config.Flows = append(l.config.Flows, flow)
		}
	}
	alignSharedTargets(l.config.Flows)
	l.checkPolicies()
	dependencies := func(name string) []word {
		if spec := l.flows[name]; spec != nil {
			return spec.DependsOn
		}
		return nil
	}
	inOrder(order, dependencies, func(edge word, cycle string) {
		l.add(edge.node.errorf(diag.BadDependency, "flows depend on each other: %s", cycle))
	})
}

func (l *loader) flow(spec *flowSpec, runtime runtimeSpec) *Flow {
	flow := &Flow{
		Name: spec.Name.name(), Sink: spec.Sink.name(), Where: spec.Where.expr(),
		Mode: cmp.Or(l.Mode, core.Mode(spec.Mode.text)), ModeAt: cmp.Or(spec.Mode.name().At, spec.Name.name().At),
		OnError:       OnError(cmp.Or(spec.Runtime.OnError.text, runtime.OnError.text)),
		MaxErrors:     *cmp.Or(spec.Runtime.MaxErrors, &runtime.MaxErrors),
		PartitionRows: *cmp.Or(spec.Runtime.PartitionRows, &runtime.PartitionRows),
		PushDown:      *cmp.Or(spec.Runtime.PushDown, &runtime.PushDown),
	}
	if spec.Sink.text != "" {
		l.useConnection(spec.Sink.text, spec.Sink.node, registry.RoleSink)
	}
	for _, name := range l.distinct("the dependency", spec.DependsOn) {
		if l.flows[name.text] != nil {
			flow.DependsOn = append(flow.DependsOn, name.name())
		} else if !l.someFlowsLost {
			l.add(suggestKey(l, name.node.errorf(diag.BadDependency, "unknown flow `%s`", name.text), name.text, l.flows))
		}
	}
	reader := flowReader{loader: l, spec: spec, aliases: map[string]sourceSpec{}}
	flow.From = reader.sources()
	flow.To = reader.targets()
	for _, entry := range spec.Expect {
		if expr := entry.Value.expr(); expr != nil {
			flow.Expect = append(flow.Expect, Expectation{Name: entry.Key.name(), Expr: expr})
		}
	}
	return flow
}

// firstWriter is the first flow that writes a target.
type firstWriter struct {
	flow   *Flow
	target *Target
}

// checkSharedTargets lets several flows write one target only if they agree on its key, on `dedupe` and on the
// mode.
func (l *loader) checkSharedTargets(flow *Flow, writers map[[2]string]firstWriter) {
	for _, target := range flow.To {
		key := [2]string{flow.Sink.Value, target.Name.Value}
		first, taken := writers[key]
		if !taken || flow.Sink.Value == "" {
			writers[key] = firstWriter{flow, target}
			continue
		}
		first.target.Shared, target.Shared = true, true
		var needed string
		switch theirs, ours := first.target.Dedupe, target.Dedupe; {
		case len(target.Key) == 0 || !slices.Equal(each(target.Key, Name.value), each(first.target.Key, Name.value)):
			needed = "`key:`"
		case (theirs == nil) != (ours == nil) || ours != nil && len(ours.OrderBy) != len(theirs.OrderBy):
			needed = "kind of `dedupe`"
		case flow.Mode != first.flow.Mode:
			needed = "mode"
		default:
			continue
		}
		l.add(diag.New(diag.SharedTarget, target.Name.At, "the flow `%s` also writes `%s` in `%s`, so both need the same %s", first.flow.Name.Value, key[1], key[0], needed).
			WithHelp("the other is at %s", place(first.target.Name.At)))
	}
}

// flowReader checks the parts of one flow against each other.
type flowReader struct {
	*loader
	spec    *flowSpec
	aliases map[string]sourceSpec
	// someAliasesLost is set when an entry of `from:` may have had an alias that was not read.
	someAliasesLost bool
}

// sources returns the entries of `from`, or nothing if the main source has an error.
func (r *flowReader) sources() []From {
	specs := r.spec.From.Sources
	if len(specs) == 0 {
		specs = []sourceSpec{{Entity: r.spec.From.Entity}}
		r.someAliasesLost = r.spec.From.Entity.text == ""
	}
	var sources []From
	for i, spec := range specs {
		from, ok := r.entity(spec.Entity)
		from.As = spec.As.name()
		for _, field := range spec.Fields {
			if field.Value.text != "" {
				from.Fields = append(from.Fields, Field{Path: field.Key.name(), Type: field.Value.name()})
			}
		}
		if first, taken := r.aliases[spec.As.text]; taken {
			ok = false
			r.add(duplicate("the alias", spec.As, first.As))
		} else if spec.As.text != "" {
			r.aliases[spec.As.text] = spec
		}
		if i > 0 {
			from.Join = r.join(spec)
			ok = ok && from.Join != nil && len(sources) > 0
		} else if spec.Join != nil {
			r.add(spec.Join.node.errorf(diag.BadJoin, "the first entry of `from` is the main source, which has no `join`").
				WithHelp("list first the entity whose records the flow goes through"))
		}
		if ok {
			sources = append(sources, from)
		}
	}
	return sources
}

func (r *flowReader) entity(written word) (From, bool) {
	if written.text == "" {
		return From{}, false
	}
	connection, entity, _ := strings.Cut(written.text, ".")
	if connection == "" || entity == "" {
		r.add(written.node.errorf(diag.BadJoin, "%s must be a connection and an entity, with a dot between", written.node.label()).
			WithHelp("write it as `%s.%s`", r.likelySource(), cmp.Or(strings.Trim(written.text, "."), "orders")))
		return From{}, false
	}
	r.useConnection(connection, written.node, registry.RoleSource)
	return From{Connection: connection, Entity: entity, At: written.node.at()}, true
}

// likelySource names a connection for an example: the first that the flow doesn't write.
func (r *flowReader) likelySource() string {
	for _, connection := range r.config.Connections {
		if connection.Name.Value != r.spec.Sink.text {
			return connection.Name.Value
		}
	}
	return "CONNECTION"
}

func (r *flowReader) join(spec sourceSpec) *Join {
	r.someAliasesLost = r.someAliasesLost || spec.As.text == ""
	if spec.As.node == nil && !misspells(spec.node, "as") {
		r.add(spec.node.errorf(diag.BadJoin, "a joined entity needs an alias").WithHelp("add `as:`"))
	}
	if spec.Join == nil {
		if !misspells(spec.node, "join") {
			r.add(spec.node.errorf(diag.BadJoin, "each entry of `from` after the first needs a `join`").
				WithHelp("add one, such as `join: {cardinality: one, keys: {id: customer_id}}`"))
		}
		return nil
	}
	join := &Join{Many: spec.Join.Cardinality.text == "many", Per: spec.Join.Per.name()}
	for _, key := range spec.Join.Keys {
		if value := key.Value.expr(); value != nil {
			join.Keys = append(join.Keys, JoinKey{Field: key.Key.name(), Value: value})
		}
	}
	if len(join.Keys) == 0 || spec.As.text == "" || spec.Join.Cardinality.text == "" {
		return nil
	}
	return join
}

// misspells reports whether n lacks a key only because of an error that is already reported, such as a typo in that
// key.
func misspells(n *node, key string) bool {
	return n.kind != mapNode || slices.ContainsFunc(n.children, func(child *node) bool {
		return diag.Nearest(child.key.text(), []string{key}) != ""
	})
}

// inOrder sorts names topologically: each comes after those that its edges name, and otherwise they keep their
// order. It reports each edge that closes a cycle.
func inOrder(names []string, edges func(string) []word, report func(edge word, cycle string)) []string {
	const done, longestShown = -1, 20
	var order, stack []string
	state := map[string]int{} // a name's depth while it is on the stack
	var visit func(name string)
	visit = func(name string) {
		if state[name] != 0 {
			return
		}
		stack = append(stack, name)
		state[name] = len(stack)
		for _, edge := range edges(name) {
			if depth := state[edge.text]; depth > 0 {
				cycle := stack[depth-1:]
				if len(cycle) > longestShown {
					cycle = slices.Concat(cycle[:longestShown-2], []string{"...", name})
				}
				report(edge, strings.Join(cycle, " -> ")+" -> "+edge.text)
			}
			visit(edge.text)
		}
		stack, state[name], order = stack[:len(stack)-1], done, append(order, name)
	}
	for _, name := range names {
		visit(name)
	}
	return order
}
