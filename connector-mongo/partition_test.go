package mongo_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

func (f *fixture) partition(entity registry.Entity, rows, bytes int64) []registry.Partition {
	f.Helper()
	parts, err := f.source.Partition(f.ctx, entity, registry.PartitionGoal{Rows: rows, Bytes: bytes})
	f.check(err)
	return parts
}

func TestIDsOfMixedTypesArriveOnce(t *testing.T) {
	f := newFixture(t)
	ids := []string{`null`, `1`, `2.5`, `3`, `"k"`, `{"p":1}`, `{"$oid":"0000000000000000000000aa"}`}
	for _, id := range ids {
		f.insert("c", `{"_id":`+strings.Replace(id, "3", `{"$numberLong":"3"}`, 1)+`}`)
	}
	entity := f.discover("c")
	parts := f.partition(entity, 2, 1<<30)
	f.equal(len(parts), 4)
	f.equal(f.read(entity, star(entity), parts...).rows, ids)
}

// mixedID returns an id that differs, under any collation, from that of any other n.
func mixedID(random *rand.Rand, n int) string {
	formats := []string{
		`%d`, `-%d.5`, `{"$numberDecimal":"%d.25"}`, `{"$numberLong":"9000000000%d"}`, `"a%d"`, `"B%d"`, `"é%d"`, `"Z%d"`, `{"k":"b%d"}`, `{"k":"A%d"}`,
		`{"j":[%d]}`, `{"$oid":"%024d"}`, `{"$date":{"$numberLong":"-%d"}}`, `{"$timestamp":{"t":%d,"i":1}}`, `{"$binary":{"base64":"%08d","subType":"03"}}`,
	}
	return fmt.Sprintf(formats[random.IntN(len(formats))], n)
}

func TestPartitionsCoverEveryDocumentOnce(t *testing.T) {
	f := newFixture(t)
	random := rand.New(rand.NewPCG(1, 2))
	const early, late = 900, 100
	for name, options := range map[string]string{
		"plain":     ``,
		"collated":  `,"collation":{"locale":"en","strength":1}`,
		"clustered": `,"clusteredIndex":{"key":{"_id":1},"unique":true}`,
		"both":      `,"clusteredIndex":{"key":{"_id":1},"unique":true},"collation":{"locale":"en","strength":1}`,
	} {
		f.run(`{"create":"` + name + `"` + options + `}`)
		ids := []string{`{"$minKey":1}`, `{"$maxKey":1}`, `null`, `true`, `{"$numberDouble":"NaN"}`, `""`, `{}`}
		documents := series(early+late, `,"n":%d}`)
		for i := range documents {
			ids = append(ids, mixedID(random, i+1))
			documents[i] = `{"_id":` + ids[i] + documents[i]
		}
		f.insert(name, documents[:early]...)
		entity := f.discover(name)
		var plans [][]registry.Partition
		for _, rows := range []int64{7, 100, 450} {
			plans = append(plans, f.partition(entity, rows, 1<<30))
		}
		f.insert(name, documents[early:]...)
		for _, parts := range plans {
			got := f.read(entity, star(entity)[1:], parts...).rows
			if len(parts) < 2 || !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(series(early+late, "%d")))) {
				t.Errorf("%s: %d partitions gave %d documents", name, len(parts), len(got))
			}
		}
	}
}

func TestPartitionsAndBatchesAreSizedByBytes(t *testing.T) {
	f := newFixture(t)
	f.insert("c", series(40, `{"_id":%d,"s":"`+strings.Repeat("x", 100_000)+`"}`)...)
	entity := f.discover("c")
	f.equal(len(f.partition(entity, 1000, 510_000)), 8)
	request := registry.ReadRequest{Entity: entity, Selections: star(entity), Limits: registry.BatchLimits{Rows: 1000, Bytes: 400_000}}
	f.check(f.source.Read(f.ctx, request, func(batch registry.Batch) error {
		f.equal(batch.Rows, 4)
		return nil
	}))
}
