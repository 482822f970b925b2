package rest_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// The host masks a whole token in any spelling, so an answer must be quoted with all of it or none.
func TestAnAnswerIsNeverCutInsideAToken(t *testing.T) {
	api := connect(t, "http://127.0.0.1", `"success": {"without": "error"},`, "")
	for _, token := range []string{"s3cret-0123456789", `s3cret\/0123456789`} {
		for padding := 150; padding < 200; padding++ {
			body := `{"error": "` + strings.Repeat("x", padding) + " " + token + `"}`
			result, err := api.Sender.Project(registry.Send{Target: "r"}, registry.Response{Status: 200, Body: []byte(body)})
			if err != nil || !strings.Contains(result.Detail, "error") || strings.Contains(result.Detail, "s3") && !strings.Contains(result.Detail, token) {
				t.Fatalf("the detail is %q, with %v", result.Detail, err)
			}
		}
	}
}
