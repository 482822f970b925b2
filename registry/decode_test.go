package registry_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/ferry-migrate/ferry/registry"
)

// sample is a word or a number.
type sample string

func (s *sample) UnmarshalJSON(raw []byte) error {
	if *s = sample(strings.Trim(string(raw), `"`)); raw[0] == '"' && *s != "auto" && *s != "all" {
		return errors.New("expected `auto`, `all` or a number")
	}
	return nil
}

func (sample) JSONSchema() *jsonschema.Schema {
	return &jsonschema.Schema{OneOf: []*jsonschema.Schema{{Enum: []any{"auto", "all"}}, {Type: "integer"}}}
}

// login has a secret that its error would give away.
type login struct{ token registry.Secret }

func (l *login) UnmarshalText(text []byte) error {
	token, ok := strings.CutPrefix(string(text), "token ")
	if !ok {
		return errors.New("bad login " + string(text))
	}
	l.token = registry.NewSecret(token)
	return nil
}

type (
	common struct {
		Region string `json:"region" jsonschema:"default=eu"`
	}
	Retry struct {
		Tries uint8 `json:"tries" jsonschema:"default=3,minimum=1,maximum=9"`
	}
	peer struct {
		Host  string          `json:"host" jsonschema:"required"`
		Key   registry.Secret `json:"key"`
		Port  int             `json:"port" jsonschema:"default=80"`
		Peers []peer          `json:"peers"`
	}
	options struct {
		common
		*Retry
		URL     registry.Secret            `json:"url" jsonschema:"required" jsonschema_description:"Where, exactly."`
		Mode    string                     `json:"mode" jsonschema:"default=a,enum=a,enum=b"`
		On      bool                       `json:"on" jsonschema:"default=true"`
		Infer   sample                     `json:"infer" jsonschema:"default=auto"`
		Wait    time.Duration              `json:"wait" jsonschema:"default=5s"`
		Codes   []int                      `json:"codes" jsonschema:"default=200,default=204"`
		Verbs   []string                   `json:"verbs" jsonschema:"enum=get,enum=put"`
		Address netip.Addr                 `json:"address"`
		Login   login                      `json:"login"`
		Main    peer                       `json:"main"`
		Backup  *peer                      `json:"backup"`
		Headers map[string]registry.Secret `json:"headers"`
		Extra   map[string]any             `json:"extra"`
		Skipped string                     `json:"-"`
	}
)

type deriving struct{ stub[options] }

func (deriving) DerivedSecrets(o options) []string {
	_, password, _ := strings.Cut(o.URL.Expose(), ":")
	return []string{password}
}

func build(raw string, buildErr error) (options, registry.Connection, error) {
	var got options
	connection, err := registry.Typed(deriving{stub[options]{name: "x", got: &got, err: buildErr}}).Build(registry.BuildContext{}, json.RawMessage(raw), registry.RoleNone)
	return got, connection, err
}

func TestDefaults(t *testing.T) {
	got, _, err := build(`{"url":"u","mode":null}`, nil)
	equal(t, "error", err, nil)
	equal(t, "options", got, options{
		common: common{"eu"}, Retry: &Retry{3}, URL: registry.NewSecret("u"), Mode: "a", On: true, Infer: "auto",
		Wait: 5 * time.Second, Codes: []int{200, 204}, Main: peer{Port: 80},
	})
}

func TestDecoding(t *testing.T) {
	const raw = `{"url":"u:pw","region":"","tries":9,"on":false,"infer":1000,"wait":"1m","codes":[],"address":"::1","login":"token t",
		"backup":{"host":"b","peers":[{"host":"c","key":"deep"}]},"headers":{"a":"header"},"extra":{"n":9007199254740993}}`
	got, connection, err := build(raw, nil)
	equal(t, "error", err, nil)
	equal(t, "options", got, options{
		Retry: &Retry{9}, URL: registry.NewSecret("u:pw"), Mode: "a", Infer: "1000", Wait: time.Minute, Codes: []int{},
		Address: netip.IPv6Loopback(), Login: login{registry.NewSecret("t")}, Main: peer{Port: 80},
		Backup:  &peer{Host: "b", Port: 80, Peers: []peer{{Host: "c", Port: 80, Key: registry.NewSecret("deep")}}},
		Headers: map[string]registry.Secret{"a": registry.NewSecret("header")}, Extra: map[string]any{"n": json.Number("9007199254740993")},
	})
	secrets := []string{"deep", "header", "pw", "t", "u:pw"}
	equal(t, "secrets", connection.Secrets, secrets)
	_, connection, _ = build(raw, errors.New("refused"))
	equal(t, "what a failed build gives", connection, registry.Connection{Secrets: secrets})
}

