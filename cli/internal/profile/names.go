package profile

import (
	"regexp"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Words splits a name in any case style into words in lower case: "avatarURLs" gives avatar and urls.
func Words(name string) (all []string) {
	outside := func(r rune) bool { return !unicode.In(r, unicode.L, unicode.M, unicode.N) }
	for _, part := range strings.FieldsFunc(norm.NFC.String(name), outside) {
		letters, start := []rune(part), 0
		lowerAt := func(i int) bool { return i < len(letters) && unicode.IsLower(letters[i]) }
		for i := 1; i < len(letters); i++ {
			endsInS := lowerAt(i+1) && letters[i+1] == 's' && !lowerAt(i+2)
			if unicode.IsUpper(letters[i]) && (!unicode.IsUpper(letters[i-1]) || lowerAt(i+1) && !endsInS) {
				all, start = append(all, strings.ToLower(string(letters[start:i]))), i
			}
		}
		all = append(all, strings.ToLower(string(letters[start:])))
	}
	return all
}

// secretWords is matched against a name's words, joined by spaces. A short word such as "pin" must stand
// alone, since it is also a part of harmless ones such as "shipping".
var secretWords = regexp.MustCompile(`password|passwd|passphrase|passcode|secret|credential|token|cookie|session ?id|(api|access|private) ?key|` +
	`\b(pass|pwd|pw|pin|otp|totp|salt|hash|jwt|ssn|cvv|cvc|sessions?)\d*\b`)

// namesASecret reports whether a field's name, such as `passwordHash`, suggests that its values must not be quoted.
func namesASecret(name string) bool { return secretWords.MatchString(strings.Join(Words(name), " ")) }

// secretNames remembers the answers of namesASecret, since the names of a map come again in many records.
type secretNames map[string]bool

func (s *secretNames) has(name []byte) bool {
	const mostKept = 10_000
	secret, known := (*s)[string(name)]
	if !known {
		if *s == nil || len(*s) == mostKept {
			*s = secretNames{}
		}
		if secret = namesASecret(string(name)); len(name) <= longestText {
			(*s)[string(name)] = secret
		}
	}
	return secret
}

// mayBeASecret reports whether a name is long and has digits, as a generated token does. Inside a field such
// as `apiKeys`, the names may be the secrets themselves.
func mayBeASecret(name string) bool {
	const shortestToken = 16
	return len(name) >= shortestToken && strings.ContainsFunc(name, unicode.IsDigit)
}
