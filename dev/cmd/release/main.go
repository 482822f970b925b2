// Release commits and tags a version of every released module, in dependency order. It pushes nothing.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/release"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

func main() {
	tool.Main(func(ctx context.Context, root string) error {
		if len(os.Args) != 2 {
			return errors.New("give the version, as in `make release VERSION=v0.2.0`")
		}
		tags, err := release.Release(ctx, root, os.Args[1])
		if err == nil {
			fmt.Printf("Tagged %d modules. To publish them:\n\n  git push --atomic origin HEAD %s\n", len(tags), strings.Join(tags, " "))
		}
		return err
	})
}
