package profile

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

func TestTypesRangesAndLengths(t *testing.T) {
	e := takeOf(t, map[string][]string{"c": {
		`{"_id":1,"v":9007199254740993,"a":[1,null,[]]}`, `{"_id":2,"v":9007199254740992}`, `{"_id":3,"v":"né\n"}`, `{"_id":4,"v":""}`, `{"_id":5,"v":null}`, `{"_id":6}`,
		`{"_id":7,"v":{"$date":"2020-01-01T00:00:00.5Z"}}`, `{"_id":8,"v":{"$date":{"$numberLong":"-1000"}}}`, `{"_id":9,"v":{"$date":"2020-01-01T00:00:00Z"}}`,
		`{"_id":10,"v":{"$numberDouble":"NaN"}}`, `{"_id":11,"v":-2.0}`, `{"_id":12,"v":{"$binary":{"base64":"AAEC","subType":"00"}}}`,
		`{"_id":13,"v":{"$$oid":"x"}}`, `{"_id":14,"v":{"$code":"f","$scope":{"x":1}},"a":[]}`,
	}}).Entities[0]
	v := fieldAt(t, e, "v")
	want(t, "present and absent", fmt.Sprint(v.Present, v.Absent), "13 1")
	want(t, "types", asJSON(v.Types), `[{"type":"timestamp","count":3,"min":"1969-12-31T23:59:59Z","max":"2020-01-01T00:00:00.5Z"},`+
		`{"type":"double","count":2,"min":"-2","max":"-2"},{"type":"int","count":2,"min":"9007199254740992","max":"9007199254740993"},`+
		`{"type":"string","count":2,"lengths":{"min":0,"max":3,"mean":1.5}},{"type":"binary","count":1,"lengths":{"min":3,"max":3,"mean":3}},`+
		`{"type":"null","count":1},{"type":"object","count":1},{"type":"other","count":1}]`)
	want(t, "paths", paths(e), "_id v v.$oid a a[]")
	want(t, "an array's lengths", *fieldAt(t, e, "a").Types[0].Lengths, Lengths{0, 3, 1.5})
}

func TestShapes(t *testing.T) {
	var w walker
	for text, wanted := range map[string]string{
		"": "empty", "5d2a8ea29f3ac40300000006": "objectId", "123456789012345678901234": "objectId", "123e4567-e89b-12d3-a456-426614174000": "uuid",
		"-12": "integer", "0": "integer", "007": "", "1.50": "number", "1.": "", "TRUE": "bool", "a@b.example": "email", "@a.b": "", "https://x.example": "url",
		"2024-02-29": "YYYY-MM-DD", "2023-02-29": "", "2024-02": "YYYY-MM", "1.2.2010": "DD.MM.YYYY", "1.2.10": "", "555-12-1234": "", "May the fourth": "",
		"2024-02-29T10:00:00.123Z":  `YYYY-MM-DD"T"HH24:MI:SS.MS"Z"`,
		"2024-02-29T10:00:00-05:30": `YYYY-MM-DD"T"HH24:MI:SSTZH:TZM`, "2024-02-29 10:00:00.123456+01": "YYYY-MM-DD HH24:MI:SS.USTZH",
		"31/12/2024": "DD/MM/YYYY", "12/31/24": "MM/DD/YY", "1/2/2024": "DD/MM/YYYY or MM/DD/YYYY", "12/31/2024, 1:05 PM": "MM/DD/YYYY, HH12:MI AM",
		"March 5, 2024": "Month DD, YYYY", "05-Mar-2024": "DD-Mon-YYYY", "Tue, 05 Mar 2024 10:00:00 GMT": `Dy, DD Mon YYYY HH24:MI:SS "GMT"`,
		"Tue Mar 05 2024 10:00:00 GMT-0400 (EDT)": `Dy Mon DD YYYY HH24:MI:SS "GMT"TZHTZM`,
	} {
		l := w.shapeOf([]byte(text))
		want(t, text, ShapeCount{Shape: l.shape, Format: l.format, Or: l.or}.label(), wanted)
	}
}

