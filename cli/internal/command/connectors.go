package command

import (
	"fmt"
	"io"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/registry"
)

type connectorsCommand struct{}

func (*connectorsCommand) Run(s *session) error {
	rows := [][]string{{"type", "version", "can be", "URL schemes", "summary"}}
	for _, connector := range s.app.Connectors.All() {
		listed := struct {
			registry.Manifest
			Roles []string `json:"roles"`
		}{connector.Manifest(), []string{}}
		for _, role := range []registry.Roles{registry.RoleSource, registry.RoleSink} {
			if listed.Manifest.Roles.Has(role) {
				listed.Roles = append(listed.Roles, role.String())
			}
		}
		if registry.HoldsState(connector) {
			listed.Roles = append(listed.Roles, "state")
		}
		if s.json {
			if err := s.result("connector", listed, nil); err != nil {
				return err
			}
		}
		if listed.API != nil && len(listed.API.Operations) > 0 {
			listed.Summary += fmt.Sprintf("; sends %s", strings.Trim(fmt.Sprint(listed.API.Operations), "[]"))
		}
		rows = append(rows, []string{listed.Type, listed.Version, strings.Join(listed.Roles, ", "), strings.Join(listed.Schemes, ", "), listed.Summary})
	}
	if s.json {
		return nil
	}
	return s.result("", nil, func(w io.Writer) { report.WriteTable(w, rows) })
}
