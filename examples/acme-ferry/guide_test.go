package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestABackendForAnotherPoolDoesNotCompile(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "build", "./testdata/mismatch").CombinedOutput()
	if err == nil || !regexp.MustCompile(`mismatch\.go:10:.*pgstate\.Backend.*registry\.StateBackend`).Match(output) {
		t.Errorf("want a type error about the backend, got %v:\n%s", err, output)
	}
}

// The guide's examples are copies of code that this module compiles and runs.
func TestTheGuideShowsThisCode(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		check(t, err)
		return string(text)
	}
	code := read("main.go")
	examples := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read("../../docs/connectors.md"), -1)
	if len(examples) == 0 {
		t.Fatal("the guide has no examples")
	}
	for _, example := range examples {
		if !strings.Contains(code, example[1]) {
			t.Errorf("the guide's example differs from the code:\n%s", example[1])
		}
	}
}
