package mongo_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	mongo "github.com/ferry-migrate/ferry/connector-mongo"
	"github.com/ferry-migrate/ferry/registry"
)

func optionsFor(url string) mongo.Options {
	return mongo.Options{URL: registry.NewSecret(url), Database: "shop"}
}

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	f := fixture{T: t}
	for _, raw := range []string{
		"mongodb://u:$zq@9/x%y@localhost/shop", "mongodb://u:$zq/x@localhost", "mongodb://u:zq%y@localhost", "mongodb://u:zq:1@localhost",
		"mongodb://u:zq", "u:zq@localhost", "postgres://u:zq@localhost", "mongodb://u:zq@", "mongodb://u:zq@localhost/?tls=zq",
		"mongodb+srv://u:zq@localhost:1", "mongodb://u:zq@localhost/?authMechanism=zq", "",
	} {
		_, err := mongo.Connector{}.Build(registry.BuildContext{}, optionsFor(raw), registry.RoleBoth)
		problems, ok := errors.AsType[registry.OptionErrors](err)
		if !ok || len(problems) != 1 || problems[0].Path[0] != "url" {
			t.Fatalf("%s: got %v", raw, err)
		}
		_, urlErr := mongo.Connector{}.OptionsForURL(raw)
		if shown := fmt.Sprint(err, urlErr, mongo.Connector{}.Describe(optionsFor(raw))); strings.Contains(shown, "zq") {
			t.Errorf("%s: leaked in %s", raw, shown)
		}
	}
	_, err := mongo.Connector{}.Build(registry.BuildContext{}, mongo.Options{Database: "a.b"}, registry.RoleNone)
	f.contains(err.Error(), "; database: ")
}

func TestDerivedSecrets(t *testing.T) {
	for raw, want := range map[string]string{
		"mongodb://u:%24zq%409%2Fx%25y@localhost":                  "$zq@9/x%y",
		"mongodb://u:$zq@9/x%y@localhost/shop":                     "$zq@9/x%y",
		"mongodb://localhost/?tlsCertificateKeyFilePassword=a%26b": "a&b",
	} {
		if got := (mongo.Connector{}).DerivedSecrets(optionsFor(raw)); !slices.Contains(got, want) || slices.Contains(got, "") {
			t.Errorf("%s: got %q", raw, got)
		}
	}
}

func TestBuildAndDescribeNeedNoDNS(t *testing.T) {
	f := fixture{T: t}
	options := optionsFor("mongodb+srv://u:p@cluster.ferry.invalid?srvMaxHosts=2")
	for _, roles := range []registry.Roles{registry.RoleNone, registry.RoleSource, registry.RoleSink} {
		endpoints, err := mongo.Connector{}.Build(registry.BuildContext{}, options, roles)
		f.check(err)
		f.equal([]bool{endpoints.Source != nil, endpoints.Sink != nil}, []bool{roles == registry.RoleSource, roles == registry.RoleSink})
		f.check(endpoints.Close())
	}
	f.equal(mongo.Connector{}.Describe(options), "MongoDB database shop on cluster.ferry.invalid")
}

func TestOptionsForURL(t *testing.T) {
	f := fixture{T: t}
	options, err := mongo.Connector{}.OptionsForURL("mongodb://u:p@localhost:1,localhost:2/caf%C3%A9?replicaSet=a")
	f.equal([]any{options, err}, []any{map[string]string{}, nil})
	f.equal(mongo.Connector{}.Describe(mongo.Options{URL: optionsFor("mongodb://localhost/caf%C3%A9").URL}), "MongoDB database café on localhost")
	_, err = mongo.Connector{}.OptionsForURL("mongodb://localhost/?tls=false")
	f.contains(fmt.Sprint(err), "mongodb://host:27017/shop")
}

func TestTheLoginDatabaseIsUsedOnlyByName(t *testing.T) {
	f := fixture{T: t}
	options := mongo.Options{URL: registry.NewSecret("mongodb://u:p@localhost:1/admin")}
	_, err := mongo.Connector{}.Build(registry.BuildContext{}, options, registry.RoleNone)
	f.contains(fmt.Sprint(err), "set `database`")
	written, err := mongo.Connector{}.OptionsForURL(options.URL.Expose())
	f.equal([]any{written, err}, []any{map[string]string{"database": "admin"}, nil})
}

func TestInferIsAWordOrANumber(t *testing.T) {
	f := fixture{T: t}
	for text, want := range map[string]mongo.Infer{`"auto"`: {}, `"all"`: {All: true}, `1000`: {Sample: 1000}, `"50"`: {Sample: 50}} {
		got := mongo.Infer{Sample: 1}
		f.check(json.Unmarshal([]byte(text), &got))
		f.equal(asStored(&f, got), want)
	}
	for _, text := range []string{`0`, `-1`, `1.5`, `"some"`, `true`} {
		_, err := registry.Typed(mongo.Connector{}).Build(registry.BuildContext{}, []byte(`{"url":"mongodb://localhost","database":"a","infer":`+text+`}`), registry.RoleNone)
		f.contains(fmt.Sprint(err), "infer: ")
	}
}

func TestASilentServerIsUnreachableWithinSeconds(t *testing.T) {
	t.Parallel()
	f := fixture{T: t}
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	f.check(err)
	defer silent.Close()
	start := time.Now()
	_, err = build(t, optionsFor("mongodb://"+silent.Addr().String())).Source.Locate(t.Context(), "c")
	// The driver's own limit is 30 seconds.
	f.equal([]any{registry.KindOf(err), time.Since(start) < 25*time.Second}, []any{registry.Unreachable, true})
	f.contains(err.Error(), silent.Addr().String())
}

func TestABadLoginIsDenied(t *testing.T) {
	f := newFixture(t)
	scheme, rest, _ := strings.Cut(f.url, "://")
	raw := scheme + "://" + url.UserPassword("nobody", "$zq@9/x%y").String() + "@" + rest[strings.IndexByte(rest, '@')+1:]
	_, err := build(t, optionsFor(raw)).Sink.Locate(f.ctx, "c")
	f.equal([]any{registry.KindOf(err), strings.Contains(err.Error(), "zq")}, []any{registry.Denied, false})
}

func TestLocateNamesTheCollection(t *testing.T) {
	f := newFixture(t)
	here, err := f.source.Locate(f.ctx, "c")
	f.check(err)
	f.contains(here, "/"+f.db.Name()+".c")
	f.url = strings.Replace(f.url, "127.0.0.1", "LOCALHOST", 1)
	f.infer(mongo.Infer{})
	there, err := f.sink.Locate(f.ctx, "c")
	f.equal([]any{there, err}, []any{here, nil})
}

func TestTheManualsExampleBuilds(t *testing.T) {
	f := fixture{T: t}
	manual, err := os.ReadFile("../docs/mongodb.md")
	f.check(err)
	options := map[string]string{}
	for _, pair := range regexp.MustCompile(`(?m)^    (\w+): (\S+)`).FindAllStringSubmatch(string(manual), -1) {
		options[pair[1]] = os.Expand(pair[2], func(string) string { return "mongodb://localhost" })
	}
	f.equal(options["type"], mongo.Connector{}.Manifest().Type)
	delete(options, "type")
	text, err := json.Marshal(options)
	f.check(err)
	connection, err := registry.Typed(mongo.Connector{}).Build(registry.BuildContext{}, text, registry.RoleBoth)
	f.check(err)
	f.equal(connection.Description, "MongoDB database shop on localhost")
}
