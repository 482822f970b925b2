package profile

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func targetsOf(p *Profile) string {
	var lines []string
	for _, r := range p.References {
		lines = append(lines, fmt.Sprintf("%s.%s %s.%s %v/%d", r.Entity, r.Path, r.To, r.ToField, r.Dangling, r.Values))
	}
	return strings.Join(lines, "\n")
}

// letters gives a different code of three capitals for each number.
func letters(i int) string { return fmt.Sprintf(`"%c%c%c"`, 'A'+i%26, 'A'+i/26%26, 'A'+i/676) }

func atlas() map[string][]string {
	return map[string][]string{
		"regions": repeat(100, func(i int) string {
			// `sport` is mostly the record's own code, and now and then another's.
			sport := letters(i)
			if i%10 == 0 {
				sport = letters(i + 1)
			}
			return fmt.Sprintf(`{"_id":%s,"code":%s,"sport":%s,"aliases":[%[2]s,%[2]s],"neighbours":[%[4]s,%s],"number":%d,"seat":"%03[6]d"}`,
				oid(1, i), letters(i), sport, letters(i+1), letters((i+7)%100), i)
		}),
		"products": repeat(50, func(i int) string {
			return fmt.Sprintf(`{"_id":%s,"number":%d,"isbn":%d,"variants":[{"sku":"s%d"},{"sku":"s%d"}]}`, oid(2, i), i, 9780000000000+977*i, 2*i, 2*i+1)
		}),
		"users": repeat(80, func(i int) string {
			return fmt.Sprintf(`{"_id":%s,"userId":"%08x-0000-4000-8000-000000000000","login":{"email":"user%d@x.example"}}`, oid(3, i), i, i)
		}),
		"badges": repeat(20, func(i int) string { return fmt.Sprintf(`{"_id":%s,"holder":"user%d@x.example"}`, oid(4, i), i) }),
		"orders": repeat(200, func(i int) string {
			return fmt.Sprintf(`{"_id":%s,"userId":"%08x-0000-4000-8000-000000000000","payer":"user%d@x.example","sku":"s%d","isbn":%d,"productNumber":"%d",`+
				`"number":%d,"quantity":%d,"product":%[8]d,"month":"%02[8]d","via":%s}`,
				oid(5, i), i%80, i%100, i%125, 9780000000000+977*(i%50), i%50, i, i%12, []string{`""`, letters(i % 40), `""`}[i%3])
		}),
	}
}

func TestReferencesToUniqueFields(t *testing.T) {
	const wanted = `badges.holder users.login.email 0/20
orders.userId users.userId 0/200
orders.payer users.login.email 40/200
orders.sku products.variants[].sku 25/200
orders.isbn products.isbn 0/200
orders.productNumber products.number 0/200
orders.via regions.code 133/200
regions.neighbours[] regions.code 1/200`
	r, collections := rand.New(rand.NewPCG(3, 3)), atlas()
	for round := range 6 {
		source := &documents{collections: collections, partitions: round % 4}
		p := source.take(t, Request{Workers: 1 + r.IntN(4), Memory: 1 << r.IntN(24)})
		want(t, fmt.Sprint("round ", round), targetsOf(p), wanted)
		for _, records := range collections {
			r.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		}
	}
}

func TestTheNameDecidesBetweenAKeyAndANumberedField(t *testing.T) {
	want(t, "references", targetsOf(takeOf(t, map[string][]string{
		"shops": repeat(20, func(i int) string { return fmt.Sprintf(`{"_id":%d,"code":%d}`, i, 19-i) }),
		"sales": repeat(40, func(i int) string { return fmt.Sprintf(`{"shop_id":%d,"shop_code":%[1]d}`, i%20) }),
	})), "sales.shop_id shops._id 0/40\nsales.shop_code shops.code 0/40")
}

func TestASampleIsHeldAgainstAllOfAUniqueField(t *testing.T) {
	source := &documents{collections: map[string][]string{
		"users": repeat(1000, func(i int) string {
			return fmt.Sprintf(`{"_id":%d,"login":{"name":"n%[1]d"},"alias":"n%d","team":"t%d","bio":"b%[1]d"}`, i, i-i%10/9, i%500)
		}),
		"posts": repeat(1000, func(i int) string { return fmt.Sprintf(`{"by":"n%d","team":"t%d"}`, i%10*110, i%10) }),
	}}
	want(t, "references", targetsOf(source.take(t, Request{Sample: 20})), "posts.by users.login.name ~0/20")
	want(t, "records read: the samples, `login` and `team`", source.read.Load(), 21+21+1000+1000)
}

func TestValuesThatVeryManyFieldsHavePointToNone(t *testing.T) {
	for tables, wanted := range map[int]int{mostOverlaps: 1, mostOverlaps + 1: 0} {
		collections := map[string][]string{"trips": repeat(40, func(i int) string { return `{"to":` + letters(i%20) + `}` })}
		for i := range tables {
			collections[fmt.Sprint("t", i)] = repeat(20, func(i int) string { return `{"code":` + letters(i) + `}` })
		}
		want(t, fmt.Sprint("references with ", tables), len(takeOf(t, collections).References), wanted)
	}
}
