package catalog

import "regexp"

var constant = regexp.MustCompile(`^(|true|false|[\d.]+|'([^']|'')*'::[\w ."]+(\([\d,]+\))?[a-z ]*(\[\])*)$`)

// IsConstant reports whether a default, as the server prints it, is a literal or none.
func IsConstant(definition string) bool { return constant.MatchString(definition) }
