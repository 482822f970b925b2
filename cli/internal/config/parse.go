package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

const (
	maxDepth     = 64
	maxNameBytes = 1024
	// maxAliased bounds the values that aliases stand for in a whole config. A long text counts
	// once more for each aliasedBytes of it.
	maxAliased   = 1_000_000
	aliasedBytes = 64
	// maxMarks bounds the number of values in a file before it is parsed, since the parser takes hundreds of bytes for
	// each. Every value but the first needs one of the characters in marks.
	maxMarks = 1_000_000
	marks    = ",:-?[{"
)

// parse returns a file's top-level value, or nil after reporting why there is none.
func (l *loader) parse(file configFile) *node {
	source, err := diag.ReadSource(file.path)
	if err != nil {
		l.add(unreadable(file.path, err))
		return nil
	}
	if countMarks(source.Text) > maxMarks {
		l.add(diag.New(diag.ConfigTooLarge, diag.Position{File: file.path}, "the file has more than %d of the characters `%s`, each of which can start a value", maxMarks, marks).
			WithHelp("divide it into several files"))
		return nil
	}
	raw, problem := parseDocument(source)
	if problem == nil {
		problem = l.checkLimits(source, raw)
	}
	if problem != nil {
		l.concealUnparsed(source, file, problem.Line)
		l.add(*problem)
		return nil
	}
	return l.expand(raw, &node{source: source})
}

func countMarks(text string) (count int) {
	for _, mark := range marks {
		count += strings.Count(text, string(mark))
	}
	return count
}

func unreadable(path string, err error) diag.Diagnostic {
	code := diag.ConfigUnreadable
	if errors.Is(err, diag.ErrSourceTooLarge) {
		code = diag.ConfigTooLarge
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	return diag.New(code, diag.Position{File: path}, "cannot read `%s`: %v", path, err)
}

// parseDocument gives an empty map for a file with nothing in it.
func parseDocument(source *diag.Source) (*yaml.Node, *diag.Diagnostic) {
	decoder := yaml.NewDecoder(strings.NewReader(source.Text))
	var found *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && found == nil:
			return &yaml.Node{Kind: yaml.MappingNode, Line: 1, Column: 1}, nil
		case errors.Is(err, io.EOF):
			return found, nil
		case err != nil:
			return nil, new(syntaxError(source, err))
		case len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null":
		case found != nil:
			return nil, new(diag.New(diag.InvalidYAML, pointAt(source, document.Line, document.Column), "the file has a second YAML document").
				WithHelp("join the documents, or give each a file"))
		default:
			found = document.Content[0]
		}
	}
}

func pointAt(source *diag.Source, line, column int) diag.Position {
	offset := source.Offset(line, column)
	return source.Span(offset, offset+1)
}

// syntaxError words the library's error so that it quotes nothing from the file.
func syntaxError(source *diag.Source, err error) diag.Diagnostic {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return diag.New(diag.InvalidYAML, pointAt(source, 1, 1), "the file is not valid YAML")
	}
	mark, message, help := failure.Mark, failure.Message, ""
	atEnd := source.Offset(mark.Line, mark.Column) == len(source.Runes)
	if failure.ContextMark.Line > 0 && (atEnd || strings.Contains(failure.ContextMsg, "simple key")) {
		mark = failure.ContextMark // what was left open says more than where the parser gave up
	}
	lastWritten := utf8.RuneCountInString(strings.TrimRight(source.Text, " \r\n"))
	offset := min(source.Offset(mark.Line, mark.Column), lastWritten)
	at := source.Span(offset, offset+1)
	switch {
	case failure.Stage == yaml.ReaderStage:
		offset = utf8.RuneCountInString(source.Text[:min(mark.Index, len(source.Text))])
		at, message, help = source.Span(offset, offset+1), "a character is not printable UTF-8", "save the file as UTF-8"
	case strings.Contains(message, "max depth"):
		return tooDeep(at)
	case offset < len(source.Runes) && source.Runes[offset] == '\t' || strings.Contains(message, "tab character"):
		message, help = "a tab is used to indent", "indent with spaces"
	case strings.HasPrefix(message, "unknown anchor"), strings.Contains(failure.ContextMsg, "alias"):
		message, help = "an alias names no anchor", "put a value that starts with `*` in quotes"
	case strings.Contains(failure.ContextMsg, "tag"):
		message, help = "a tag is malformed", "put a value that starts with `!` in quotes"
	case strings.HasPrefix(message, "mapping values"):
		help = "check the indentation, and put a value that holds `: ` in quotes"
	case strings.Contains(failure.ContextMsg, "quoted scalar") && strings.Contains(message, "unexpected"):
		message, help = "a quote is never closed", "close the quote"
	case strings.Contains(failure.ContextMsg, "flow"):
		help = "close each bracket; between brackets, quote a value that holds one or a comma, such as \"${NAME}\""
	case strings.Contains(failure.ContextMsg, "block"):
		help = "check the indentation; a value that starts with a quote must be quoted as a whole"
	case strings.Contains(message, "cannot start any token"):
		help = "put the value in quotes"
	}
	return diag.New(diag.InvalidYAML, at, "invalid YAML: %s", message).WithHelp("%s", help)
}

func tooDeep(at diag.Position) diag.Diagnostic {
	return diag.New(diag.ConfigTooLarge, at, "values nest more than %d deep", maxDepth)
}

