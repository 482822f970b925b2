package postgres_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	postgres "github.com/ferry-migrate/ferry/connector-postgres"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

const awkwardPassword = "$zq@9/x%y"

func buildSource(t *testing.T, options map[string]any) (registry.Connection, error) {
	t.Helper()
	raw, err := json.Marshal(options)
	if err != nil {
		t.Fatal(err)
	}
	connection, err := registry.Typed(postgres.Connector{}).Build(registry.BuildContext{Name: "db", MaxConnections: 2}, raw, registry.RoleSource)
	if err == nil {
		t.Cleanup(func() { _ = connection.Close() })
	}
	return connection, err
}

func TestMalformedURLsAreRefusedWithoutTheirPassword(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{"postgres://u:%s@localhost/app", awkwardPassword},
		{"postgres://u:%s@localhost/app", "zq@wv"},
		{"postgres://u:%s@localhost/app", "1234/zq"},
		{"postgres://u:%s@localhost/app", "zq%wv"},
		{"postgres://u:%s@localhost/app", "zq@wv?k=j"},
		{"postgres://u:%s@localhost:port/app", "zqwv"},
		{"postgres://u:%s@[::1/app", "zqwv"},
		{"postgres://u:%s@localhost/app?sslmode=always", "zqwv"},
		{"postgres://localhost/app?password=%s", "zq%wv"},
		{"postgres:/u:%s@localhost/app", "zqwv"},
		{"mysql://u:%s@localhost/app?tls=true", "zqwv"},
		{"u:%s@localhost/app", "zqwv"},
		{"host=localhost password=%s dbname=app", "wv zq"},
		{"host=localhost password='%s", "wv zq"},
	} {
		address := fmt.Sprintf(c[0], c[1])
		connection, err := buildSource(t, map[string]any{"url": address})
		problems, ok := errors.AsType[registry.OptionErrors](err)
		if !ok || len(problems) != 1 || problems[0].Path[0] != "url" || strings.Contains(err.Error(), "zq") || strings.Contains(err.Error(), "wv") {
			t.Errorf("%s gave %v", address, err)
		}
		if !slices.Contains(connection.Secrets, c[1]) {
			t.Errorf("%s gave the secrets %q", address, connection.Secrets)
		}
	}
}

func TestDerivedSecrets(t *testing.T) {
	t.Parallel()
	for address, want := range map[string][]string{
		"postgres://u:a%40b@localhost:5432/app?application_name=x@y": {"a%40b", "a@b"},
		"postgres://localhost:5432/app?user=me@corp&password=a":      {"a"},
		"postgres://localhost/app?password=a+b&sslpassword=c":        {"a+b", "c"},
		`host=localhost password = 'a \'b' dbname=app`:               {`a 'b`, `a \'b`},
		`password=a\ b:c@d host=localhost`:                           {`a b:c@d`, `a\ b:c@d`},
	} {
		got := postgres.Connector{}.DerivedSecrets(postgres.Options{URL: registry.NewSecret(address)})
		if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
			t.Errorf("%s gave %q, want %q", address, got, want)
		}
	}
}

// A password that is pasted into a URL unencoded is read right or refused, and is a secret either way.
func FuzzUnencodedPassword(f *testing.F) {
	f.Add(awkwardPassword)
	f.Add("a:b?c#d")
	f.Fuzz(func(t *testing.T, password string) {
		// With a whole query parameter in it, it would make another valid URL.
		if password == "" || strings.Contains(password, "?") && strings.Contains(password, "=") {
			return
		}
		address := "postgres://u:" + password + "@localhost/app"
		if config, err := session.Parse(address, ""); err == nil && config.ConnConfig.Host != "localhost" {
			t.Errorf("%q has the host %q", address, config.ConnConfig.Host)
		}
		if secrets := (postgres.Connector{}).DerivedSecrets(postgres.Options{URL: registry.NewSecret(address)}); !slices.Contains(secrets, password) {
			t.Errorf("%q has the secrets %q", address, secrets)
		}
	})
}

func TestEveryBadOptionIsReported(t *testing.T) {
	t.Parallel()
	_, err := buildSource(t, map[string]any{"url": " ", "schema": "", "state_schema": strings.Repeat("ü", 32)})
	if problems, _ := errors.AsType[registry.OptionErrors](err); len(problems) != 3 {
		t.Errorf("got %v", err)
	}
}

func TestAnAwkwardPasswordConnectsInEachValidForm(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole()
	db.Exec("ALTER ROLE " + role.Role + " PASSWORD " + session.Literal(awkwardPassword))
	with := func(password string) string {
		address, err := url.Parse(role.URL)
		if err != nil {
			t.Fatal(err)
		}
		address.User = url.UserPassword(role.Role, password)
		return address.String()
	}
	server := role.Conn.Config()
	for _, options := range []map[string]any{
		{"url": with(awkwardPassword)},
		{"url": with("wrong"), "password": awkwardPassword},
		{"url": fmt.Sprintf("host=%s port=%d dbname=%s user=%s password=%s sslmode=prefer", server.Host, server.Port, db.Name, role.Role, awkwardPassword)},
	} {
		connection, err := buildSource(t, options)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := connection.Source.Locate(t.Context(), "t"); err != nil {
			t.Error(err)
		}
		if !slices.Contains(connection.Secrets, awkwardPassword) || strings.Contains(connection.Description, "zq") || !strings.Contains(connection.Description, db.Name) {
			t.Errorf("described as %q, with the secrets %q", connection.Description, connection.Secrets)
		}
		password, _ := options["password"].(string)
		if config, err := session.Parse(options["url"].(string), password); err != nil || config.ConnConfig.Password != awkwardPassword {
			t.Errorf("the password is not the one given: %v", err) // a server that trusts everyone wouldn't tell
		}
	}
}