func TestEveryProblemIsReported(t *testing.T) {
	_, connection, err := build(`{"URL":"s0","Skipped":"","tries":10,"mode":"s0","on":"s0","infer":"some","wait":5,"codes":[1.5,null],"verbs":["get","s0"],
		"login":"s1","main":["s2"],"backup":{"key":3333,"peers":[{"host":1,"prot":1,"key":"s4"}]},"headers":{"a":{"b":"s5"}}}`, nil)
	problems, _ := errors.AsType[registry.OptionErrors](err)
	equal(t, "problems", strings.Split(problems.Error(), "; "), []string{
		"Skipped: unknown field `Skipped`",
		"URL: unknown field `URL`",
		"tries: expected at most 9",
		"url: missing field `url`",
		"mode: expected one of `a`, `b`",
		"on: expected true or false, found text",
		"infer: expected `auto`, `all` or a number",
		"wait: expected a duration, such as 30s or 5m",
		"codes.0: expected a whole number that fits int",
		"codes.1: expected a whole number, found null",
		"verbs.1: expected one of `get`, `put`",
		"login: the value is not valid",
		"main: expected a map, found a list",
		"backup.host: missing field `host`",
		"backup.key: expected text, found a number",
		"backup.peers.0.prot: unknown field `prot`",
		"backup.peers.0.host: expected text, found a number",
		"headers.a: expected text, found a map",
	})
	equal(t, "an unknown field", problems[15], registry.OptionError{
		Path: []string{"backup", "peers", "0", "prot"}, Message: "unknown field `prot`", Unknown: true, Candidates: []string{"host", "key", "port", "peers"},
	})
	equal(t, "secrets", connection.Secrets, []string{"3333", "s1", "s2", "s4", "s5"})
}

func TestAMapOptsOut(t *testing.T) {
	var got map[string]any
	_, err := registry.Typed(stub[map[string]any]{name: "x", got: &got}).Build(registry.BuildContext{}, json.RawMessage(`{"any":["thing"]}`), registry.RoleNone)
	equal(t, "error", err, nil)
	equal(t, "options", got, map[string]any{"any": []any{"thing"}})
}

func TestSchema(t *testing.T) {
	schema := string(registry.Typed(stub[options]{name: "x"}).Schema())
	for _, want := range []string{
		`"url":{"type":"string","description":"Where, exactly.","writeOnly":true,"x-ferry-secret":true}`,
		`"mode":{"type":"string","enum":["a","b"],"default":"a"}`,
		`"infer":{"oneOf":[{"enum":["auto","all"]},{"type":"integer"}],"default":"auto"}`,
		`"address":{"type":"string"}`,
		`"peers":{"items":{"$ref":"#/$defs/peer1"},"type":"array"}`,
		`"additionalProperties":false,"type":"object","required":["url"]}`,
	} {
		if !strings.Contains(schema, want) {
			t.Errorf("%s\nlacks %s", schema, want)
		}
	}
}

func FuzzOptions(f *testing.F) {
	f.Add(`{"url":"u","backup":{"peers":[{"key":1}]},"codes":[1e999999999],"tries":1e1}`)
	f.Add(`[`)
	c := registry.Typed(stub[options]{name: "x"})
	f.Fuzz(func(t *testing.T, raw string) {
		_, err := c.Build(registry.BuildContext{}, json.RawMessage(raw), registry.RoleNone)
		if _, ok := errors.AsType[registry.OptionErrors](err); err != nil && !ok {
			t.Errorf("%v is no list of bad options", err)
		}
	})
}
