package shape_test

import (
	"os"
	"regexp"
	"testing"
)

func TestTheManualsExamples(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/flows.md")
	must(t, err)
	all := append(cinema(), collection("users", `
		{"_id":"u1","email":"A@X","password":"p","invited_by":"u2"}
		{"_id":"u2","email":"B@X"}`), collection("orders", `
		{"_id":1,"status":"PAID","total":19.99,"customer":{"email":"a@x"},"items":[{"sku":"p","qty":0},{"sku":"q","qty":2}]}
		{"_id":2,"status":"draft"}
		{"_id":3,"status":"new"}`))
	want := []string{`
		orders: 1 "paid" 1999 "a@x"
		items: 1 1 "q" 2
		filtered 2
		rejected 3 at orders.email: …`, `
		users: "u1" "a@x" "u2"
		users: "u2" "b@x" null`, `
		films: 1 "English" [{"name": "Ada", "pay": 10.5}, {"name": "Cy", "pay": 5}, {"name": null, "pay": 5.0}]
		films: 2 null []
		films: 3 null []
		films: 4 "English" []`, `
		users: 101 102
		users: 102 null`,
	}
	examples := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllSubmatch(manual, -1)
	if len(examples) != len(want) {
		t.Fatalf("the manual has %d examples", len(examples))
	}
	for i, example := range examples {
		j := loadJob(t, string(example[1]), all...)
		if j.check(want[i]); i == 0 {
			sameLines(t, j.outcomes("", false), "money_adds_up true: …\nhas_items true: …")
		}
	}
}
