package tool

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
)

// BuildFerry builds the stock binary into the checkout's bin directory and returns its path. Go
// leaves a binary that is up to date alone, so only the first of several callers pays for linking.
func BuildFerry(ctx context.Context, root string) (string, error) {
	binary := filepath.Join(root, "bin", Executable("ferry", runtime.GOOS))
	if err := os.MkdirAll(filepath.Dir(binary), 0o755); err != nil {
		return "", err
	}
	// Two builds at once could each replace the file while the other's caller runs it.
	lock, err := Lock(ctx, binary+".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	return binary, Shell{Dir: root}.Run(ctx, "go", "build", "-o", binary, "./cli/ferry")
}

var runLine = regexp.MustCompile(`(?m)^run (\S+)\n`)

// RunID returns the id in ferry's line `run <run-id>`, or nothing if the output has no such line.
func RunID(output string) string {
	if match := runLine.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return ""
}

// Executable returns the name of a program's file on an operating system.
func Executable(name, goos string) string {
	if goos == "windows" {
		return name + ".exe"
	}
	return name
}
