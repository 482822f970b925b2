package diag_test

import (
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func redactorOf(secrets ...string) *diag.Redactor {
	r := &diag.Redactor{}
	r.Add(secrets...)
	return r
}

func encodingsOf(secret string) []string {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	asJSON, _ := json.Marshal(secret)
	quotedTwice, _ := json.Marshal(inner(strconv.Quote(secret)))
	return []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret), url.UserPassword("", secret).String()[1:],
		regexp.MustCompile("%..").ReplaceAllStringFunc(url.QueryEscape(secret), strings.ToLower), url.QueryEscape(url.QueryEscape(secret)),
		inner(string(asJSON)), inner(strconv.Quote(secret)), inner(strconv.QuoteToASCII(secret)), inner(string(quotedTwice)),
		strings.ReplaceAll(secret, "'", "''"), html.EscapeString(secret),
	}
}

func FuzzRedact(f *testing.F) {
	for _, secret := range []string{"$zq@9/x%y", `a\"b' c+d`, "<é😀&>\x1b\n.", "%25%", `\\\\`, "\xff\xfe", "1", `"`} {
		f.Add(secret, `other "text"`)
	}
	f.Fuzz(func(t *testing.T, secret, other string) {
		r := redactorOf(secret)
		if secret != "" {
			for _, form := range encodingsOf(secret) {
				if got := r.String(form); got != "***" {
					t.Errorf("%q as %q became %q", secret, form, got)
				}
			}
		}
		document, _ := json.Marshal(map[string]any{secret: []any{other + secret, 1, true, nil}})
		var before, after map[string][]any
		if json.Unmarshal(document, &before) != nil || json.Unmarshal(r.JSON(document), &after) != nil {
			t.Fatalf("%s became %s", document, r.JSON(document))
		}
		for key, values := range before {
			if len(after[key]) != 4 || after[key][0] != r.String(values[0].(string)) {
				t.Errorf("%s became %s", document, r.JSON(document))
			}
		}
	})
}

func TestString(t *testing.T) {
	r := redactorOf("abcd", "cdef", "", "token\n", "12", "é😀/")
	r.Protect("run-0123")
	for text, want := range map[string]string{
		"x abcdef y":                  "x *** y",
		"ABCD abc":                    "ABCD abc",
		"Bearer token.":               "Bearer ***.",
		"run-0123 failed on 12":       "run-0123 failed on ***",
		`\u00E9\ud83d\ude00\/ %61bcd`: "*** ***",
		`\xe9\U0001F600%2f`:           "***",
	} {
		if got := r.String(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	var none *diag.Redactor
	if none.Add("a"); none.String("a") != "a" {
		t.Error("a nil redactor changed text")
	}
}

func TestJSONKeepsAllButStringValues(t *testing.T) {
	got := redactorOf("1", "true", "id").JSON([]byte(`{"id" : 1, "a\"":[true,"id <1>","\u00e9\\"]}` + "\n\"true\"\n"))
	if want := `{"id" : 1, "a\"":[true,"*** <***>","\u00e9\\"]}` + "\n\"***\"\n"; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestConcurrentUse(t *testing.T) {
	var r diag.Redactor
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			secret := "secret" + strconv.Itoa(i)
			r.Add(secret)
			r.Protect("run")
			if got := r.String("run " + secret); got != "run ***" {
				t.Errorf("got %q", got)
			}
		})
	}
	group.Wait()
}
