package carry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

const expiry = "expireAfterSeconds"

// meaningful are the options of collections and indexes that say what they hold, refuse or delete. Both sides must agree on them.
var meaningful = []string{
	"viewOn", "pipeline", "capped", "size", "max", "validator", "validationLevel", "validationAction", "collation", "timeseries", "clusteredIndex", expiry,
	"key", "unique", "sparse", "partialFilterExpression", "hidden", "weights", "default_language", "language_override", "wildcardProjection", "min", "bits",
}

// meaning returns an option as text that is the same on every server version. It is empty for a default, and leaves out the parts
// that the server adds.
func meaning(options []byte, name string) string {
	value := rawbson.Doc(options).Field(name)
	switch {
	case value.Type == rawbson.Absent, value.Equal(rawbson.StringOf("strict")), value.Equal(rawbson.StringOf("error")):
		return ""
	case name == "clusteredIndex":
		return "clustered"
	case name == "timeseries":
		return meaning(value.Data, "timeField") + meaning(value.Data, "metaField")
	case name == "collation":
		value = rawbson.Doc(rawbson.Without(value.Data, "version"))
	case value.Type == rawbson.Int32 || value.Type == rawbson.Int64:
		return fmt.Sprint(value.Int())
	case value.Type == rawbson.Double:
		return fmt.Sprintf("%.0f", value.Float())
	}
	return string(rawbson.AppendAnyJSON(nil, value))
}

func differingOption(want, got []byte) string {
	for _, name := range meaningful {
		if meaning(want, name) != meaning(got, name) {
			return name
		}
	}
	return ""
}

// differsIn names what two collections disagree on, if anything.
func differsIn(want, got server.Collection) string {
	if want.Kind != got.Kind {
		return "kind"
	}
	return differingOption(want.Options, got.Options)
}

// survey describes a database's own collections, by name. A shard key that the user may not read is one with no Key.
func survey(ctx context.Context, db *server.Database) (map[string]object, error) {
	catalog, err := db.Catalog(ctx)
	objects := map[string]object{}
	for name, collection := range catalog {
		if server.IsInternal(name) || err != nil {
			continue
		}
		t := object{Collection: server.Collection{Name: name, Kind: collection.Kind, Options: collection.Options}}
		if t.Kind != server.KindView {
			if t.Indexes, err = db.Indexes(ctx, collection); err == nil {
				t.Sharding, err = db.ShardingOf(ctx, collection)
			}
		}
		if errors.Is(err, server.ErrShardKeyHidden) {
			t.Sharding, err = &server.Sharding{}, nil
		}
		objects[name] = t
	}
	return objects, db.RefuseIfForbidden(err, "", "read")
}

func digests(objects map[string]object) map[string]string {
	all := map[string]string{}
	for name, t := range objects {
		parts := []string{t.Kind, string(t.Options)}
		for _, index := range t.Indexes {
			parts = append(parts, string(index))
		}
		if t.Sharding != nil {
			parts = append(parts, string(t.Sharding.Key))
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q", slices.Sorted(slices.Values(parts))))
		all[name] = hex.EncodeToString(sum[:8])
	}
	return all
}

// differences names what the target lacks, or has in another form.
func differences(wanted []object, present map[string]object) (found []string) {
	for _, want := range wanted {
		got, there := present[want.Name]
		if !there {
			found = append(found, fmt.Sprintf("the target lacks the %s `%s`", want.Kind, want.Name))
			continue
		}
		if option := differsIn(want.Collection, got.Collection); option != "" {
			found = append(found, fmt.Sprintf("the %s `%s` differs from the source's in its `%s`", want.Kind, want.Name, option))
		}
		for _, index := range want.Indexes {
			if i := slices.IndexFunc(got.Indexes, func(other server.Index) bool { return other.Name() == index.Name() }); i < 0 {
				found = append(found, fmt.Sprintf("the target lacks the index `%s` of `%s`", index.Name(), want.Name))
			} else if option := differingOption(index, got.Indexes[i]); option != "" {
				found = append(found, fmt.Sprintf("the index `%s` of `%s` differs from the source's in its `%s`", index.Name(), want.Name, option))
			}
		}
		if want.Sharding != nil && (got.Sharding == nil || got.Sharding.Key != nil && !slices.Equal(got.Sharding.Key, want.Sharding.Key)) {
			found = append(found, fmt.Sprintf("`%s` is not sharded as the source's is", want.Name))
		}
	}
	return found
}

// Check implements [registry.Carry].
func (m *transfer) Check(ctx context.Context, job registry.CarryJob) (problems []registry.Problem, _ error) {
	if ours, err := m.logEntries(ctx, server.Command("_id", job.Run)); err != nil || len(m.Objects) == 0 {
		return nil, err
	} else if len(ours) > 0 && len(ours[0].Owed)+len(ours[0].Open) > 0 {
		return ours[0].refusal(), nil
	}
	present, err := survey(ctx, m.target)
	if err != nil {
		return nil, err
	}
	for _, difference := range differences(m.Objects, present) {
		problems = append(problems, registry.Problem{Message: difference, Help: "make it as the source has it, or copy into an empty database"})
	}
	if !m.Fresh && !m.Followed || job.AsOfStart {
		return problems, nil
	}
	changes, err := m.SchemaChanges(ctx)
	for _, change := range changes {
		problems = append(problems, registry.Problem{Message: change.Message, Help: change.Help + ", or undo the run and start a new one"})
	}
	return problems, err
}

// SchemaChanges implements [registry.FollowedCarry].
func (m *transfer) SchemaChanges(ctx context.Context) (problems []registry.Problem, _ error) {
	objects, err := survey(ctx, m.source)
	now, both := digests(objects), map[string]string{}
	maps.Copy(both, m.Digests)
	maps.Copy(both, now)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if now[name] != m.Digests[name] {
			problems = append(problems, registry.Problem{
				Message: fmt.Sprintf("since the run began, `%s` was created, changed or dropped in the source", name),
				Help:    "make the same change in the target",
			})
		}
	}
	return problems, err
}
