package apihost

import (
	"bytes"
	"cmp"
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
	// identity has the key's columns, of which the last selects the object to update or delete.
	identity []int
	// These are lists of column indexes. inOrder has all the columns in the flow's order. byName and identityByName
	// are sorted by name, so that reordering a flow's columns changes no digest.
	inOrder, byName, identityByName []int
}

func (s *Sink) builderFor(target *core.TargetPlan) builder {
	b := builder{sink: s, target: target, operation: s.operations[target.Spec.Name]}
	for _, name := range target.Key {
		b.identity = append(b.identity, slices.IndexFunc(target.Columns, func(c core.Column) bool { return c.Name == name }))
	}
	for i := range target.Columns {
		b.inOrder = append(b.inOrder, i)
	}
	b.byName = slices.SortedFunc(slices.Values(b.inOrder), func(i, j int) int { return cmp.Compare(target.Columns[i].Name, target.Columns[j].Name) })
	b.identityByName = slices.DeleteFunc(slices.Clone(b.byName), func(i int) bool { return !slices.Contains(b.identity, i) })
	return b
}

// keyFor returns the send log's key for a row that has an identity.
func keyFor(operation registry.Operation, identity string) core.EntryKey {
	return numbered(sha256.Sum256(fmt.Appendf(nil, "%s %s", operation, identity)), 0)
}

// build has the connector make a row's request, and checks that the request would do what the row says.
func (b builder) build(batch core.Batch, n int) (row, error) {
	facts := registry.Facts{Operation: b.operation, Target: b.target.Spec.Name}
	if b.operation != registry.Create {
		facts.Selector = b.identityOf(batch, n, b.identity[len(b.identity)-1:])
	}
	var values core.JSON
	if b.operation != registry.Delete {
		var err error
		if facts.Values, err = b.valuesOf(batch, n, b.inOrder); err != nil {
			return row{}, err
		}
		values, _ = b.valuesOf(batch, n, b.byName)
	}
	r := row{label: b.identityOf(batch, n, b.identity), facts: digestOf(fmt.Appendf(nil, "%s %q %s", b.operation, facts.Selector, values))}
	if len(b.identity) == 0 {
		r.key = numbered(sha256.Sum256([]byte("values "+r.facts)), 0)
	} else {
		r.key = keyFor(b.operation, b.identityOf(batch, n, b.identityByName))
	}
	if r.label == "" || len(r.label) > longestLabel {
		r.label = hex.EncodeToString(r.key[:8])
	}

	given := facts
	given.Values = bytes.Clone(facts.Values) // the connector must not be able to change what its request is checked against
	var err error
	if r.request, err = b.sink.sender.Request(given); err != nil {
		return r, err
	}
	if err := tooLarge("request", len(r.request.Body), b.sink.api.MaxRequestBytes); err != nil {
		return r, err
	}
	actual, err := b.sink.sender.Facts(facts.Target, r.request)
	if err != nil {
		return r, fmt.Errorf("the connector can't say what its request would do: %w", err)
	}
	if actual.Operation != facts.Operation || actual.Target != facts.Target || actual.Selector != facts.Selector || !bytes.Equal(actual.Values, facts.Values) {
		return r, errors.New("the connector's request would not do what the row says")
	}
	return r, nil
}

// identityOf gives one column as text, and several as a JSON array.
func (b builder) identityOf(batch core.Batch, n int, columns []int) string {
	if len(columns) == 0 {
		return ""
	}
	if len(columns) > 1 {
		var text []byte
		for _, i := range columns {
			text = append(append(text, ','), b.keyPart(batch, n, i)...)
		}
		return "[" + string(text[1:]) + "]"
	}
	if t := b.target.Columns[columns[0]].Type; t.Kind != core.KindJSON {
		return string(core.AppendText(nil, t, batch.Columns[columns[0]], n))
	}
	value := b.keyPart(batch, n, columns[0])
	if value.Kind() == core.JSONString {
		value, _ = value.Unquote(nil)
	}
	return string(value)
}

// keyPart returns one column of a key as JSON. An ObjectId is always its plain string. Otherwise a row's key would
// change when some other document made the field mixed, and so Extended JSON.
func (b builder) keyPart(batch core.Batch, n, column int) core.JSON {
	t := b.target.Columns[column].Type
	value := core.JSON(core.AppendJSON(nil, t, batch.Columns[column], n))
	if id := value.Member("$oid"); t.Extended && id != nil {
		return id
	}
	return value
}

func (b builder) valuesOf(batch core.Batch, n int, columns []int) (core.JSON, error) {
	text := append(make([]byte, 0, 256), '{')
	for _, i := range columns {
		column := b.target.Columns[i]
		if len(text) > 1 {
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
