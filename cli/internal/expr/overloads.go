package expr

import (
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/expr/convert"
	"github.com/ferry-migrate/ferry/cli/internal/expr/syntax"
	"github.com/ferry-migrate/ferry/cli/internal/expr/value"
	"github.com/ferry-migrate/ferry/core"
)

// overload is one form of a function or operator. It gives null if an argument is null.
type overload struct {
	params []core.Kind
	result core.Kind
	kernel value.Kernel
	// prepare, in place of kernel, makes one from the text arguments whose indexes are in settings.
	prepare  func(settings []string) (value.Kernel, error)
	settings []int
	// extra marks an overload that PostgreSQL lacks. A quoted literal never chooses it, so that literals mean what they do
	// there.
	extra bool
	// padded means that a char(n) first argument is passed with its trailing spaces, as `like` sees it.
	padded bool
}

// table has the overloads of each name.
type table map[string][]overload

var overloads = func() table {
	t := table{}
	t.addNumbers()
	t.addText()
	t.addPatterns()
	t.addBytes()
	t.addTimeOperators()
	t.addTimeFunctions()
	return t
}()

func (t table) add(name string, result core.Kind, kernel value.Kernel, params ...core.Kind) {
	t[name] = append(t[name], overload{params: params, result: result, kernel: kernel})
}

// addSum adds `+` with its operands in either order.
func (t table) addSum(result core.Kind, kernel func(a, b value.Value) (value.Value, error), a, b core.Kind) {
	t.add("+", result, func(c *value.Call) (value.Value, error) { return kernel(c.Args[0], c.Args[1]) }, a, b)
	t.add("+", result, func(c *value.Call) (value.Value, error) { return kernel(c.Args[1], c.Args[0]) }, b, a)
}

func (t table) addPrepared(name string, result core.Kind, settings []int, prepare func([]string) (value.Kernel, error), params ...core.Kind) {
	t[name] = append(t[name], overload{params: params, result: result, settings: settings, prepare: prepare})
}

// last returns the overload that was just added.
func (t table) last(name string) *overload { return &t[name][len(t[name])-1] }

// call makes the term of a function or operator from the table.
func (c *compiler) call(n *syntax.Node, name string, args []*term) *term {
	name, args = c.searching(n, name, args)
	if !slices.ContainsFunc(overloads[name], func(o overload) bool { return o.accepts(args) }) {
		c.narrowParams(args)
	}
	o := c.choose(n, name, args)
	converted := make([]*term, len(args))
	for i, arg := range args {
		converted[i] = c.scalarAs(arg, o.params[i])
	}
	if o.padded && args[0].Padded {
		converted[0] = c.apply(n, value.Function{Result: plain(text), Kernel: appending(func(dst, s []byte) []byte {
			return core.AppendBinaryText(dst, args[0].Type, s)
		})}, args[0])
	}
	if o.prepare != nil {
		o.kernel = o.prepared(converted)
	}
	t := c.apply(n, value.Function{Result: plain(o.result), Kernel: o.kernel}, converted...)
	if name == "round" && len(args) == 1 {
		t.unrounded = converted[0]
	}
	return inherit(t, args)
}

// narrowParams lets a whole-number $param, which is a bigint, go where only an integer can.
func (c *compiler) narrowParams(args []*term) {
	for i, arg := range args {
		if arg.node.Form == syntax.Name && arg.Kind == bigint && arg.constant != nil && !arg.isNull() && convert.FitsBits(arg.value().Int, 32) {
			args[i] = c.coerce(arg, plain(integer))
		}
	}
}

// prepared returns the kernel. If the settings, such as a pattern, are constants, it is prepared now. Otherwise it is prepared
// for each different setting as the rows are computed.
func (o overload) prepared(args []*term) value.Kernel {
	var settings []string
	for _, i := range o.settings {
		if args[i].constant == nil || args[i].isNull() {
			return o.prepareAndCall
		}
		settings = append(settings, string(args[i].value().Bytes))
	}
	kernel, err := o.prepare(settings)
	if err != nil {
		at := syntax.Span{Start: args[o.settings[0]].node.Start, End: args[o.settings[len(settings)-1]].node.End}
		panic(syntax.Errorf(diag.ExprConstant, at, "%v", err))
	}
	return kernel
}

