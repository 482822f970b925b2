package effect

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// row is a target's row as a request.
type row struct {
	// key comes from the row's identity or, with none, from all its values.
	key     core.EntryKey
	label   string
	facts   string
	request registry.Request
}

// longestLabel is the longest key that people are asked to type. A longer one goes by its digest.
const longestLabel = 120

// builder turns the rows of one target into requests.
type builder struct {
	sink      *Sink
	target    *core.TargetPlan
	operation registry.Operation
	identity  []int
}

func (s *Sink) builderFor(target *core.TargetPlan) builder {
	b := builder{sink: s, target: target, operation: s.operations[target.Spec.Name]}
	for _, name := range target.Key {
		b.identity = append(b.identity, slices.IndexFunc(target.Columns, func(c core.Column) bool { return c.Name == name }))
	}
	return b
}

// build has the driver make a row's request, and checks that it would do what the row says.
func (b builder) build(batch core.Batch, n int) (row, error) {
	facts, identity := registry.Facts{Operation: b.operation, Target: b.target.Spec.Name}, b.identityOf(batch, n)
	if b.operation != registry.Create {
		facts.Selector = identity
	}
	if b.operation != registry.Delete {
		var err error
		if facts.Values, err = b.valuesOf(batch, n); err != nil {
			return row{}, err
		}
	}
	r := row{label: identity, facts: digestOf(fmt.Appendf(nil, "%s %q %s", b.operation, facts.Selector, facts.Values))}
	if len(b.identity) == 0 {
		r.key = numbered(sha256.Sum256([]byte("values "+r.facts)), 0)
	} else {
		r.key = numbered(sha256.Sum256(fmt.Appendf(nil, "%s %s", b.operation, identity)), 0)
	}
	if r.label == "" || len(r.label) > longestLabel {
		r.label = hex.EncodeToString(r.key[:8])
	}

	given := facts
	given.Values = bytes.Clone(facts.Values) // the driver may keep it, and must not change what it is held to
	var err error
	if r.request, err = b.sink.driver.Request(given); err != nil {
		return r, err
	}
	if err := tooLarge("request", len(r.request.Body), b.sink.api.MaxRequestBytes); err != nil {
		return r, err
	}
	actual, err := b.sink.driver.Facts(facts.Target, r.request)
	if err != nil {
		return r, fmt.Errorf("the connector can't say what its request would do: %w", err)
	}
	if actual.Operation != facts.Operation || actual.Target != facts.Target || actual.Selector != facts.Selector || !bytes.Equal(actual.Values, facts.Values) {
		return r, errors.New("the connector's request would not do what the row says")
	}
	return r, nil
}

// identityOf gives one column as text, and several as a JSON array.
func (b builder) identityOf(batch core.Batch, n int) string {
	switch len(b.identity) {
	case 0:
		return ""
	case 1:
		return string(core.AppendText(nil, b.target.Columns[b.identity[0]].Type, batch.Columns[b.identity[0]], n))
	}
	var text []byte
	for _, i := range b.identity {
		text = core.AppendJSON(append(text, ','), b.target.Columns[i].Type, batch.Columns[i], n)
	}
	return "[" + string(text[1:]) + "]"
}

func (b builder) valuesOf(batch core.Batch, n int) (core.JSON, error) {
	text := append(make([]byte, 0, 256), '{')
	for i, column := range b.target.Columns {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(core.AppendJSONString(text, []byte(column.Name)), ':')
		text = core.AppendJSON(text, column.Type, batch.Columns[i], n)
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, append(text, '}'))
	return compact.Bytes(), err
}

func sameRequest(a, b registry.Request) bool {
	return a.Method == b.Method && a.Address == b.Address && maps.Equal(a.Header, b.Header) && bytes.Equal(a.Body, b.Body)
}
