package target

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

const maxColumns = 1600

func (p *planner) checkTableName(d *draft) {
	for _, part := range []string{d.Name.Schema, d.Name.Name} {
		if fault := nameFault(part); fault != "" {
			p.refuse(d, "", "rename the target", "the name `%s` %s", part, fault)
		}
	}
	if other := p.draftOf(d.Name); other != nil {
		p.refuse(d, "", "give each target a table of its own", "the targets `%s` and `%s` are both the table `%s`", other.spec.Name, d.spec.Name, d.Name)
	}
	if strings.HasPrefix(d.Name.Schema, "pg_") {
		p.refuse(d, "", "put the target in another schema", "the schema `%s` is reserved", d.Name.Schema)
	}
	if d.Name.Schema == p.settings.StateSchema && isStateTable(d.Name.Name) {
		p.refuse(d, "", "put the target in another schema, or name another `state_schema`", "the name `%s` is reserved for ferry's state", d.Name)
	}
}

// isStateTable reports whether the sink or the state store may give that name to a table of its own.
func isStateTable(name string) bool {
	return strings.HasPrefix(name, "sink_") ||
		slices.Contains([]string{"format", "runs", "run_values", "owners", "claims", "partitions", "dead_letters", "ids", "id_maps", "entries"}, name)
}

func (p *planner) checkColumnNames(d *draft) {
	const help = "give the column another name under `columns:`, or leave it out with `except`"
	seen := map[string]bool{}
	for _, column := range d.spec.Columns {
		fault := nameFault(column.Name)
		switch {
		case seen[column.Name]:
			fault = "is used twice"
		case slices.Contains([]string{"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}, column.Name):
			fault = "is that of a system column"
		}
		if seen[column.Name] = true; fault != "" {
			p.refuse(d, column.Name, help, "in `%s`, the column name `%s` %s", d.spec.Name, strings.ReplaceAll(column.Name, "\x00", `\0`), fault)
		}
	}
	if len(d.spec.Columns) > maxColumns {
		p.refuse(d, "", "name the columns to keep, and gather the others with `$rest`",
			"`%s` has %d columns, and PostgreSQL allows %d", d.spec.Name, len(d.spec.Columns), maxColumns)
	}
}

func nameFault(name string) string {
	switch {
	case name == "":
		return "is empty"
	case strings.ContainsRune(name, 0):
		return "holds a NUL character"
	case !utf8.ValidString(name):
		return "is not valid UTF-8"
	case len(name) > session.MaxNameBytes:
		return fmt.Sprintf("has %d bytes, and PostgreSQL would cut it to %d", len(name), session.MaxNameBytes)
	}
	return ""
}
