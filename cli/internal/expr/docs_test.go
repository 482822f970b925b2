package expr_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// outcome returns the first row's result, or else `error: ` and the diagnostic with its help.
func outcome(t *testing.T, r *records, text string) string {
	t.Helper()
	program, problems := r.compile(text)
	if problems != nil {
		return "error: " + problems[0].Message + "; " + problems[0].Help
	}
	return evaluate(t, program, r.input())[0]
}

// matches takes any error that contains what a wanted error says.
func matches(got, want string) bool {
	return got == want || failed(got) && failed(want) && strings.Contains(got, strings.TrimPrefix(want, "error: "))
}

func TestExamplesInTheReference(t *testing.T) {
	page, err := os.ReadFile("../../../docs/expressions.md")
	if err != nil {
		t.Fatal(err)
	}
	r, examples := &records{}, 0
	field := regexp.MustCompile(`^(\S+) +(\S+) +(.*)`)
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\\s+(.*?)```").FindAllStringSubmatch(string(page), -1) {
		for line := range strings.Lines(block[2]) {
			if line = strings.TrimSpace(line); block[1] == "text" {
				m := field.FindStringSubmatch(line)
				r.add(t, m[1], m[2], m[3])
				continue
			}
			text, want, _ := strings.Cut(line, " -- ")
			if got := outcome(t, r, text); !matches(got, want) {
				t.Errorf("%s\n  gives %s", line, got)
			}
			examples++
		}
	}
	if examples < 50 {
		t.Errorf("found only %d examples", examples)
	}
}
