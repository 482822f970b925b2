package config

import (
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/registry"
)

// Carry is an entry of `carry:`. It brings the whole schema of one connection to another.
type Carry struct {
	From, To Name
}

type carrySpec struct {
	origin
	From word `json:"from" jsonschema:"required" jsonschema_description:"The connection whose schema is brought."`
	To   word `json:"to" jsonschema:"required" jsonschema_description:"The connection that gets it."`
}

func (c Carry) hashed() []string { return []string{c.From.Value, c.To.Value} }

func (c Carry) roles(connection string) registry.Roles {
	switch connection {
	case c.From.Value:
		return registry.RoleSource
	case c.To.Value:
		return registry.RoleSink
	}
	return 0
}

func (l *loader) addCarries(specs []carrySpec) {
	for _, spec := range specs {
		if spec.From.text == "" || spec.To.text == "" {
			continue
		}
		from := l.useConnection(spec.From.text, spec.From.node, registry.RoleSource)
		to := l.useConnection(spec.To.text, spec.To.node, registry.RoleSink)
		switch {
		case from == nil || to == nil:
		case spec.From.text == spec.To.text:
			l.add(spec.To.node.errorf(diag.BadCarry, "a schema can't be carried from `%s` to itself", spec.To.text))
		case from.Manifest().Type != to.Manifest().Type:
			l.add(spec.To.node.errorf(diag.BadCarry, "a schema can't be carried from %s to %s", from.Manifest().Type, to.Manifest().Type).
				WithHelp("remove `carry`: flows create their tables, with the keys and indexes that both systems have"))
		case slices.ContainsFunc(l.config.Carries, func(other Carry) bool { return other.To.Value == spec.To.text }):
			l.add(spec.To.node.errorf(diag.BadCarry, "`%s` can get only one schema in a run", spec.To.text))
		default:
			l.config.Carries = append(l.config.Carries, Carry{spec.From.name(), spec.To.name()})
		}
	}
}
