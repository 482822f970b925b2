package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/ferry-migrate/ferry/core"
)

// hashed is one part of the config, in the form that is hashed. Its keys are sorted and its empty values left out,
// so a setting that a later version adds does not change the hash of a config that does not use it.
type hashed map[string]any

func (r hashed) MarshalJSON() ([]byte, error) {
	set := map[string]json.RawMessage{}
	for key, value := range r {
		encoded, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		if !slices.Contains([]string{`null`, `""`, `[]`, `{}`}, string(encoded)) {
			set[key] = encoded
		}
	}
	return json.Marshal(set)
}

// Hash identifies what the config means for the data, as 64 hex digits. It covers the model with
// its defaults filled in, before substitution. It leaves out file layout, the order of flows and
// connections, descriptions, secrets, the error policy and all that only tunes speed.
func (c *Config) Hash() string {
	params, connections, flows := hashed{}, hashed{}, hashed{}
	for _, param := range c.Params {
		params[param.Name.Value] = []string{core.Type{Kind: param.Kind}.String(), param.Value}
	}
	for _, connection := range c.Connections {
		connections[connection.Name.Value] = hashed{"type": connection.Type.Value, "options": connection.written}
	}
	for _, flow := range c.Flows {
		flows[flow.Name.Value] = flow.hashed()
	}
	encoded, _ := json.Marshal(hashed{ // it holds only maps, lists, text, booleans and checked numbers
		"name": c.Name, "params": params, "connections": connections, "flows": flows, "leave_behind": sortedValues(c.LeaveBehind),
		"carry": each(c.Carries, Carry.hashed), "state": []string{c.Runtime.State.Backend.Value, c.Runtime.State.Connection.Value},
	})
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

func (f *Flow) hashed() hashed {
	expect := hashed{}
	for _, expectation := range f.Expect {
		expect[expectation.Name.Value] = expectation.Expr.text()
	}
	return hashed{
		"from": each(f.From, From.hashed), "sink": f.Sink.Value, "mode": f.Mode, "where": f.Where.text(),
		"depends_on": sortedValues(f.DependsOn), "to": each(f.To, (*Target).hashed), "expect": expect,
	}
}

func (f From) hashed() hashed {
	r := hashed{"connection": f.Connection, "entity": f.Entity, "as": f.As.Value}
	r["fields"] = each(f.Fields, func(field Field) []string { return []string{field.Path.Value, field.Type.Value} })
	if f.Join != nil {
		r["many"], r["per"] = f.Join.Many, f.Join.Per.Value
		r["keys"] = each(f.Join.Keys, func(key JoinKey) []string { return []string{key.Field.Value, key.Value.text()} })
	}
	return r
}

func (t *Target) hashed() hashed {
	values := func(names []Name) []string { return each(names, Name.value) }
	return hashed{
		"recurse": t.Recurse.text(), "unique": each(t.Unique, values), "indexes": each(t.Indexes, values),
		"name": t.Name.Value, "key": each(t.Key, Name.value), "parent": t.Parent.Value, "operation": t.Operation.Value,
		"unnest": t.Unnest.text(), "where": t.Where.text(), "columns": each(t.Columns, Column.hashed),
		"dedupe": t.Dedupe.hashed(),
	}
}

func (c Column) hashed() hashed {
	r := hashed{"name": c.Name.Value, "expr": c.Expr.text(), "type": c.Type.Value, "nullable": c.Nullable}
	r["references"], r["on_orphan"] = c.References.Value, c.OnOrphan.Value
	if c.Star != nil {
		r["except"] = sortedValues(c.Star.Except)
	}
	r["document"] = each(c.Document, Column.hashed)
	if c.OrDefault {
		r["or_default"] = true
	}
	if c.Nest != nil {
		r["nest"], r["where"] = c.Nest.Alias.Value, c.Nest.Where.text()
		r["expr"] = c.Nest.Expr.text()
		r["order_by"], r["columns"] = each(c.Nest.OrderBy, (*Expr).text), each(c.Nest.Columns, Column.hashed)
	}
	return r
}

func (e *Expr) text() string {
	if e == nil {
		return ""
	}
	return e.Text
}

func (n Name) value() string { return n.Value }

func sortedValues(names []Name) []string {
	return slices.Sorted(slices.Values(each(names, Name.value)))
}

func each[T, U any](items []T, convert func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = convert(item)
	}
	return out
}
