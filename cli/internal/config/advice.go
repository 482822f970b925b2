package config

import (
	"slices"
	"strings"
)

// mistakenKey is a key that people write in a flow, because SQL or MongoDB has it or because it belongs elsewhere.
type mistakenKey struct {
	// beside is a valid key. The help applies only in a map that takes it.
	beside, help string
	// replaces means that the mistaken key stands for the valid one, which is then not reported as missing.
	replaces bool
}

const inRuntime = "put it in runtime.yaml or, for this flow alone, under the flow's `runtime:`"

var mistakenKeys = map[string]mistakenKey{
	"on":         {"keys", "write `keys: {id: o.customer_id}`, with the joined entity's field on the left", true},
	"unwind":     {"unnest", "write `unnest`", true},
	"explode":    {"unnest", "write `unnest`", true},
	"distinct":   {"dedupe", "write `dedupe`", true},
	"mode":       {"columns", "a mode is for the whole flow, so put it beside `sink`", false},
	"on_error":   {"sink", inRuntime, false},
	"max_errors": {"sink", inRuntime, false},
}

// valueHelp says how to choose a value, for a key of a flow that is missing or has a wrong one.
var valueHelp = map[string]string{
	"cardinality": "write `cardinality: one` if at most one row can match, and otherwise `many`",
	"dedupe":      "`true` merges equal rows that have one `key`; to choose among rows that differ, write `dedupe: {order_by: [...]}`",
}

// mistaken looks a key of a flow up in mistakenKeys. keys are those that its place takes.
func mistaken(n *node, keys []string) (mistakenKey, bool) {
	known, found := mistakenKeys[n.key.text()]
	return known, found && n.section() == "flows" && slices.Contains(keys, known.beside)
}

// cutAtComma reports whether YAML has cut an expression short, and read the rest as keys. It reads {expr: f(a, b)} as `expr: f(a` and `b)`.
func cutAtComma(value, next *node) bool {
	unclosed := strings.Count(value.text(), "(") > strings.Count(value.text(), ")")
	return value.section() == "flows" && value.parent.inBrackets() && value.plain() && next.blank() && unclosed
}
