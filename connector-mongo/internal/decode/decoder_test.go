package decode_test

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/infer"
	"github.com/ferry-migrate/ferry/registry"
)

// order returns a typical document, and selections for all of it.
func order(t testing.TB) ([]byte, []registry.Selection) {
	item := bson.D{{Key: "sku", Value: "SKU-1234"}, {Key: "qty", Value: 3}}
	document, err := bson.Marshal(bson.D{
		{Key: "_id", Value: bson.ObjectID{1}}, {Key: "number", Value: 123456}, {Key: "status", Value: "Shipped"},
		{Key: "total", Value: bson.NewDecimal128(0x303c<<48, 12345)}, {Key: "weight", Value: 1.5}, {Key: "gift", Value: true},
		{Key: "tags", Value: bson.A{"a", "b"}}, {Key: "placed", Value: time.Unix(1_600_000_000, 0)},
		{Key: "customer", Value: bson.D{{Key: "name", Value: "Customer 12345"}, {Key: "email", Value: "c12345@example.com"}}},
		{Key: "items", Value: bson.A{item, item, item}},
	})
	if err != nil {
		t.Fatal(err)
	}
	tally := infer.NewTally(nil, true)
	tally.Add(document)
	fields, _ := tally.Fields()
	selections := []registry.Selection{{Form: registry.FormRest, Type: infer.JSON}}
	for _, field := range fields {
		selections = append(selections, registry.Selection{Path: []string{field.Name}, Type: field.Type, Native: field.Native})
		selections[0].Except = append(selections[0].Except, field.Name)
	}
	return document, selections
}

func discarding(selections []registry.Selection) *decode.Decoder {
	return decode.New(selections, decode.Source, registry.BatchLimits{Rows: 4096, Bytes: 4 << 20}, func(registry.Batch) error { return nil })
}

func TestNothingIsAllocatedForEachDocument(t *testing.T) {
	document, selections := order(t)
	decoder, tally := discarding(selections), infer.NewTally(nil, true)
	allocations := testing.AllocsPerRun(20_000, func() {
		tally.Add(document)
		_ = decoder.Add(document)
	})
	if allocations > 0 {
		t.Errorf("%v allocations for each document", allocations)
	}
}

func BenchmarkDecode(b *testing.B) {
	document, selections := order(b)
	decoder := discarding(selections)
	for b.Loop() {
		_ = decoder.Add(document)
	}
}

func BenchmarkInfer(b *testing.B) {
	document, _ := order(b)
	tally := infer.NewTally(nil, true)
	for b.Loop() {
		tally.Add(document)
	}
}

func FuzzDecode(f *testing.F) {
	document, selections := order(f)
	qty := registry.Selection{Path: []string{"qty"}, Type: registry.Type{Kind: registry.KindInt32}}
	item := registry.Type{Kind: registry.KindStruct, Members: []registry.Member{{Name: "qty", Type: qty.Type}}}
	selections = append(selections, registry.Selection{Path: []string{"items"}, Form: registry.FormElements, Type: registry.ArrayOf(item), Each: []registry.Selection{qty}})
	f.Add(document)
	f.Fuzz(func(t *testing.T, data []byte) {
		tally := infer.NewTally(nil, true)
		tally.Add(data)
		tally.Fields()
		decoder := decode.New(selections, decode.Source, registry.BatchLimits{Rows: 2, Bytes: 1 << 30}, func(batch registry.Batch) error {
			for i, column := range batch.Columns {
				if column.Len() != 2 || i > 0 && column.IsNull(1) {
					t.Errorf("column %d of the next document was harmed: %v", i, column)
				}
			}
			return nil
		})
		_, _ = decoder.Add(data), decoder.Add(document)
	})
}