// checkLimits walks the document as expand will, but builds nothing.
func (l *loader) checkLimits(source *diag.Source, root *yaml.Node) *diag.Diagnostic {
	var walk func(raw, alias *yaml.Node, depth int) *diag.Diagnostic
	walk = func(raw, alias *yaml.Node, depth int) *diag.Diagnostic {
		if raw.Kind == yaml.AliasNode {
			if alias == nil {
				alias = raw
			}
			raw = raw.Alias
		}
		blamed := raw
		if alias != nil {
			blamed = alias
			if l.aliased += 1 + len(raw.Value)/aliasedBytes; l.aliased > maxAliased {
				return new(diag.New(diag.ConfigTooLarge, pointAt(source, alias.Line, alias.Column), "aliases stand for more than %d values", maxAliased))
			}
		}
		if depth > maxDepth {
			return new(tooDeep(pointAt(source, blamed.Line, blamed.Column)))
		}
		for _, child := range raw.Content {
			if problem := walk(child, alias, depth+1); problem != nil {
				return problem
			}
		}
		return nil
	}
	return walk(root, nil, 0)
}

// expand fills n, which knows its place in the tree, from raw.
func (l *loader) expand(raw *yaml.Node, n *node) *node {
	n.raw = resolved(raw)
	switch {
	case n.hasForeignTag():
		n.kind = brokenNode
		l.conceal(n)
		l.add(n.errorf(diag.InvalidYAML, "YAML tags are not supported").WithHelp("put a value that starts with `!` in quotes"))
	case n.raw.Kind == yaml.SequenceNode:
		n.kind = listNode
		for i, item := range n.raw.Content {
			n.children = append(n.children, l.expand(item, &node{source: n.source, parent: n, index: i}))
		}
	case n.raw.Kind == yaml.MappingNode:
		n.kind = mapNode
		l.expandPairs(n, n.raw, map[string]bool{})
	}
	return n
}

func resolved(raw *yaml.Node) *yaml.Node {
	if raw.Kind == yaml.AliasNode {
		return raw.Alias
	}
	return raw
}

// hasForeignTag looks at the text, since the library drops a lone `!`, and `! paid` must not be read as `paid`.
func (n *node) hasForeignTag() bool {
	if n.raw.Style&yaml.TaggedStyle != 0 {
		return !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"}, n.raw.ShortTag())
	}
	start := n.source.Offset(n.raw.Line, n.raw.Column)
	return n.raw.Kind == yaml.ScalarNode && n.raw.Value != "" && start < len(n.source.Runes) && n.source.Runes[start] == '!'
}

// expandPairs adds to n the pairs of mapping whose keys are not taken. A mapping's own keys win
// over merged ones, wherever `<<` stands, and an earlier merge wins over a later.
func (l *loader) expandPairs(n *node, mapping *yaml.Node, taken map[string]bool) {
	own := map[string]*yaml.Node{}
	for i := 0; i < len(mapping.Content); i += 2 {
		if key := resolved(mapping.Content[i]); !taken[key.Value] && key.Kind == yaml.ScalarNode && key.ShortTag() != "!!merge" {
			taken[key.Value], own[key.Value] = true, nil
		}
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		key := &node{raw: resolved(mapping.Content[i]), source: n.source, parent: n}
		key.key = key
		child := &node{raw: mapping.Content[i+1], source: n.source, parent: n, key: key}
		first, wanted := own[key.text()]
		switch {
		case key.raw.Kind != yaml.ScalarNode || len(key.text()) > maxNameBytes:
			l.refuseKey(child, diag.InvalidValue, fmt.Sprintf("a key must be text of at most %d bytes", maxNameBytes))
		case first != nil && child.blank() && n.inBrackets():
			l.refuseKey(child, diag.DuplicateName, "a key with no value is given twice")
		case key.runsIntoValue():
			l.refuseKey(child, diag.InvalidYAML, "a key needs a colon and a space before its value")
		case key.raw.ShortTag() == "!!merge":
			l.merge(n, child, taken)
		case !wanted:
			l.concealOutsideFlows(child)
		case first != nil:
			l.concealOutsideFlows(child)
			l.add(key.errorf(diag.DuplicateName, "the key `%s` is given twice", key.text()).WithHelp("it is first given on line %d", first.Line))
		default:
			own[key.text()] = key.raw
			n.children = append(n.children, l.expand(child.raw, child))
		}
	}
}

// runsIntoValue spots `port:5432` and its like among the keys of a file or of a connection.
func (n *node) runsIntoValue() bool {
	ofConnection := n.section() == "connections" && n.depth() == 3
	return n.plain() && strings.ContainsAny(n.text(), ":=") && (n.depth() == 1 || ofConnection || n.section() == "runtime")
}

// refuseKey reports the key of n without showing it, since it may be a part of a secret.
func (l *loader) refuseKey(n *node, code diag.Code, message string) {
	l.conceal(n.key)
	l.conceal(n)
	at := pointAt(n.source, n.key.raw.Line, n.key.raw.Column)
	at.Path = n.parent.path()
	l.add(diag.New(code, at, "%s", message))
}

func (l *loader) merge(n, value *node, taken map[string]bool) {
	mappings := []*yaml.Node{resolved(value.raw)}
	if mappings[0].Kind == yaml.SequenceNode {
		mappings = mappings[0].Content
	}
	for _, mapping := range mappings {
		if resolved(mapping).Kind != yaml.MappingNode {
			l.concealOutsideFlows(value)
			l.add(value.key.errorf(diag.InvalidYAML, "`<<` merges a map, or a list of maps"))
			return
		}
		l.expandPairs(n, resolved(mapping), taken)
	}
}
