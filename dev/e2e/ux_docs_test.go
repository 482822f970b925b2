package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

var (
	uxFence       = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	uxCommandLine = regexp.MustCompile(`(?m)^ *(?:\$ )?(?:\w+=\S+ )*(ferry .*)$`)
	uxInline      = regexp.MustCompile("`(ferry [a-z-][^`\n]*)`")
)

func uxDoc(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("..", "..", name))
	dbMust(t, err)
	return string(content)
}

func uxCommandLines(script string) (lines []string) {
	for _, match := range uxCommandLine.FindAllStringSubmatch(strings.ReplaceAll(script, "\\\n", " "), -1) {
		lines = append(lines, match[1])
	}
	return lines
}

func TestTheConfigReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	testkit.NewProject(t, nil).Run("schema", "--reference", "--out", "schemas").WantExit(2).WantOutput("can't be used together")
	if testkit.NewProject(t, nil).Run("schema", "--reference").WantExit(0).Stdout != uxDoc(t, "docs/config-reference.md") {
		t.Error("run: go run ./cli/ferry schema --reference > docs/config-reference.md")
	}
}

// uxParses has a command line stop at the missing config, or at its help if it needs no config or is only a part of one.
func uxParses(t *testing.T, p *testkit.Project, line string, whole bool) {
	t.Helper()
	args := uxArguments(line)
	if !whole || slices.Contains(args, "copy") || slices.Contains(args, "init") || slices.Contains(args, "--from") {
		args = slices.Insert(args, 1, "--help")
	}
	if result := p.Run(args...); result.Exit != 0 && result.Exit != 3 && (whole || !strings.Contains(result.Stderr, "value but got")) {
		t.Errorf("`%s` does not parse: %v", line, result)
	}
}

func TestEveryCommandLineInTheDocsParses(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../../docs/*.md")
	dbMust(t, err)
	readme, whole := uxDoc(t, "README.md"), map[string]bool{}
	texts := []string{readme}
	for _, page := range pages {
		name := "docs/" + filepath.Base(page)
		if texts = append(texts, uxDoc(t, name)); !strings.Contains(readme, "("+name+")") {
			t.Errorf("the README does not link %s", name)
		}
	}
	for _, text := range texts {
		for _, fence := range uxFence.FindAllStringSubmatch(text, -1) {
			for _, line := range uxCommandLines(fence[2]) {
				whole[line] = true
			}
		}
		for _, span := range uxInline.FindAllStringSubmatch(text, -1) {
			if _, known := whole[span[1]]; !known {
				whole[span[1]] = false
			}
		}
	}
	if len(whole) < 30 {
		t.Fatalf("found only %v", whole)
	}
	p := testkit.NewProject(t, nil)
	for line, isWhole := range whole {
		uxParses(t, p, line, isWhole)
	}
}

func TestEveryCommandHasAnExampleAndIsInTheManual(t *testing.T) {
	t.Parallel()
	p, manual := testkit.NewProject(t, nil), uxDoc(t, "docs/commands.md")+uxDoc(t, "docs/fleets.md")+uxDoc(t, "docs/apis.md")
	_, listing, _ := strings.Cut(p.Run().WantExit(0).WantOutput("Examples:").Stdout, "Commands:")
	listing, _, _ = strings.Cut(listing, "\n\n")
	for _, command := range regexp.MustCompile(`(?m)^  ([a-z-]+) `).FindAllStringSubmatch(listing, -1) {
		help, examples, _ := strings.Cut(p.Run(command[1], "--help").WantExit(0).WantOutput("Examples:\n  ferry "+command[1]).Stdout, "Examples:")
		for _, line := range uxCommandLines(examples) {
			uxParses(t, p, line, true)
		}
		for _, word := range append(regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1), "`"+command[1]) {
			if !strings.Contains(manual, word) {
				t.Errorf("the manual lacks %s", word)
			}
		}
	}
}

func TestBashCompletion(t *testing.T) {
	t.Parallel()
	script := testkit.NewProject(t, nil).Run("completion", "bash").WantExit(0).Stdout
	for typed, want := range map[string]string{
		"un": "undo", "-v copy --nor": "--normalize", "copy --mode re": "replace", "run --format = j": "json", "completion ''": "bash zsh fish", "resume ''": "",
	} {
		out, err := exec.Command("bash", "-c", script+"COMP_WORDS=(ferry "+typed+"); COMP_CWORD=$((${#COMP_WORDS[@]}-1)); _ferry; echo ${COMPREPLY[*]}").CombinedOutput()
		if got := strings.TrimSpace(string(out)); err != nil || got != want {
			t.Errorf("%s: got %q, want %q: %v", typed, got, want, err)
		}
	}
}
