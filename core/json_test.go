package core_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/core"
)

// rebuild decodes v through the scanner into what encoding/json gives.
func rebuild(v core.JSON) any {
	switch v.Kind() {
	case core.JSONBool:
		return string(v.Trim()) == "true"
	case core.JSONNumber:
		return json.Number(v.Trim())
	case core.JSONString:
		text, _ := v.AppendUnquoted([]byte("x"))
		return string(text[1:])
	case core.JSONArray:
		elements := []any{}
		for element := range v.Elements() {
			elements = append(elements, rebuild(element))
		}
		return elements
	case core.JSONObject:
		members := map[string]any{}
		for key := range v.Members() {
			name, _ := key.Unquote(nil)
			if _, seen := members[string(name)]; !seen {
				members[string(name)] = rebuild(v.Member(string(name)))
			}
		}
		return members
	default:
		return nil
	}
}

func FuzzJSONScanner(f *testing.F) {
	for _, seed := range []string{
		` {"a" : [1, -2.5e+3, true,null, {}], "b\n":"\"\\\/\u00e9\ud83d\ude00", "a":[[ ]]} `,
		`"\ud83d x\udc00\ud83d\u0041"`, `[1,"]",{"}":","}]`, `0`, `[1,`, `"\`, `"\u12`, `]`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got := rebuild(text)
		tokens := 0
		for token, rest := core.JSON(text).Token(); token != nil; token, rest = rest.Token() {
			tokens++
		}
		if !utf8.Valid(text) {
			return
		}
		var back string
		if err := json.Unmarshal(core.AppendJSONString(nil, text), &back); err != nil || back != string(text) {
			t.Fatalf("%q came back as %q, %v", text, back, err)
		}
		if !json.Valid(text) {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		if err := decoder.Decode(&want); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, want %#v (%v)", got, want, err)
		}
		decoder = json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		for _, err := decoder.Token(); err == nil; _, err = decoder.Token() {
			tokens--
		}
		if tokens != 0 {
			t.Fatalf("the count of tokens is off by %d", tokens)
		}
	})
}

func TestUnquoteReportsHalfAPair(t *testing.T) {
	for text, want := range map[string]bool{`"\ud83d\ude00"`: true, `"\ufffd"`: true, `"\ud83d"`: false, `"\ude00a"`: false} {
		if _, exact := core.JSON(text).Unquote(nil); exact != want {
			t.Errorf("%s: exact is %v", text, exact)
		}
	}
}

func TestJSONScannerDoesNotAllocate(t *testing.T) {
	v := core.JSON(`{"a\u00e9": [1, {"b": "c"}], "d": [2, 3]}`)
	elements := 0
	allocations := testing.AllocsPerRun(1, func() {
		elements = 0
		for range v.Member("aé").Elements() {
			elements++
		}
	})
	if allocations != 0 || elements != 2 {
		t.Fatalf("%v allocations, %d elements", allocations, elements)
	}
}
