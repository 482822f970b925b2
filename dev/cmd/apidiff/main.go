// Apidiff holds the public API to a baseline, dev/api.txt, which has a line for each thing that
// other people's code can rely on. A line that is gone is a breaking change.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

func main() {
	write := flag.Bool("write", false, "rewrite the baseline from the code")
	exact := flag.Bool("exact", false, "also fail if the baseline lacks something")
	flag.Parse()
	tool.Main(func(ctx context.Context, root string) error {
		packages, err := load(ctx, root, "registry", "registry/connectortest", "state", "state/pgstate", "state/sqlitestate", "cli")
		if err != nil {
			return err
		}
		current, path := features(packages), filepath.Join(root, "dev", "api.txt")
		if *write {
			return os.WriteFile(path, []byte(strings.Join(current, "\n")+"\n"), 0o644)
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return compare(strings.Split(strings.TrimSpace(string(text)), "\n"), current, *exact)
	})
}

func compare(baseline, current []string, exact bool) error {
	removed, added := without(baseline, current), without(current, baseline)
	for _, line := range removed {
		fmt.Println("-", line)
	}
	for _, line := range added {
		fmt.Println("+", line)
	}
	switch {
	case len(removed) > 0:
		return errors.New("the lines marked `-` are gone from the public API, which breaks code that uses it; see RELEASING.md")
	case len(added) > 0 && exact:
		return errors.New("the baseline lacks the lines marked `+`; run `make api-baseline` and commit it")
	case len(added) > 0:
		fmt.Println("The public API has only grown. `make api-baseline` records the additions.")
	}
	return nil
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// load reads the packages in some folders from the compiler's export data.
func load(ctx context.Context, root string, folders ...string) ([]*types.Package, error) {
	loader := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := tool.Shell{Dir: root}.Output(ctx, "go", "list", "-export", "-f", "{{.Export}}", path)
		if err != nil {
			return nil, err
		}
		return os.Open(file)
	})
	packages := make([]*types.Package, len(folders))
	for i, folder := range folders {
		var err error
		if packages[i], err = loader.Import(workspace.Path + "/" + folder); err != nil {
			return nil, err
		}
	}
	return packages, nil
}
