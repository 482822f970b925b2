package config_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func TestNoSecretIsPrinted(t *testing.T) {
	// Every password is made of zq9 and xy7, and neither may show, however YAML cuts the line up.
	passwords := []string{
		"$zq9@/xy7%", "zq9 #xy7", "zq9: xy7", "zq9,xy7", "zq9, xy7", "zq9,xy7: zq9", "*zq9xy7", "&zq9 xy7", "!zq9 xy7", "!zq9!xy7", "@zq9xy7", "#zq9xy7",
		`"zq9\xy7"`, `'zq9''xy7'`, `"zq9`, `"zq9"xy7`, "[zq9, xy7]", "{zq9: xy7}", "{zq9, zq9}", "[zq9", "zq9}xy7", "zq9${xy7", "zq9\x01xy7",
		"|\n      zq9\n      xy7", "zq9\n      xy7: zq9", "\"zq9\n      xy7\"",
	}
	const head = baseConnections + "  - name: c\n    type: postgres\n    url: x\n"
	for _, layout := range []files{
		{"connections.yaml": head + "    password: PW\n"},
		{"connections.yaml": head + "    pasword: PW\n"},
		{"connections.yaml": head + "    pass: PW\n"},
		{"connections.yaml": head + "    password: a\n    password: PW\n"},
		{"connections.yaml": head + "    tls: {key: PW, verify: 3}\n"},
		{"connections.yaml": head + "   password: PW\n"},
		{"connections.yaml": head + "\tpassword: PW\n"},
		{"connections.yaml": head + "password: PW\n"},
		{"connections.yaml": head + "    password:PW\n"},
		{"connections.yaml": head + "  - password: PW\n"},
		{"connections.yaml": baseConnections + "  - name: c\n    type: postgres\n    url: postgres://u:PW@h:port/db\n"},
		{"connections.yaml": baseConnections + "  - name: c\n    type: postgres\n    uri: host=h password=PW\n"},
		{"connections.yaml": baseConnections + "  - {password: PW, name: c, type: postgres, port: x}\n"},
		{"connections.yaml": baseConnections + "  - {password: PW, name: c, type: unknown}\n"},
		{"connections.yaml": baseConnections + "  - {<<: {password: PW, port: x}, password: a, name: c, type: postgres}\n"},
		{"connections.yaml": baseConnections + "  - postgres://u:PW@h\n"},
		{"connections.yaml": "connections: {name: c, password: PW}\n"},
		{"connections.yaml": "conections: [{name: c, password: PW}]\n"},
		{"flows/b.yaml": head + "    password: PW\n"},
		{"runtime.yaml": "runtime:\n  state:\n    password: PW\n"},
	} {
		for _, password := range passwords {
			changes := files{}
			for name, text := range layout {
				changes[name] = strings.Replace(text, "PW", password, 1)
			}
			result := validate(t, with(changes).write(t), nil, nil)
			if out := result.printed(false) + result.printed(true); strings.Contains(out, "zq9") || strings.Contains(out, "xy7") {
				t.Errorf("%q shows in\n%s", password, result.printed(false))
			}
		}
	}
}

func TestLoadTeachesTheRedactor(t *testing.T) {
	const password = "$zq@9/x%y"
	for _, address := range []string{
		"postgres://u:" + password + "@h:port/db", "postgres://" + url.UserPassword("u", password).String() + "@h",
		"postgres:/u:" + password + "@h", "host=h password='" + password + "'",
	} {
		result := validate(t, with(nil).write(t), map[string]string{"WAREHOUSE_URL": address}, nil)
		same(t, address, result.redactor.String("<"+password+"> <"+address+">"), "<***> <***>")
	}
}

func TestLiteralSecretWarning(t *testing.T) {
	for option, warns := range map[string]bool{
		"url: postgres://u@h:5432/db":                 false,
		"url: postgres://h:5432/db":                   false,
		"url: host=h dbname=db":                       false,
		"url: postgres://u:${X}@h/db":                 false,
		"url: postgres://h/db?sslkey=client.key":      false,
		"url: x\n    password: ${X}":                  false,
		"url: x\n    password: ''":                    false,
		"url: postgres://u:pw@${X}/db":                true,
		"url: postgres://h/db?password=pw":            true,
		"url: host=h password = pw":                   true,
		"url: x\n    tls: {key: abc}":                 true,
		"url: x\n  - {name: d, type: rest, token: t}": true,
	} {
		result := validate(t, with(connection("  - name: c\n    type: postgres\n    "+option+"\n")).write(t), map[string]string{"X": "x"}, nil)
		if result.problems.HasErrors() || warns != (len(result.problems) == 1 && result.problems[0].Code == diag.LiteralSecret) {
			t.Errorf("%s: got %v", option, result.problems)
		}
	}
}
