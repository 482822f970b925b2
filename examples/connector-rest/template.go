package rest

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// template is text with columns in it: there is one more text than columns, and they take turns.
type template struct{ texts, columns []string }

func parseTemplate(text string) (template, error) {
	var t template
	for {
		before, rest, opens := strings.Cut(text, "{")
		column, after, closes := strings.Cut(rest, "}")
		if strings.Contains(before, "}") || opens && (!closes || column == "" || strings.Contains(column, "{")) {
			return t, errors.New("each `{` needs a column's name and a `}`")
		}
		if t.texts = append(t.texts, before); !opens {
			return t, nil
		}
		t.columns, text = append(t.columns, column), after
	}
}

// parsePath allows a column only as a whole segment, where no value can combine with what is around it.
func parsePath(path string) (template, error) {
	t, err := parseTemplate(path)
	for i := 0; err == nil && i < len(t.columns); i++ {
		after, last := t.texts[i+1], i == len(t.columns)-1
		if !strings.HasSuffix(t.texts[i], "/") || !strings.HasPrefix(after, "/") && (after != "" || !last) {
			err = fmt.Errorf("`{%s}` must be a whole segment of the path", t.columns[i])
		}
	}
	return t, err
}

// fill puts each column's value, as escape gives it, in its place.
func (t template) fill(values registry.JSON, escape func(string) (string, error)) (string, error) {
	filled := t.texts[0]
	for i, column := range t.columns {
		text, ok := scalar(values.Member(column))
		if !ok {
			return "", fmt.Errorf("`%s` goes into a path or a header, so it must be a text, a number or a boolean", column)
		}
		escaped, err := escape(text)
		if err != nil {
			return "", fmt.Errorf("`%s`: %w", column, err)
		}
		filled += escaped + t.texts[i+1]
	}
	return filled, nil
}

// escapeSegment keeps a value to one segment of a path. Servers resolve dots, escaped or not, and
// with nothing at all the request would be for the whole collection.
func escapeSegment(text string) (string, error) {
	if text == "" || text == "." || text == ".." {
		return "", fmt.Errorf("%q can't be a segment of a path", text)
	}
	// QueryEscape leaves only unreserved characters alone, where PathEscape would leave + : = & @.
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20"), nil
}

func keepInHeader(text string) (string, error) {
	if !isHeaderValue(text) {
		return "", errors.New("a header can't carry a control character, or a space at one end")
	}
	return text, nil
}

func isHeaderValue(text string) bool {
	return strings.Trim(text, " ") == text && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == 0x7f })
}

func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r >= 0x7f || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) })
}

// scalar gives the text of a JSON string, number or boolean.
func scalar(value registry.JSON) (string, bool) {
	switch value.Kind() {
	case registry.JSONString:
		text, exact := value.Unquote(nil)
		return string(text), exact
	case registry.JSONNumber, registry.JSONBool:
		return string(value), true
	default:
		return "", false
	}
}

// dig follows names with dots between them through objects. It gives nil if one is absent.
func dig(value registry.JSON, path string) registry.JSON {
	if path == "" {
		return value.Trim()
	}
	for name := range strings.SplitSeq(path, ".") {
		value = value.Member(name)
	}
	return value
}
