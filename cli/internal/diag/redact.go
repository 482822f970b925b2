package diag

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync"
)

const mask = "***"

// Redactor removes secrets from output. The zero value is ready to use, and so is nil, which
// removes nothing. It is safe for concurrent use.
type Redactor struct {
	mu        sync.RWMutex
	secrets   map[string]spelling
	protected []string
	concealed map[sourceLine]int
}

type sourceLine struct {
	file string
	line int
}

// Add has each secret masked from now on: raw, and however it is encoded for a URL or escaped
// for JSON, Go, YAML or HTML.
func (r *Redactor) Add(secrets ...string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.secrets == nil {
		r.secrets = map[string]spelling{}
	}
	for _, secret := range secrets {
		// A secret read from a file often ends in a newline, which a library may trim.
		for _, form := range []string{secret, strings.TrimSpace(secret)} {
			if form != "" && r.secrets[form] == nil {
				r.secrets[form] = spell(form)
			}
		}
	}
}

// Protect keeps words such as run ids whole, even where a secret happens to be a part of one.
func (r *Redactor) Protect(words ...string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, word := range words {
		if word != "" && !slices.Contains(r.protected, word) {
			r.protected = append(r.protected, word)
		}
	}
}

// Conceal has a [Printer] mask a file's line from at onwards when it quotes it. It is for text that may be a secret
// although its value is not known, as in a file that did not parse.
func (r *Redactor) Conceal(at Position) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.concealed == nil {
		r.concealed = map[sourceLine]int{}
	}
	line := sourceLine{at.File, at.Line}
	if column, ok := r.concealed[line]; !ok || at.Column < column {
		r.concealed[line] = at.Column
	}
}

func (r *Redactor) concealedFrom(line sourceLine) (column int, ok bool) {
	if r == nil {
		return 0, false
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	column, ok = r.concealed[line]
	return column, ok
}

// String returns s with *** in place of each secret.
func (r *Redactor) String(s string) string { return masked(s, r.hidden(s)) }

func masked(s string, hidden []bool) string {
	if hidden == nil {
		return s
	}
	var out strings.Builder
	for i := range len(s) {
		switch {
		case !hidden[i]:
			out.WriteByte(s[i])
		case i == 0 || !hidden[i-1]:
			out.WriteString(mask)
		}
	}
	return out.String()
}

// hidden marks the bytes of s that belong to a secret; it is nil if none do. Marking them all
// before any is replaced keeps one secret from breaking up another that it overlaps.
func (r *Redactor) hidden(s string) []bool {
	if r == nil {
		return nil
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	var hidden []bool
	for _, secret := range r.secrets {
		for start, end := range secret.matches(s) {
			hidden = hide(hidden, len(s), start, end)
		}
	}
	if hidden == nil {
		return nil
	}
	for _, word := range r.protected {
		for start := 0; ; start += len(word) {
			skip := strings.Index(s[start:], word)
			if skip < 0 {
				break
			}
			start += skip
			clear(hidden[start : start+len(word)])
		}
	}
	return hidden
}

func hide(hidden []bool, size, start, end int) []bool {
	if hidden == nil {
		hidden = make([]bool, size)
	}
	for i := start; i < end; i++ {
		hidden[i] = true
	}
	return hidden
}

// JSON redacts the string values of valid JSON, or of JSON lines. All else, keys included, stays
// byte for byte, so the result is valid whatever the secrets are.
func (r *Redactor) JSON(valid []byte) []byte {
	out := make([]byte, 0, len(valid))
	for {
		start := bytes.IndexByte(valid, '"')
		if start < 0 {
			return append(out, valid...)
		}
		end := start + 1
		for ; end < len(valid) && valid[end] != '"'; end++ {
			if valid[end] == '\\' {
				end++
			}
		}
		end = min(end+1, len(valid))
		literal := valid[start:end]
		if isKey := bytes.HasPrefix(bytes.TrimLeft(valid[end:], " \t\r\n"), []byte(":")); !isKey {
			literal = r.jsonString(literal)
		}
		out = append(append(out, valid[:start]...), literal...)
		valid = valid[end:]
	}
}

func (r *Redactor) jsonString(literal []byte) []byte {
	var text string
	if err := json.Unmarshal(literal, &text); err != nil {
		return []byte(r.String(string(literal)))
	}
	redacted := r.String(text)
	if redacted == text {
		return literal
	}
	line, _ := JSONLine(redacted) // a string always encodes
	return bytes.TrimSpace(line)
}
