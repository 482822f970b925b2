package e2e

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// uxPages lists the files that match the globs, by their paths in the repository.
func uxPages(t *testing.T, globs ...string) (names []string) {
	for _, glob := range globs {
		files, err := filepath.Glob("../../" + glob)
		dbMust(t, err)
		for _, file := range files {
			names = append(names, strings.TrimPrefix(filepath.ToSlash(file), "../../"))
		}
	}
	return names
}

// uxCompactJSON takes out the spaces that the manual puts into documents.
func uxCompactJSON(lines string) string {
	return strings.NewReplacer(`": `, `":`, `, "`, `,"`, ", {", ",{").Replace(lines)
}

func TestTheManualStaysShort(t *testing.T) {
	t.Parallel()
	const limit = 28_000
	words := 0
	for _, name := range uxPages(t, "README.md", "docs/*.md") {
		words += len(strings.Fields(uxDoc(t, name)))
	}
	if words > limit {
		t.Errorf("`wc -w README.md docs/*.md` gives %d words, and the limit is %d", words, limit)
	}
}

// uxAnchors gives the anchors that GitHub makes of a page's headings.
func uxAnchors(page string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(uxFence.ReplaceAllString(page, ""), -1) {
		plain := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(plain, " ", "-"))
	}
	return anchors
}

func TestEveryLinkInTheManualLands(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, name := range uxPages(t, "*.md", "docs/*.md", "examples/*/README.md") {
		for _, match := range link.FindAllStringSubmatch(uxFence.ReplaceAllString(uxDoc(t, name), ""), -1) {
			file, anchor := name, match[2]
			if match[1] != "" {
				file = path.Join(path.Dir(name), match[1])
			}
			if _, err := os.Stat(filepath.Join("..", "..", file)); err != nil {
				t.Errorf("%s links to %s, which is not there", name, file)
			} else if anchor != "" && !slices.Contains(uxAnchors(uxDoc(t, file)), anchor) {
				t.Errorf("%s links to %s#%s, which is no heading", name, file, anchor)
			}
		}
	}
}

func TestTheArchitecturePageFollowsTheCode(t *testing.T) {
	t.Parallel()
	page := uxDoc(t, "docs/architecture.md")
	for _, folder := range uxPages(t, "cli/internal/*") {
		if !strings.Contains(page, "`"+path.Base(folder)+"`") {
			t.Errorf("docs/architecture.md lacks the package %s", folder)
		}
	}
	for _, file := range regexp.MustCompile("`([\\w/-]+\\.go)`").FindAllStringSubmatch(page, -1) {
		if uxPages(t, file[1], "cli/internal/"+file[1]) == nil {
			t.Errorf("docs/architecture.md names %s, which is not there", file[1])
		}
	}
}