func (o overload) prepareAndCall(c *value.Call) (value.Value, error) {
	const most = 256
	key := c.Buffer()
	for _, i := range o.settings {
		key = append(append(key, c.Args[i].Bytes...), 0xff) // which no text has
	}
	kernel := c.Memo[string(key)]
	if kernel == nil {
		var err error
		if kernel, err = o.prepare(strings.Split(string(key), "\xff")[:len(o.settings)]); err != nil {
			return value.Value{}, err
		}
		if c.Memo == nil || len(c.Memo) == most {
			c.Memo = map[string]value.Kernel{}
		}
		c.Memo[string(key)] = kernel
	}
	return kernel(c)
}

// choose picks an overload by PostgreSQL's rules. A mixed value suits any parameter. If that leaves several overloads, one that
// takes text is chosen, and otherwise the user must cast.
func (c *compiler) choose(n *syntax.Node, name string, args []*term) overload {
	candidates := slices.DeleteFunc(slices.Clone(overloads[name]), func(o overload) bool { return !o.accepts(args) })
	if !slices.ContainsFunc(args, isMixed) {
		candidates = closest(n, candidates, args)
	}
	for i, arg := range args {
		if arg.untyped || arg.mixed {
			candidates = best(candidates, func(o overload) int { return count(o.params[i] == text) })
		}
		if arg.untyped && !slices.ContainsFunc(candidates, func(o overload) bool { return preferred(o.params[i]) != preferred(candidates[0].params[i]) }) {
			candidates = best(candidates, func(o overload) int { return count(o.params[i] == preferred(o.params[i])) })
		}
	}
	if len(candidates) != 1 {
		panic(c.noOverload(n, name, args, len(candidates) > 1))
	}
	return candidates[0]
}

func isMixed(t *term) bool { return t.mixed }

func (o overload) accepts(args []*term) bool {
	return slices.EqualFunc(args, o.params, func(arg *term, param core.Kind) bool {
		if arg.untyped {
			return !o.extra
		}
		return arg.mixed || promotes(arg.Kind, param)
	})
}

// closest keeps the candidates that need the fewest conversions, and of those the ones that convert to preferred types.
func closest(n *syntax.Node, candidates []overload, args []*term) []overload {
	if n.Form == syntax.Operator && len(args) == 2 && args[0].untyped != args[1].untyped {
		known := args[count(args[0].untyped)].Kind
		if i := slices.IndexFunc(candidates, func(o overload) bool { return o.params[0] == known && o.params[1] == known }); i >= 0 {
			return candidates[i : i+1]
		}
	}
	for _, orPreferred := range []bool{false, true} {
		candidates = best(candidates, func(o overload) (matches int) {
			for i, arg := range args {
				matches += count(!arg.untyped && (o.params[i] == arg.Kind || orPreferred && o.params[i] == preferred(arg.Kind)))
			}
			return matches
		})
	}
	return candidates
}

func count(condition bool) int { return int(value.Bool(condition).Int) }

// best keeps the candidates with the highest score.
func best(candidates []overload, score func(overload) int) []overload {
	highest := 0
	for _, o := range candidates {
		highest = max(highest, score(o))
	}
	return slices.DeleteFunc(candidates, func(o overload) bool { return score(o) < highest })
}

func (c *compiler) noOverload(n *syntax.Node, name string, args []*term, ambiguous bool) *syntax.Error {
	var types []string
	for _, arg := range args {
		types = append(types, describe(arg))
	}
	err := typeError(n, "`%s` does not take %s", name, strings.Join(types, " and "))
	if ambiguous {
		err = typeError(n, "`%s` could mean several things with %s", name, strings.Join(types, " and "))
	}
	// Suggest the first cast of one argument that would do.
	for _, kind := range []core.Kind{numeric, text, timestamptz, integer, interval, bytea, double, uuid} {
		for i, arg := range args {
			trial := slices.Clone(args)
			trial[i] = &term{Type: plain(kind)}
			_, impossible := convert.New(arg.Type, plain(kind), convert.Cast)
			if impossible == nil && arg.Kind != kind && (!ambiguous || arg.mixed || arg.untyped && !slices.ContainsFunc(args, isMixed)) &&
				slices.ContainsFunc(overloads[name], func(o overload) bool { return o.accepts(trial) }) {
				return err.Helpf("cast it, as in %s", c.castOf(arg, kind))
			}
		}
	}
	return err
}
