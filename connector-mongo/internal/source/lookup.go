package source

import (
	"context"
	"encoding/hex"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/encode"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

func (*Source) CanLookup(entity registry.Entity, names []string) bool {
	detail, err := DetailOf(entity)
	if err != nil || detail.Kind != server.KindPlain || len(names) == 0 {
		return false
	}
	if entity.Live && entity.KeyUnique && slices.Equal(names, entity.Key) && detail.Option("collation").Type == rawbson.Absent {
		return true // see liveids.go
	}
	hasStrings := false
	for _, name := range names {
		field, found := fieldNamed(entity, name)
		if !found || !server.Addressable(name) || !oneToOne(field, entity.Sampled) {
			return false
		}
		hasStrings = hasStrings || field.Native.Name == rawbson.String.String()
	}
	// Under a collation, two different keys can find one document.
	if hasStrings && detail.Option("collation").Type != rawbson.Absent {
		return false
	}
	return slices.Contains(names, "_id") && len(names) == 1 || slices.ContainsFunc(detail.Indexes, func(index server.Index) bool {
		return index.Serves(names) && (!hasStrings || index.Field("collation").Type == rawbson.Absent)
	})
}

func fieldNamed(entity registry.Entity, name string) (registry.Field, bool) {
	at := slices.IndexFunc(entity.Fields, func(field registry.Field) bool { return field.Name == name })
	if at < 0 {
		return registry.Field{}, false
	}
	return entity.Fields[at], true
}

func (s *Source) Lookup(ctx context.Context, request registry.LookupRequest, emit func(registry.Batch) error) error {
	return s.read(ctx, request.ReadRequest, emit, func(from server.Collection, clauses bson.D, pace server.Pace, visit func([]byte) error) error {
		cluster, err := s.IsCluster(ctx)
		if err != nil {
			return err
		}
		if cluster && request.Entity.Live && slices.Equal(request.Fields, request.Entity.Key) {
			visit = s.refuseRepeatedIDs(ctx, from, visit)
		}
		return s.FindKeys(ctx, from, request.Fields, keysOf(request), clauses, pace, visit)
	})
}

// keysOf leaves out the keys that BSON can't hold, since no document has them.
func keysOf(request registry.LookupRequest) []server.Key {
	width := len(request.Fields)
	values := make([]rawbson.Value, request.Keys.Rows*width)
	for i, name := range request.Fields {
		field, _ := fieldNamed(request.Entity, name)
		column := encode.NewColumn(field.Type, request.Keys.Columns[i], 1)
		var buffer []byte
		for row := range request.Keys.Rows {
			grown, t, err := column.Append(buffer, row)
			value := rawbson.Value{Type: t, Data: grown[len(buffer):]}
			if err != nil {
				continue
			} else if field.Native.Name == rawbson.ObjectID.String() {
				value = objectID(value.Text())
			}
			values[row*width+i], buffer = value, grown
		}
	}
	var keys []server.Key
	for key := range slices.Chunk(values, width) {
		if !slices.ContainsFunc(key, func(v rawbson.Value) bool { return v.Type == rawbson.Absent }) {
			keys = append(keys, key)
		}
	}
	return keys
}

// objectID returns the ObjectId whose typed form is text, which it overwrites, if there is one.
func objectID(text []byte) rawbson.Value {
	if len(text) != 24 || slices.ContainsFunc(text, func(c byte) bool { return 'A' <= c && c <= 'F' }) {
		return rawbson.Value{}
	}
	if _, err := hex.Decode(text, text); err != nil {
		return rawbson.Value{}
	}
	return rawbson.Value{Type: rawbson.ObjectID, Data: text[:12]}
}
