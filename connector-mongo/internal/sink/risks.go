package sink

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

func (p *planner) warn(kind registry.WarningKind, column, help, format string, args ...any) {
	p.Warnings = append(p.Warnings, registry.Problem{Kind: kind, Subject: p.Spec.Name, Column: column, Message: fmt.Sprintf(format, args...), Help: help})
}

// refuseNewDots refuses a name that reads as a path, and would be stored as one field that no query finds.
func (p *planner) refuseNewDots(column registry.ColumnSpec) {
	for _, name := range column.NewNames {
		if depth := strings.Count(name, "."); depth > 0 {
			nested := strings.ReplaceAll(name, ".", ": {columns: {") + ": …" + strings.Repeat("}}", depth)
			p.refuse(column.Name, "for a subdocument, write `"+nested+"`; otherwise name it `"+strings.ReplaceAll(name, ".", "_")+"`",
				"`%s` would be one field with a dot in its name, which a query for that path does not find", name)
		}
	}
}

// warnOfRisks points at the parts of a column whose type has values that BSON can't hold.
func (p *planner) warnOfRisks(column registry.ColumnSpec, t registry.Type) {
	expression := "…"
	if column.Field != "" {
		expression = quoted(column.Field)
	}
	var visit func(members []string, expression string, t registry.Type)
	visit = func(members []string, expression string, t registry.Type) {
		if risk, fix := riskOf(t); risk != "" {
			name := strings.Join(append([]string{column.Name}, members...), ".")
			p.warn(registry.WarnValuesMayNotFit, column.Name, "if it has such values, write "+strings.ReplaceAll(fix, "%s", expression), "a record is rejected if `%s` %s", name, risk)
			warning := &p.Warnings[len(p.Warnings)-1]
			if warning.Members = members; t.Kind == registry.KindNumeric || t.Elem != nil && t.Elem.Kind == registry.KindNumeric {
				warning.MostDigits = rawbson.MaxDigits
			}
		}
		if t.Elem != nil && t.Elem.Kind == registry.KindStruct {
			t = *t.Elem
		}
		for _, member := range t.Members {
			visit(append(slices.Clip(members), member.Name), "…", member.Type)
		}
	}
	visit(nil, expression, t)
}

// riskOf says which values of a type are rejected, and gives the expression that changes them to fit.
func riskOf(t registry.Type) (risk, fix string) {
	const finite = "nullif(nullif(%s, 'infinity'), '-infinity')"
	switch timestamp := t.Kind == registry.KindTimestamp || t.Kind == registry.KindTimestampTZ; {
	case timestamp && t.Resolution < 1000:
		return "has microseconds or is infinite, which a BSON date can't hold", "`date_trunc('milliseconds', %s)`, and `" + finite + "` for infinity"
	case timestamp || t.Kind == registry.KindDate:
		return "is infinite, which a BSON date can't hold", "`" + finite + "`"
	case t.Kind == registry.KindNumeric && (t.Precision == 0 || t.Precision > rawbson.MaxDigits):
		return fmt.Sprintf("has over %d digits, which a Decimal128 can't hold", rawbson.MaxDigits), "`round(%s, 10)` to drop digits, or `%s::text` to keep them"
	case t.Kind == registry.KindArray:
		if risk, _ := riskOf(*t.Elem); risk != "" {
			return "has an element that " + risk, "`%s::text[]`"
		}
	}
	return "", ""
}

var plainName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func quoted(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}
