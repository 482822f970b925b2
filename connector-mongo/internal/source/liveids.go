package source

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// To follow a collection by key, different ids must stay different once ferry has converted them, and a lookup by the converted
// id must find the document. No index promises that across shards, or for ids that become JSON: {a: 1, b: 2} and {b: 2, a: 1} are
// two ids and one JSON value. So ferry checks all the ids when following starts, and then each id that changes.

// maxFieldOrders is how many sets of field names a collection's ids may have.
const maxFieldOrders = 256

// fieldOrders maps each set of field names that some _id has to the one order in which those names may come. Both are hashed, since
// names may be users' data.
type fieldOrders map[string]string

// add notes an id. It returns false if that id could equal another as JSON and not to the server, or the other way round.
func (s fieldOrders) add(id rawbson.Value) bool {
	ordered, sorted, plain := namesIn(id)
	if ordered == "" || !plain {
		return plain
	}
	ordered, sorted = hashed(ordered), hashed(sorted)
	if s[sorted] == "" && len(s) < maxFieldOrders {
		s[sorted] = ordered
	}
	return s[sorted] == ordered
}

func hashed(text string) string {
	hash := fnv.New128a()
	hash.Write([]byte(text))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// namesIn lists a value's field names at every depth, once as they come and once sorted. plain is false if the value holds a
// decimal, a symbol or a negative zero, each of which the server takes for equal to a value with other JSON.
func namesIn(v rawbson.Value) (ordered, sorted string, plain bool) {
	switch v.Type {
	case rawbson.Document, rawbson.Array:
	case rawbson.Double:
		return "", "", v.Float() != 0 || !math.Signbit(v.Float())
	default:
		return "", "", v.Type != rawbson.Decimal && v.Type != rawbson.Symbol
	}
	var asGiven, toSort []string
	for it := rawbson.Walk(v.Data); it.Next(); {
		if ordered, sorted, plain = namesIn(it.Value()); !plain {
			return "", "", false
		}
		name := strconv.Quote(string(it.Name()))
		asGiven, toSort = append(asGiven, name+ordered), append(toSort, name+sorted)
	}
	slices.Sort(toSort)
	return "{" + strings.Join(asGiven, "") + "}", "{" + strings.Join(toSort, "") + "}", true
}

var errAmbiguous = errors.New("two ids may be equal in typed form")

func (s *Source) scanFieldOrders(ctx context.Context, of server.Collection) (fieldOrders, error) {
	found := fieldOrders{}
	return found, s.Find(ctx, of, server.Command("projection", server.Command("_id", 1)), server.PaceFor(keyLimits, 64), func(document []byte) error {
		if !found.add(rawbson.Doc(document).Field("_id")) {
			return errAmbiguous
		}
		return nil
	})
}

func ambiguousIDs(collection string) error {
	return registry.Refusal{{Subject: collection, Column: "_id", Message: fmt.Sprintf(
		"`%s` can no longer be followed by key: an `_id` has its fields in another order than the others, or a value that has several spellings, such as a decimal", collection)}}
}

// fieldOrdersOf reads the ids of the followed collections whose key is JSON. They may have changed since the plan.
func (s *Source) fieldOrdersOf(ctx context.Context, log registry.Log, after bson.Timestamp) (map[string]fieldOrders, error) {
	all := map[string]fieldOrders{}
	for _, entry := range log.Entries {
		entity := entry.Entity
		if id, _ := fieldNamed(entity, "_id"); id.Type.Kind != registry.KindJSON || !entity.KeyUnique || all[entity.Name] != nil {
			continue
		}
		var err error
		all[entity.Name], err = s.scanFieldOrders(ctx, server.Collection{Name: entity.Name, At: server.ReadPoint{Time: after}})
		if errors.Is(err, errAmbiguous) {
			return nil, ambiguousIDs(entity.Name)
		} else if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// proveKey checks the ids of a collection that is to be followed, where no index proves that they stay unique once converted.
func (s *survey) proveKey(ctx context.Context, entity *registry.Entity) (bool, error) {
	id, _ := fieldNamed(*entity, "_id")
	switch {
	case oneToOne(id, s.sampled):
	// A join's value may have its fields in any order.
	case id.Type.Kind != registry.KindJSON, slices.Contains(s.joinKeys, "_id"), s.of.Option("collation").Type != rawbson.Absent:
		return false, nil
	default:
		if _, err := s.scanFieldOrders(ctx, s.of); errors.Is(err, errAmbiguous) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	if !s.stats.Sharded {
		return true, nil
	}
	key, err := s.ShardKey(ctx, s.of)
	if err != nil && !errors.Is(err, server.ErrShardKeyHidden) {
		return false, err
	}
	if slices.Equal(key, entity.Key) && s.of.Option("collation").Type == rawbson.Absent {
		return true, nil
	}
	repeats, err := s.repeatsIDs(ctx, s.of, nil)
	return !repeats, err
}

// findsItself reports whether a lookup by the converted form of an id would find its document.
func findsItself(field registry.Field, id rawbson.Value) bool {
	switch id.Type {
	case rawbson.Null:
		return field.Type.Kind == registry.KindJSON
	case rawbson.Double: // the decimal 0.1 is not the double 0.1
		return field.Type.Kind != registry.KindNumeric
	default:
		return true
	}
}

// refuseRepeatedIDs wraps the visitor of a lookup by _id through a router. It refuses if two shards each have a document with the same
// _id.
func (s *Source) refuseRepeatedIDs(ctx context.Context, of server.Collection, visit func([]byte) error) func([]byte) error {
	seen := map[string]bool{}
	return func(document []byte) error {
		id := rawbson.Doc(document).Field("_id")
		// The name is the same for 1 and 1.0. Different ids may share one too, so the server is asked before refusing.
		name := strings.ReplaceAll(string(rawbson.AppendAnyJSON(nil, id)), ".0", "")
		if seen[name] {
			repeats, err := s.repeatsIDs(ctx, of, server.Command("_id", rawbson.Wrap("$eq", id)))
			if err != nil {
				return err
			} else if repeats {
				return registry.Refusal{{
					Subject: of.Name, Column: "_id", Help: "delete one of them, and resume",
					Message: fmt.Sprintf("several shards have a document of `%s` with the `_id` %s, so it can't be followed by key", of.Name, rawbson.Shorten(rawbson.AppendAnyJSON(nil, id))),
				}}
			}
		}
		seen[name] = true
		return visit(document)
	}
}
