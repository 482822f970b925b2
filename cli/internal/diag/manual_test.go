package diag_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table in docs/diagnostics.md")

// The table of codes is made from the comments on their constants.
func TestTheManualListsEveryCode(t *testing.T) {
	const manual, heading = "../../../docs/diagnostics.md", "| Code | Meaning |\n|---|---|\n"
	files, err := filepath.Glob("codes_*.go")
	if err != nil {
		t.Fatal(err)
	}
	var rows []string
	names := map[string]string{}
	for _, path := range files {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			constant, ok := node.(*ast.ValueSpec)
			if !ok {
				continue
			}
			name := constant.Names[0].Name
			code, _ := strconv.Unquote(constant.Values[0].(*ast.BasicLit).Value)
			if names[code] != "" {
				t.Errorf("%s and %s are both %s", names[code], name, code)
			}
			names[code] = name
			comment := strings.Join(strings.Fields(constant.Doc.Text()), " ")
			meaning := regexp.MustCompile(`^`+name+` (is|means that) `).ReplaceAllString(comment, "")
			if meaning == comment {
				t.Errorf("the comment on %s should go on with `is` or `means that`", name)
				continue
			}
			rows = append(rows, fmt.Sprintf("| %s | %s%s |\n", code, strings.ToUpper(meaning[:1]), strings.ReplaceAll(meaning[1:], "|", `\|`)))
		}
	}
	slices.Sort(rows)

	page, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	prose, table, _ := strings.Cut(string(page), heading)
	if want := strings.Join(rows, ""); *update {
		if err := os.WriteFile(manual, []byte(prose+heading+want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if table != want {
		t.Error("docs/diagnostics.md is stale: run `go test ./cli/internal/diag -update`")
	}
}
