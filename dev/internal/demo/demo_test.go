package demo

import (
	"testing"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

func TestDemoPrintsWhatItsReadmeShows(t *testing.T) {
	root, err := workspace.Root()
	if err == nil {
		err = Check(t.Context(), root, testkit.Ferry(t))
	}
	if err != nil {
		t.Fatal(err)
	}
}
