package release

import (
	"context"
	"os"
	"path/filepath"
	"regexp"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

var heavyModule = regexp.MustCompile(`\S*(go\.mongodb\.org|go\.temporal\.io|ferry/connector-mongo|ferry/cli/temporal)\S*`)

// SlimExcess builds the slim example of the checkout that a shell is in. It returns each MongoDB or
// Temporal module in its go.mod, its go.sum or its binary.
func SlimExcess(ctx context.Context, checkout tool.Shell, binary string) ([]string, error) {
	shell := checkout.In(filepath.Join(checkout.Dir, "examples", "slim-ferry"))
	if err := shell.Run(ctx, "go", "build", "-ldflags=-s -w", "-o", binary, "."); err != nil {
		return nil, err
	}
	linked, err := shell.Output(ctx, "go", "version", "-m", binary)
	if err != nil {
		return nil, err
	}
	places := map[string]string{"the binary": linked}
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(shell.Dir, name))
		if err != nil {
			return nil, err
		}
		places[name] = string(text)
	}
	var found []string
	for place, text := range places {
		for _, module := range heavyModule.FindAllString(text, -1) {
			found = append(found, place+" has "+module)
		}
	}
	return found, nil
}
