package rest

import (
	"errors"
	"slices"
	"strings"
)

var errBadLink = errors.New("the Link header is malformed, so it is unknown whether more pages follow")

// nextLink finds the target of the link whose relation is "next" in a Link header (RFC 8288).
// A header that can't be read is an error, since taking it for the last page would lose the rest.
func nextLink(header string) (next string, _ error) {
	for rest := strings.TrimLeft(header, ", \t"); rest != ""; rest = strings.TrimLeft(rest, ", \t") {
		target, after, closed := strings.Cut(rest[1:], ">")
		if rest[0] != '<' || !closed {
			return "", errBadLink
		}
		params, after, err := linkParams(after)
		if err != nil {
			return "", err
		}
		// A link with an anchor is about some other resource.
		if _, anchored := params["anchor"]; !anchored && slices.Contains(strings.Fields(strings.ToLower(params["rel"])), "next") {
			if target == "" || next != "" && next != target {
				return "", errors.New("the Link header has no single next link")
			}
			next = target
		}
		rest = after
	}
	return next, nil
}

// linkParams reads one link's parameters, up to the comma before the next link. Of two with one name, the first counts.
func linkParams(text string) (params map[string]string, rest string, _ error) {
	params = map[string]string{}
	for rest = strings.TrimLeft(text, " \t"); rest != "" && rest[0] != ','; rest = strings.TrimLeft(rest, " \t") {
		if rest[0] != ';' {
			return nil, "", errBadLink
		}
		var name, value string
		if name, rest = until(rest[1:], "=;,"); name != "" && !isToken(name) {
			return nil, "", errBadLink
		}
		if after, valued := strings.CutPrefix(rest, "="); valued {
			var ok bool
			if value, rest, ok = paramValue(strings.TrimLeft(after, " \t")); !ok {
				return nil, "", errBadLink
			}
		}
		if _, repeated := params[strings.ToLower(name)]; !repeated {
			params[strings.ToLower(name)] = value
		}
	}
	return params, rest, nil
}

func paramValue(text string) (value, rest string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		value, rest = until(text, ";,")
		return value, rest, !strings.ContainsAny(value, `"'<>`)
	}
	var unquoted []byte
	for i := 1; i < len(text); i++ {
		if text[i] == '"' {
			return string(unquoted), text[i+1:], true
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		unquoted = append(unquoted, text[i])
	}
	return "", "", false
}

// until cuts text before the first of some characters, and trims the first part.
func until(text, stops string) (before, rest string) {
	end := strings.IndexAny(text, stops)
	if end < 0 {
		end = len(text)
	}
	return strings.Trim(text[:end], " \t"), text[end:]
}
