package e2e

import (
	"regexp"
	"strings"
	"testing"
)

// A recipe's blocks are its inputs, its flows, and then its results. The line before a block of
// documents or of results names the collection or table.
func TestShapeCookbook(t *testing.T) {
	t.Parallel()
	block := regexp.MustCompile("(?s)([^\n]*)\n\n```(\\w+)\n(.*?)\n```")
	name := regexp.MustCompile("`([\\w.]+)`:$")
	recipes := strings.Split(shapeFile(t, "docs/cookbook.md"), "\n## ")[1:]
	if len(recipes) < 12 {
		t.Fatalf("the page has %d recipes", len(recipes))
	}
	for _, recipe := range recipes {
		title, _, _ := strings.Cut(recipe, "\n")
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			f, ran, checked := newShapeFixture(t, ""), false, false
			for _, match := range block.FindAllStringSubmatch(recipe, -1) {
				language, body, entity := match[2], match[3], ""
				if named := name.FindStringSubmatch(match[1]); named != nil {
					entity = named[1]
				}
				switch {
				case language == "sql":
					f.db.Exec(body)
				case language == "yaml" && strings.Contains(recipe, "```console"):
					f.flows(body)
				case language == "yaml":
					result := f.flows(body).Run("run")
					if ran = f.Report(result.RunID()).Verified; !ran {
						t.Fatalf("not verified: %v", result)
					}
				case language == "console": // a command, and some of the lines that it prints
					command, shown, _ := strings.Cut(body, "\n")
					checked = true
					wantWords(t, f.Run(strings.Fields(command)[2:]...).WantExit(0).Stdout, strings.Split(shown, "\n")...)
				case !ran:
					f.shop.Insert(entity, strings.Split(body, "\n")...)
				case language == "json":
					checked = true
					shapeWant(t, entity, f.documents(entity), uxCompactJSON(body))
				default:
					checked = true
					columns := f.db.Text("SELECT string_agg(attname, '|' ORDER BY attnum) FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0", entity)
					shapeWant(t, entity, columns+"\n"+f.db.Text("TABLE "+entity+" ORDER BY 1, 2"), regexp.MustCompile(` *\| *`).ReplaceAllString(body, "|"))
				}
			}
			if !checked {
				t.Error("the recipe shows no result")
			}
		})
	}
}
