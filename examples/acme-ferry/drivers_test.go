package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

var update = flag.Bool("update", false, "rewrite the table in docs/drivers.md")

const driversGuide = "../../docs/drivers.md"

func TestTheTableOfConnectorsFollowsTheManifests(t *testing.T) {
	const rule = "|---|---|---|---|---|---|---|---|\n"
	var listing, want strings.Builder
	if exit := ferry().RunWith(t.Context(), []string{"connectors", "--format", "json"}, &listing, &listing); exit != 0 {
		t.Fatal(&listing)
	}
	for line := range strings.Lines(listing.String()) {
		var c struct {
			Type, Summary string
			Roles         []string
			API           *registry.API
		}
		check(t, json.Unmarshal([]byte(line), &c))
		declared := "no driver | | | |"
		if api := c.API; api != nil {
			operations := cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(api.Operations), "[]"), " ", ", "), "none")
			recovery := map[bool]string{true: "yes", false: "no"}[api.Recovery]
			declared = fmt.Sprintf("%s | %s | %d | %d bytes | %d bytes", operations, recovery, api.Profile, api.MaxRequestBytes, api.MaxResponseBytes)
		}
		fmt.Fprintf(&want, "| `%s` | %s | %s | %s |\n", c.Type, c.Summary, strings.Join(c.Roles, ", "), declared)
	}
	page, err := os.ReadFile(driversGuide)
	check(t, err)
	if prose, table, _ := strings.Cut(string(page), rule); *update {
		check(t, os.WriteFile(driversGuide, []byte(prose+rule+want.String()), 0o644))
	} else if table != want.String() {
		t.Error("docs/drivers.md is stale: run `go test ./examples/acme-ferry -run Table -update`")
	}
}

func TestTheDriversGuideShowsTheRestConnector(t *testing.T) {
	var texts []string
	for _, path := range []string{driversGuide, "../connector-rest/connector.go", "../connector-rest/contract_test.go"} {
		text, err := os.ReadFile(path)
		check(t, err)
		texts = append(texts, string(text))
	}
	examples := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(texts[0], -1)
	if len(examples) == 0 {
		t.Fatal("the guide has no examples")
	}
	for _, example := range examples {
		if !strings.Contains(texts[1]+texts[2], example[1]) {
			t.Errorf("the guide's example differs from the code:\n%s", example[1])
		}
	}
}
