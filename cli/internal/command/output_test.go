package command_test

import (
	"strings"
	"testing"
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
