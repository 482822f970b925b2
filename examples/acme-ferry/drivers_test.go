package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

var update = flag.Bool("update", false, "rewrite the table in docs/connectors.md")

const connectorsGuide = "../../docs/connectors.md"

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
		declared := "not an API | | | |"
		if api := c.API; api != nil {
			operations := cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(api.Operations), "[]"), " ", ", "), "none")
			recovery := map[bool]string{true: "yes", false: "no"}[api.Recovery]
			declared = fmt.Sprintf("%s | %s | %d | %d bytes | %d bytes", operations, recovery, api.Profile, api.MaxRequestBytes, api.MaxResponseBytes)
		}
		fmt.Fprintf(&want, "| `%s` | %s | %s | %s |\n", c.Type, c.Summary, strings.Join(c.Roles, ", "), declared)
	}
	page, err := os.ReadFile(connectorsGuide)
	check(t, err)
	if prose, table, _ := strings.Cut(string(page), rule); *update {
		check(t, os.WriteFile(connectorsGuide, []byte(prose+rule+want.String()), 0o644))
	} else if table != want.String() {
		t.Error("docs/connectors.md is stale: run `go test ./examples/acme-ferry -run Table -update`")
	}
}
