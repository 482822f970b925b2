package scaffold

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

// The YAML is written by hand, for its comments and its layout.

var (
	plainText = regexp.MustCompile(`^[\pL_$][\pL\pM\pN_$.-]*$`)
	yamlWord  = regexp.MustCompile(`^(?i:true|false|null|yes|no|on|off|y|n)$`)
	number    = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?$`)
	variable  = regexp.MustCompile(`^\$\{\w+\}$`)
	// plainCall starts with a call or a phrase, which no path does, and has nothing that YAML would take for its own.
	plainCall = regexp.MustCompile(`^[a-zA-Z_$][\w.$]*[( ][\w .,:$'"()/<>=|-]*[\w)']$`)
	// unprintable matches what could end a comment, or is not allowed in one.
	unprintable = regexp.MustCompile(`[\pC\p{Zl}\p{Zp}]`)
)

// scalar spells text so that YAML reads it back as that text, also as a key or between brackets.
func scalar(text string) string {
	quoted := strconv.Quote(text) // Go's escapes are YAML's too
	switch {
	case plainText.MatchString(text) && !yamlWord.MatchString(text):
		return text
	case strings.Contains(text, `"`) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }):
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	default:
		return quoted
	}
}

// nestedYAML writes settings whose keys are dotted paths.
func nestedYAML(indent string, settings map[string]string) string {
	var text strings.Builder
	inner := map[string]map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(settings)) {
		value := settings[path]
		if key, rest, nested := strings.Cut(path, "."); nested {
			if inner[key] == nil {
				inner[key] = map[string]string{}
			}
			inner[key][rest] = value
			continue
		}
		if value != "true" && value != "false" && !number.MatchString(value) && !variable.MatchString(value) {
			value = scalar(value)
		}
		fmt.Fprintf(&text, "%s%s: %s\n", indent, scalar(path), value)
	}
	for _, key := range slices.Sorted(maps.Keys(inner)) {
		fmt.Fprintf(&text, "%s%s:\n%s", indent, scalar(key), nestedYAML(indent+"  ", inner[key]))
	}
	return text.String()
}

func (p *Project) flowYAML(f flow) string {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	line("  - name: %s", scalar(f.name))
	from := scalar(p.Source.Name + "." + f.entity.Name)
	entry, size := "{entity: "+from+"}", ""
	if f.alias != "" {
		entry = "{entity: " + from + ", as: " + f.alias + "}"
		from = "[" + entry + "]"
	}
	if p.Editable && f.entity.Rows > 0 {
		size = "  # about " + report.Plural(f.entity.Rows, "record")
	}
	if joins := p.joinsYAML(f); joins != "" {
		fmt.Fprintf(&text, "    from:\n      - %s%s\n%s", entry, size, joins)
	} else {
		line("    from: %s%s", from, size)
	}
	line("    sink: %s", p.Target.Name)
	if p.Mode != "" && p.Mode != core.ModeInsert {
		line("    mode: %s", p.Mode)
	}
	line("    to:")
	for _, t := range f.tables {
		line("%s      %s:", comments("      ", t.notes), scalar(t.name))
		if t.parent != "" {
			line("        parent: %s", scalar(t.parent))
		}
		for _, setting := range [][2]string{{"unnest", t.unnest}, {"recurse", t.recurse}, {"where", t.where}} {
			if setting[1] != "" {
				line("        %s: %s", setting[0], expression(setting[1]))
			}
		}
		if len(t.key) > 0 {
			key := make([]string, len(t.key))
			for i, name := range t.key {
				key[i] = scalar(name)
			}
			line("        key: [%s]", strings.Join(key, ", "))
		}
		if t.dedupe {
			line("        dedupe: true")
		}
		if len(t.columns) == 0 {
			line(`        columns: "*"`)
			if p.Editable {
				text.WriteString(fieldsComment(f.entity))
			}
			continue
		}
		line("        columns:")
		for _, c := range t.columns {
			if text.WriteString(comments("          ", c.notes)); c.expr == "" {
				line("          # %s:", scalar(c.name))
			} else {
				line("          %s%s: %s", commentMark(c.offered), scalar(c.name), columnYAML(c))
			}
		}
		text.WriteString(comments("        ", t.closingNotes))
		if t.starExcept != "" {
			line(`          "*": {except: [%s]}`, scalar(t.starExcept))
		}
	}
	return text.String()
}

func commentMark(offered bool) string {
	if offered {
		return "# "
	}
	return ""
}

// joinsYAML writes the entries of `from` after the first.
func (p *Project) joinsYAML(f flow) string {
	var text strings.Builder
	for _, t := range f.tables {
		for _, j := range t.joins {
			per := ""
			if t.unnest != "" {
				per = "per: " + scalar(t.name) + ", "
			}
			fmt.Fprintf(&text, "      %s- {entity: %s, as: %s, join: {cardinality: one, %skeys: {%s: %s}}}\n",
				commentMark(j.offered), scalar(p.Source.Name+"."+j.entity), scalar(j.alias), per, scalar(j.field), scalar(j.expr))
		}
	}
	return text.String()
}

// expression spells an expression that ends its line. It has no quotes where YAML needs none.
func expression(text string) string {
	if plainCall.MatchString(text) && !strings.Contains(text, ": ") {
		return text
	}
	return scalar(text)
}

func columnYAML(c column) string {
	settings := []string{"expr: " + scalar(c.expr)}
	for _, setting := range [][2]string{{"type", c.typeName}, {"references", c.references}, {"on_orphan", c.onOrphan}} {
		if setting[1] != "" {
			settings = append(settings, setting[0]+": "+scalar(setting[1]))
		}
	}
	if c.orDefault {
		settings = append(settings, "or_default: true")
	}
	if len(settings) == 1 {
		return expression(c.expr)
	}
	return "{" + strings.Join(settings, ", ") + "}"
}

// comments wraps each note into lines.
func comments(indent string, notes []string) string {
	const widest = 130
	var text strings.Builder
	for _, note := range notes {
		line := indent + "#"
		for i, word := range strings.Fields(unprintable.ReplaceAllString(note, "?")) {
			if i > 0 && len(line)+len(word) >= widest {
				text.WriteString(line + "\n")
				line = indent + "#  "
			}
			line += " " + word
		}
		text.WriteString(line + "\n")
	}
	return text.String()
}

// fieldsComment spells out what "*" stands for, ready to be edited.
func fieldsComment(entity core.Entity) string {
	const widest = 44
	var mappings, types []string
	width := 0
	for _, field := range entity.Fields {
		mapping, typeName := scalar(field.Name)+": "+scalar(reference(field.Name)), field.Type.String()
		switch {
		case field.Rest:
			mapping = scalar(field.Name) + ": $rest"
		case !entity.Schemaless:
			typeName = plan.TypeName(field.Type, field.Native)
		}
		if slices.Contains(entity.Key, field.Name) {
			typeName += ", key"
		}
		mappings, types, width = append(mappings, mapping), append(types, typeName), max(width, min(len(mapping), widest))
	}
	var text strings.Builder
	for i, mapping := range mappings {
		if i == 0 {
			text.WriteString("        # To rename, compute or drop columns, list them in place of \"*\", and add a `key:`.\n        # columns:\n")
		}
		fmt.Fprintf(&text, "        #   %-*s  # %s\n", width, mapping, unprintable.ReplaceAllString(types[i], "?"))
	}
	return text.String()
}
