package postgres

import (
	"net/url"
	"regexp"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// These are looser than the driver's parser, so that they find a password in a URL that it refuses.
var (
	// From the colon after the user to the "@" at which the driver would end it, and to the last one.
	userPassword    = regexp.MustCompile(`^[^:]*://[^:@/]*:([^@/]*)@`)
	spilledPassword = regexp.MustCompile(`(?s)^(?:[^:/]*:?/+)?[^:]*:(.*)@`)
	queryPassword   = regexp.MustCompile(`(?i)[?&](?:ssl)?password=([^&]*)`)
	// A value in quotes, or one that ends at a space.
	keywordPassword = regexp.MustCompile(`(?is)(?:^|[\s'])(?:ssl)?password\s*=\s*(?:'((?:\\.|[^'\\])*)|((?:\\.|[^\s\\])*))`)
	// A value that should have had quotes runs on to the next key.
	spacedPassword = regexp.MustCompile(`(?is)(?:^|\s)(?:ssl)?password\s*=\s*([^'\s].*?)(?:\s+\w+\s*=|\s*$)`)
	backslashed    = regexp.MustCompile(`(?s)\\(.)`)
)

// DerivedSecrets returns the passwords inside `url`, as written and as decoded, even if it is malformed.
func (Connector) DerivedSecrets(options Options) []string {
	var secrets []string
	gather := func(decode func(string) string, patterns ...*regexp.Regexp) {
		for _, pattern := range patterns {
			for _, match := range pattern.FindAllStringSubmatch(options.URL.Expose(), -1) {
				if raw := strings.Join(match[1:], ""); raw != "" {
					secrets = append(secrets, raw, decode(raw))
				}
			}
		}
	}
	gather(percentDecode, userPassword, queryPassword)
	if config, err := session.Parse(session.WithoutFiles(options.URL.Expose()), ""); err != nil {
		gather(percentDecode, spilledPassword)
	} else if password := config.ConnConfig.Password; password != "" {
		secrets = append(secrets, password) // it may come from PGPASSWORD or a file
	}
	gather(func(raw string) string { return backslashed.ReplaceAllString(raw, "$1") }, keywordPassword, spacedPassword)
	return secrets
}

func percentDecode(raw string) string {
	if decoded, err := url.PathUnescape(raw); err == nil {
		return decoded
	}
	return raw
}
