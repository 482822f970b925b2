package diag

import (
	"net/url"
	"regexp"
	"strings"
)

var (
	// loginPassword finds the password in user:password@host. It is matched against a whole value, so it
	// can allow spaces and stray characters in the password, and a scheme that is mistyped or missing.
	loginPassword = regexp.MustCompile(`(?s)^(?:[^:/\s]*:?/+)?[^:/\s]*:((?:[^/]|/[^/]).*)@`)
	// passwordSetting finds a password in a URL's query, or among key=value settings.
	passwordSetting = regexp.MustCompile(`(?i)(?:password|passwd|pwd|secret|token|api_?key)\s*=\s*('(?:[^'\\]|\\.)*'|[^\s&]+)`)
)

// PasswordsIn returns the passwords in a connection string, even in one that is malformed.
func PasswordsIn(address string) []string {
	var passwords []string
	for _, pattern := range []*regexp.Regexp{loginPassword, passwordSetting} {
		for _, match := range pattern.FindAllStringSubmatch(address, -1) {
			passwords = append(passwords, strings.Trim(match[1], "'"))
		}
	}
	return passwords
}

// AddPasswordsIn masks the passwords of a connection string from now on, both as written and decoded.
func (r *Redactor) AddPasswordsIn(address string) {
	for _, password := range PasswordsIn(address) {
		decoded, _ := url.PathUnescape(password)
		r.Add(password, decoded)
	}
}
