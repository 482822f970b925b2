package config

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// A diagnostic quotes its line of the config. In a broken config, a secret may well be under a misspelt
// key, or in the wrong place. So a value in a connection is shown only if it is known to be harmless.
// A hidden value hides the rest of its line too, since what YAML read as a comment may be the end of a password.

// conceal keeps n, and all that it holds, out of quoted lines.
func (l *loader) conceal(n *node) { l.concealRaw(n.source, n.raw) }

func (l *loader) concealRaw(source *diag.Source, raw *yaml.Node) {
	l.Redactor.Conceal(diag.Position{File: source.File, Line: raw.Line, Column: raw.Column})
	_, end := extentOf(source, raw)
	for line := source.Span(end-min(end, 1), end).Line; line > raw.Line; line-- {
		l.Redactor.Conceal(diag.Position{File: source.File, Line: line, Column: 1})
	}
	for _, child := range raw.Content {
		l.concealRaw(source, child)
	}
}

func (l *loader) concealOutsideFlows(n *node) {
	if n.section() != "flows" {
		l.conceal(n)
	}
}

func (l *loader) concealUnlessVariable(n *node) {
	if n.kind != scalarNode || n.text() == "" || variable.ReplaceAllString(n.text(), "") != "" {
		l.conceal(n)
	}
}

var (
	secretWord     = regexp.MustCompile(`(?i)pass|pwd|secret|token|key|cred|auth|ur[il]|dsn`)
	leadingKey     = regexp.MustCompile(`^[\s-]*(?:(\w+): *)?`)
	connectionWord = regexp.MustCompile(`(?im)^[\s"'{]*connections|^[ -]{0,5}(type|url|password):`)
)

// harmlessTypo reports whether the value of an unknown key may be shown, because the key looks like a typo of
// meant, which holds no secret. Keys of up to four letters don't count, since they are near to too many others.
func harmlessTypo(key, meant string) bool {
	return meant != "" && (len(key) > 4 || len(meant) > 4) && (!secretWord.MatchString(key) || secretWord.MatchString(meant))
}

// guard conceals a scalar among a connection's options, unless its schema shows it to be harmless.
func (r *optionReader) guard(n *node, s shape) {
	known := s.allows("string") || s.allows("integer") || s.allows("number") || s.allows("boolean")
	if len(s.parts) == 0 && n.key != nil {
		siblings := r.shapeAt(n.parent)
		meant := diag.Nearest(n.key.text(), siblings.keys())
		s = siblings.property(meant)
		known = harmlessTypo(n.key.text(), meant) && !s.allows("object") && !s.allows("array")
	}
	if !known || s.secret() || hasPassword(n.text()) {
		r.concealUnlessVariable(n)
	}
}

// shapeAt returns the shape of a value within the connection.
func (r *optionReader) shapeAt(n *node) shape {
	if n.depth() == 2 {
		return r.root
	}
	return r.shapeAt(n.parent).of(n)
}

// splitAtComma reports whether a key is really the end of a value with a comma. YAML reads {password: ab,cd} as
// having a key `cd`, which no message may show.
func splitAtComma(n *node, siblings shape) bool {
	start, _ := n.key.extent()
	before := start
	for before > 0 && n.source.Runes[before-1] == ' ' {
		before--
	}
	return before > 0 && n.source.Runes[before-1] == ',' && n.key.plain() && len(siblings.keys()) > 0 && len(siblings.of(n).parts) == 0 &&
		(n.blank() || before == start && diag.Nearest(n.key.text(), siblings.keys()) == "")
}

// hasPassword reports whether a connection string, as written, spells out some of a password.
func hasPassword(address string) bool {
	return slices.ContainsFunc(diag.PasswordsIn(address), func(password string) bool { return variable.ReplaceAllString(password, "") != "" })
}

// learnSecret tells the redactor of a secret option's value, and warns if it is written out.
func (l *loader) learnSecret(n *node, value string) {
	l.Redactor.Add(value)
	isAddress := strings.Contains(value, "://") || n.key != nil && n.key.text() == "url"
	literal := n.text() != "" && !variable.MatchString(n.text())
	if isAddress {
		literal = hasPassword(n.text())
		l.Redactor.AddPasswordsIn(value)
	}
	if literal {
		l.add(n.errorf(diag.LiteralSecret, "%s holds a secret in plain text", n.label()).WithHelp("write ${NAME}, and set that environment variable"))
	}
}

// concealUnparsed hides all but a known key of the line at which a file that may hold connections failed to parse.
func (l *loader) concealUnparsed(source *diag.Source, file configFile, line int) {
	if file.onlyFlows && !connectionWord.MatchString(source.Text) {
		return
	}
	known := slices.Concat(keysFor[includedFile](l), keysFor[connectionSpec](l), keysFor[projectFile](l), keysFor[runtimeFile](l),
		keysFor[runtimeSpec](l), keysFor[stateSpec](l), keysFor[flowSpec](l), keysFor[targetSpec](l))
	for _, connector := range l.Registry.All() {
		known = append(known, shapeOf(schemaOf(connector)).keys()...)
	}
	text := string(source.Line(line))
	match := leadingKey.FindStringSubmatchIndex(text)
	shown := match[1]
	if match[2] >= 0 && !slices.Contains(known, text[match[2]:match[3]]) {
		shown = match[2]
	}
	l.Redactor.Conceal(diag.Position{File: source.File, Line: line, Column: shown + 1})
}
