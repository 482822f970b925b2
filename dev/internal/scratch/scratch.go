// Package scratch makes databases with random names, and compares their contents through the
// servers' own drivers.
package scratch

import (
	"crypto/rand"
	"errors"
	"net/url"
	"regexp"
	"strings"
)

func newName() string { return "ferry_" + strings.ToLower(rand.Text()[:12]) }

// A URL is split by hand because net/url refuses one with several hosts.
var urlPattern = regexp.MustCompile(`^([a-z+]+://[^/?]*)(?:/([^?]*))?(?:\?(.*))?$`)

// splitURL returns a URL up to its path, the database that the path names, and the query.
func splitURL(text string) (server, database string, query url.Values, err error) {
	match := urlPattern.FindStringSubmatch(text)
	if match == nil {
		return "", "", nil, errors.New("the server's address must be a URL, such as `postgres://user@host/database`")
	}
	query, err = url.ParseQuery(match[3])
	return match[1], match[2], query, err
}

func joinURL(server, database string, query url.Values) string {
	// libpq does not read `+` as a space.
	return strings.TrimSuffix(server+"/"+database+"?"+strings.ReplaceAll(query.Encode(), "+", "%20"), "?")
}
