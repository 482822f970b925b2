package command_test

import (
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func TestAPasswordInTheWrongArgumentIsNotQuotedBack(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	for _, address := range []string{"postgres://u:hunter2@db/shop", "postgres://db/shop?password=hunter2", "host=db password=hunter2"} {
		for _, words := range []string{"status", "retry", "ids", "plan --flow", "plan --leave-behind", "validate", "status --format json"} {
			if _, output := f.try(t.Context(), append(strings.Fields(words), address)...); strings.Contains(output, "hunter2") {
				t.Errorf("%s %s:\n%s", words, address, output)
			}
		}
	}
}

func TestAKeyStaysTextInTheLogAndInJSON(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"text", "json"} {
		f := newFakeAPI(t, 0)
		f.rows = []string{`{"id":"a\u001b[2J\u009b2J"}`}
		digest := f.preview()
		f.hook = func(call string) error {
			if call == "Send" && f.calls[call] == 1 {
				return registry.ErrNotSent
			}
			return nil
		}
		output := f.want(0, "trying again: sending a", "run", "--id", "once", "--approve", digest, "--format", format)
		output += f.want(0, `\u009b2J`, "sends", "once")
		if strings.ContainsAny(output, "\x1b\u009b") {
			t.Errorf("the %s output would clear a terminal: %q", format, output)
		}
	}
}
