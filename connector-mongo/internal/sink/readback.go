package sink

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/decode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// toRead returns the zero collection for a target that may be compared before it exists.
func (s Sink) toRead(ctx context.Context, plan registry.TargetPlan) (server.Collection, error) {
	if plan.Exists || !plan.Spec.ReadOnly && plan.Spec.Mode != registry.ModeSync {
		return s.existing(ctx, plan.Spec.Name)
	}
	catalog, err := s.Catalog(ctx, plan.Spec.Name)
	return catalog[plan.Spec.Name], err
}

func (s Sink) PartitionTarget(ctx context.Context, plan registry.TargetPlan, goal registry.PartitionGoal) ([]registry.Partition, error) {
	collection, err := s.toRead(ctx, plan)
	if err != nil {
		return nil, err
	}
	return s.Partition(ctx, collection, goal)
}

// With no idea of the documents' size, a scan starts with a small batch.
const guessedDocumentBytes = 64 << 10

// scanLimits are for the scans that the sink makes for itself.
var scanLimits = registry.BatchLimits{Rows: 4096, Bytes: 8 << 20}

func (s Sink) ReadBack(ctx context.Context, plan registry.TargetPlan, part registry.Partition, limits registry.BatchLimits, emit func(registry.Batch) error) error {
	collection, err := s.toRead(ctx, plan)
	if err != nil || collection.Name == "" {
		return err
	}
	l := layoutOf(&plan)
	decoder := decode.New(l.selections(), decode.Written, limits, emit)
	add := func(document []byte) error { return decoder.Add(l.withoutForeignID(document)) }
	if err := s.Scan(ctx, collection, part, nil, server.PaceFor(limits, guessedDocumentBytes), add); err != nil {
		return err
	}
	return decoder.Flush()
}

// withoutForeignID removes an _id that does not have exactly the fields of the composite key, in their order. To the server {b:
// 2, a: 1} is not the key {a: 1, b: 2}, so it must not read back as that key.
func (l layout) withoutForeignID(document []byte) []byte {
	if len(l.key) < 2 || l.isComposite(rawbson.Doc(document).Field("_id")) {
		return document
	}
	return rawbson.Without(document, "_id")
}

func (l layout) isComposite(id rawbson.Value) bool {
	if id.Type != rawbson.Document {
		return false
	}
	it := rawbson.Walk(id.Data)
	for _, name := range l.plan.Key {
		if !it.Next() || string(it.Name()) != name {
			return false
		}
	}
	return !it.Next()
}

func (s Sink) ScanRows(ctx context.Context, scan registry.RowScan, visit func(id int64, content []byte) error) error {
	l, name := layoutOf(&scan.Target), scan.Target.Spec.Name
	catalog, err := s.Catalog(ctx, name)
	collection, found := catalog[name]
	if err != nil || !found || scan.Unwritten && scan.Target.Whole {
		return err
	}
	path := l.path(scan.ID)
	return s.Find(ctx, collection, nil, server.PaceFor(scanLimits, guessedDocumentBytes), func(document []byte) error {
		if scan.Unwritten && !l.hasUnwritten(document) {
			return nil
		}
		if scan.ID == "" {
			return visit(0, document)
		}
		id := rawbson.Doc(document)
		for _, name := range path {
			id = id.Field(name)
		}
		return visit(wholeNumber(id), document)
	})
}

// wholeNumber returns the integer that a value holds or spells, or 0.
func wholeNumber(v rawbson.Value) int64 {
	var text string
	switch v.Type {
	case rawbson.Int32, rawbson.Int64:
		return v.Int()
	case rawbson.Double:
		text = strconv.FormatFloat(v.Float(), 'f', -1, 64)
	case rawbson.Decimal:
		text = bson.RawValue{Type: bson.TypeDecimal128, Value: v.Data}.Decimal128().String()
	case rawbson.String:
		text = string(v.Text())
	}
	if whole, fraction, found := strings.Cut(text, "."); found && v.Type == rawbson.Decimal && strings.Trim(fraction, "0") == "" {
		text = whole
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// hasUnwritten reports whether a document has a field, at any depth, that reading the columns back would not show.
func (l layout) hasUnwritten(document []byte) bool {
	for it := rawbson.Walk(document); it.Next(); {
		at := slices.IndexFunc(l.fields, func(i int) bool { return l.plan.Columns[i].Name == string(it.Name()) })
		switch {
		case string(it.Name()) == "_id":
			if len(l.key) > 1 && !l.isComposite(it.Value()) {
				return true
			}
		case at < 0 && l.spread < 0, at >= 0 && hasOtherMembers(it.Value(), l.plan.Columns[l.fields[at]].Type):
			return true
		}
	}
	return false
}

func hasOtherMembers(v rawbson.Value, t registry.Type) bool {
	if !(t.Kind == registry.KindArray && v.Type == rawbson.Array || t.Kind == registry.KindStruct && v.Type == rawbson.Document) {
		return false
	}
	for it := rawbson.Walk(v.Data); it.Next(); {
		inner := t.Elem
		if t.Kind == registry.KindStruct {
			at := slices.IndexFunc(t.Members, func(member registry.Member) bool { return member.Name == string(it.Name()) })
			if at < 0 {
				return true
			}
			inner = &t.Members[at].Type
		}
		if hasOtherMembers(it.Value(), *inner) {
			return true
		}
	}
	return false
}

func (s Sink) MaxKey(ctx context.Context, target string) (highest int64, err error) {
	stages := bson.A{
		server.Command("$match", server.Command("_id", server.Command("$gte", 0, "$lte", int64(math.MaxInt64)))),
		server.Command("$sort", server.Command("_id", -1)),
		server.Command("$limit", 1),
		server.Command("$project", server.Command("_id", server.Command("$toLong", "$_id"))),
	}
	err = s.Aggregate(ctx, server.Collection{Name: target}, stages, server.Pace{}, func(document []byte) error {
		highest = rawbson.Doc(document).Field("_id").Int()
		return nil
	})
	return highest, err
}