func TestOtherDatesSettleAnAmbiguousOne(t *testing.T) {
	e := takeOf(t, map[string][]string{"c": {
		`{"us":"01/02/2024","either":"01/02/2024","may":"May 1, 2024"}`, `{"us":"12/31/2024","either":"03/04/2024","may":"June 1, 2024"}`,
	}}).Entities[0]
	want(t, "us", asJSON(fieldAt(t, e, "us").Shapes), `[{"shape":"date","format":"MM/DD/YYYY","count":2}]`)
	want(t, "either", asJSON(fieldAt(t, e, "either").Shapes), `[{"shape":"date","format":"DD/MM/YYYY","or":"MM/DD/YYYY","count":2}]`)
	want(t, "may", asJSON(fieldAt(t, e, "may").Shapes), `[{"shape":"date","format":"Month DD, YYYY","count":2}]`)
}

func TestOneClashAmongManyIsFound(t *testing.T) {
	users := repeat(30_000, func(i int) string { return fmt.Sprintf(`{"_id":%d,"email":"é%d@x.example","login":"u%d"}`, i, i, i) })
	users = append(users, `{"_id":-1,"email":"É7@x.example","login":"u7"}`, `{"_id":-2,"email":null}`)
	e := (&documents{collections: map[string][]string{"users": users}, partitions: 3}).take(t, Request{Memory: 64 << 10}).Entities[0]
	for path, wanted := range map[string]string{"_id": "unique 30002 0", "email": "unique_but_for_case 30001 1", "login": " 30000 0"} {
		f := fieldAt(t, e, path)
		want(t, path, fmt.Sprintf("%s %d %d", f.Uniqueness, f.Distinct.Count, f.CaseClashes), wanted)
	}
}

func TestMapsAndTrees(t *testing.T) {
	e := takeOf(t, map[string][]string{"c": repeat(100, func(i int) string {
		return fmt.Sprintf(`{"title":{"en":"a","pt-BR":"b"},"link":{"id":1,"to":2},"votes":{%s:{"up":true}},"sparse":{"n%d":1},`+
			`"comments":[{"by":"a","replies":[{"by":"b","late":1,"replies":[{"by":"c"}]}]}],"orders":[{"no":1,"items":[{"no":1,"sku":"x"}]}]}`, hex(1, i%3), i)
	})}).Entities[0]
	want(t, "paths", paths(e), "title title.<name> title.* link link.id link.to votes votes.<name> votes.* votes.*.up sparse sparse.<name> sparse.* "+
		"comments comments[] comments[].by comments[].late comments[].replies orders orders[] orders[].no orders[].items orders[].items[] orders[].items[].no orders[].items[].sku")
	want(t, "the tree", *fieldAt(t, e, "comments").Tree, Tree{"replies", 3})
	want(t, "comments without the late field", fieldAt(t, e, "comments[].late").Absent, 200)
	want(t, "authors at all levels", fieldAt(t, e, "comments[].by").Distinct.Count, 3)
	want(t, "names", asJSON(fieldAt(t, e, "title.<name>").Commonest), `[{"type":"string","value":"en","count":100},{"type":"string","value":"pt-BR","count":100}]`)
}

func blog() map[string][]string {
	return map[string][]string{
		"users":      repeat(100, func(i int) string { return `{"_id":` + oid(1, i) + `}` }),
		"admins":     repeat(10, func(i int) string { return `{"_id":` + oid(2, i) + `}` }),
		"categories": repeat(10, func(i int) string { return fmt.Sprintf(`{"_id":%d}`, i) }),
		"countries":  repeat(10, func(i int) string { return fmt.Sprintf(`{"_id":"c%d"}`, i) }),
		"posts": repeat(200, func(i int) string {
			return fmt.Sprintf(`{"_id":%s,"author":%s,"editor":%s,"likes":[%s,%s,null],"by":{"$ref":"%s","$id":%s},"owner":%s,"stray":%s,"categoryId":%d,"rank":%d,"home":"c%d","seen":{%s:1}}`,
				oid(3, i), oid(1, i%110), hex(1, i%100), oid(1, i), hex(1, 5), []string{"users", "admins"}[i%2], oid(1, i%4), oid(1+i%2, i%10), oid(9, i), i%11, i%10, i%10, hex(1, i%50))
		}),
	}
}

func referencesOf(p *Profile) string {
	var lines []string
	for _, r := range p.References {
		lines = append(lines, fmt.Sprintf("%s %s %v %v/%d", r.Path, r.To, r.Forms, r.Dangling, r.Values))
	}
	return strings.Join(lines, "\n")
}

func TestReferences(t *testing.T) {
	want(t, "references", referencesOf(takeOf(t, blog())), `author users [key] 10/200
editor users [string] 0/200
likes[] users [string key] 100/400
by admins [dbref] 100/100
by users [dbref] 0/100
owner admins [key] 0/100
owner users [key] 0/100
categoryId categories [key] 18/200
home countries [key] 0/200
seen.<name> users [string] 0/200`)
}

