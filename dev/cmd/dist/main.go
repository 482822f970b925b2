// Dist builds static binaries of ferry for Linux, macOS and Windows into dist/, with their checksums.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferry-migrate/ferry/dev/internal/tool"
	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

func main() { tool.Main(run) }

func run(ctx context.Context, root string) error {
	version, err := version(ctx, root)
	if err != nil {
		return err
	}
	dist := filepath.Join(root, "dist")
	if err := os.RemoveAll(dist); err != nil {
		return err
	}
	var checksums []byte
	for _, goos := range []string{"linux", "darwin", "windows"} {
		for _, goarch := range []string{"amd64", "arm64"} {
			name := tool.Executable(fmt.Sprintf("ferry_%s_%s_%s", version, goos, goarch), goos)
			fmt.Println("dist/" + name)
			shell := tool.Shell{Dir: root, Env: []string{"CGO_ENABLED=0", "GOOS=" + goos, "GOARCH=" + goarch}}
			flags := "-ldflags=-s -w -X " + workspace.Path + "/cli.version=" + version
			if err := shell.Run(ctx, "go", "build", "-trimpath", flags, "-o", filepath.Join(dist, name), "./cli/ferry"); err != nil {
				return err
			}
			binary, err := os.ReadFile(filepath.Join(dist, name))
			if err != nil {
				return err
			}
			checksums = fmt.Appendf(checksums, "%x  %s\n", sha256.Sum256(binary), name)
		}
	}
	fmt.Println("dist/SHA256SUMS")
	return os.WriteFile(filepath.Join(dist, "SHA256SUMS"), checksums, 0o644)
}

// version is the release's at its tag. Elsewhere it names the commit, so as not to pass for a release.
func version(ctx context.Context, root string) (string, error) {
	const prefix = "cli/ferry/"
	described, err := tool.Shell{Dir: root}.Output(ctx, "git", "describe", "--tags", "--always", "--dirty", "--match", prefix+"v*")
	if version, tagged := strings.CutPrefix(described, prefix); tagged {
		return version, err
	}
	return "devel-" + described, err
}