func TestASampleIsHeldAgainstAllKeys(t *testing.T) {
	source := &documents{collections: map[string][]string{
		"users":  repeat(1000, func(i int) string { return `{"_id":` + oid(1, i) + `}` }),
		"posts":  repeat(1000, func(i int) string { return fmt.Sprintf(`{"_id":%s,"author":%s}`, oid(2, i), oid(1, 60*i)) }),
		"twenty": repeat(20, func(i int) string { return `{"_id":` + oid(3, i) + `}` }),
	}}
	p := source.take(t, Request{Sample: 20})
	want(t, "references", referencesOf(p), "author users [key] ~3/20")
	want(t, "posts", p.Entity("posts").summary(), "the first 20 records")
	want(t, "a collection of just that size", p.Entity("twenty").summary(), "20 records")
	want(t, "records read", source.read.Load(), 21+21+20+1000)
}

func TestManyNamesAndDeepNesting(t *testing.T) {
	p := (&documents{partitions: 2, collections: map[string][]string{
		"names": repeat(20_000, func(i int) string { return fmt.Sprintf(`{"_id":%d,"k%d":1,"m":{"u%d":{"v%d":true}}}`, i, i, i, i) }),
		"deep":  {`{"a":` + strings.Repeat(`{"a":[`, 50_000) + strings.Repeat(`]}`, 50_000) + `,"z":1}`},
	}}).take(t, Request{})
	e := p.Entity("names")
	want(t, "fields", paths(e), "_id <name> * *.<name> *.* *.*.<name> *.*.*")
	want(t, "names", e.Others.Names.Distinct.Count, 20_001)
	cut := 0
	for f := range p.Entity("deep").All() {
		if f.Cut {
			cut++
		}
	}
	want(t, "fields that are cut", cut, 1)
	want(t, "the field after the deep one", fieldAt(t, p.Entity("deep"), "z").Present, 1)
}

func TestAFullTreeIsCutTheSameEachTime(t *testing.T) {
	records := repeat(40_000, func(i int) string { return fmt.Sprintf(`{"a%d":{"b%d":{"c%d":1}}}`, i%13, i%97, i%41) })
	var profiles []string
	for _, partitions := range []int{0, 3} {
		e := (&documents{collections: map[string][]string{"c": records}, partitions: partitions}).take(t, Request{}).Entities[0]
		if profiles = append(profiles, asJSON(e)); !strings.Contains(profiles[0], `"cut":true`) {
			t.Fatal("nothing is marked as cut")
		}
	}
	want(t, "the two profiles are equal", profiles[0] == profiles[1], true)
}

func TestOutputKeepsTextAsTextAndHidesSecrets(t *testing.T) {
	p := Named{"app", "<db>", takeOf(t, map[string][]string{"<c>\x1b": repeat(2, func(int) string {
		return `{"<img src=x>\u001b[2J":"<script>\u001b[0m","url":"postgres://admin:open-sesame-said-he@db","passwordHash":"h4sh","auth":{"resetToken":{"v":987654}}}`
	})})}
	redactor := &diag.Redactor{}
	redactor.Add("open-sesame-said-he")
	var text bytes.Buffer
	p.WriteText(&text, redactor, true)
	page, err := HTML([]Named{p}, redactor)
	if err != nil {
		t.Fatal(err)
	}
	for _, output := range []string{text.String(), string(page)} {
		for _, leak := range []string{"\x1b", "open-", "h4sh", "987654"} {
			want(t, "the output has "+leak, strings.Contains(output, leak), false)
		}
		want(t, "the rest of the value is shown", strings.Contains(output, "postgres://admin:***"), true)
	}
	for _, markup := range []string{"<script", "<img", "<c>", "<db>", "ZgotmplZ"} {
		want(t, "the page has "+markup, bytes.Contains(page, []byte(markup)), false)
	}
	p.DropValues()
	want(t, "values are left", strings.Contains(asJSON(p), "postgres://"), false)
}

func TestPercentNeverRoundsToNoneOrAll(t *testing.T) {
	for part, wanted := range map[int64]string{0: "0%", 1: "<0.1%", 123: "1.2%", 996: "10%", 5049: "50%", 9960: "99.6%", 9999: ">99.9%", 10_000: "100%"} {
		want(t, fmt.Sprint(part), percent(part, 10_000), wanted)
	}
}
