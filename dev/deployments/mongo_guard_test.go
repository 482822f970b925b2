package deployments

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	mongo "github.com/ferry-migrate/ferry/connector-mongo"
	"github.com/ferry-migrate/ferry/registry"
)

// hastyGuard allows everything, and lets something happen between the sink's look and its write.
type hastyGuard struct{ meanwhile func() }

func (hastyGuard) Check(context.Context, []byte) error { return nil }
func (hastyGuard) Note([]byte)                         {}
func (g hastyGuard) Save(context.Context) error {
	g.meanwhile()
	return nil
}

// upsertGuarded upserts rows of an id, a region and a value, and returns the ids of those that were refused.
func (s shop) upsertGuarded(collection string, guard registry.RowGuard, rows [][3]string) (refusedIDs []string) {
	t, ctx := s.t, s.t.Context()
	sink := build(t, mongo.Connector{}, mongo.Options{URL: registry.NewSecret(s.url), Database: s.Name()}).Sink
	spec := registry.TargetSpec{Name: collection, Flow: "flow", Mode: registry.ModeUpsert, Strategy: registry.UpsertByKey, Key: []string{"id"}, KeyUnique: true}
	written := registry.Rows{Batch: registry.Batch{Rows: len(rows)}}
	for i, name := range []string{"id", "region", "v"} {
		column := registry.ColumnSpec{Name: name, Type: registry.Type{Kind: registry.KindText}}
		builder := registry.NewBuilder(column.Type)
		for _, row := range rows {
			builder.Text(row[i])
		}
		spec.Columns, written.Columns = append(spec.Columns, column), append(written.Columns, builder.Finish())
	}
	for i := range rows {
		written.Records = append(written.Records, int32(i))
	}
	plans, err := sink.Plan(ctx, []registry.TargetSpec{spec})
	check(t, err)
	check(t, sink.(registry.Keeper).SwapRecords(ctx, []registry.TargetRecord{{Target: collection, Turn: 1, Run: "run", Holder: "holder"}}))
	check(t, sink.Prepare(ctx, registry.Load{Run: "run", Holder: "holder", Targets: plans}, nil))
	lease := registry.Lease{PartitionID: registry.PartitionID{Run: "run", Flow: "flow"}, Epoch: 1}
	txn, err := sink.Begin(ctx, registry.Attempt{Targets: plans, Holder: "holder", Lease: lease, Guards: []registry.RowGuard{guard}})
	check(t, err)
	err = txn.Write(ctx, []registry.Rows{written})
	refused, ok := errors.AsType[registry.Refused](err)
	if !ok {
		check(t, err)
	}
	for _, r := range refused {
		refusedIDs = append(refusedIDs, rows[r.Record][0])
	}
	check(t, txn.Commit(ctx, registry.WriteSummary{}))
	return refusedIDs
}

// guardLosesNoRaceOnShards has the regions before "m" on one shard, and the rest on the other.
func guardLosesNoRaceOnShards(s shop) {
	t, ctx, c := s.t, s.t.Context(), s.Collection("guarded")
	s.run("shop", `{"create": "guarded", "validator": {"v": {"$ne": "bad"}}}`)
	s.run("admin", `{"shardCollection": "shop.guarded", "key": {"region": 1}}`)
	s.run("admin", `{"moveRange": "shop.guarded", "min": {"region": "m"}, "max": {"region": {"$maxKey": 1}}, "toShard": "shard1"}`)
	type document struct {
		ID     string `bson:"_id"`
		Region string `bson:"region"`
		V      string `bson:"v,omitempty"`
	}
	large := strings.Repeat("x", 16<<20-100)
	type version struct{ region, v string } // the zero value is no document
	// Each race has what was there, what the application makes of it meanwhile, the row, and the result.
	races := []struct {
		id                     string
		old, theirs, row, want version
	}{
		{"added", version{}, version{}, version{"z", "new"}, version{"z", "new"}},
		{"added by both", version{}, version{"z", ""}, version{"z", "new"}, version{"z", ""}},
		{"deleted", version{"a", "old"}, version{}, version{"a", "new"}, version{}},
		{"edited", version{"z", "old"}, version{"z", "theirs"}, version{"z", "new"}, version{"z", "theirs"}},
		{"large", version{"z", large}, version{"z", large}, version{"z", large[1:]}, version{"z", large[1:]}},
		{"moved", version{"a", "old"}, version{"a", "old"}, version{"z", "new"}, version{"z", "new"}},
		{"moved and edited", version{"a", "old"}, version{"a", "theirs"}, version{"z", "new"}, version{"a", "theirs"}},
		{"moved and invalid", version{"a", "old"}, version{"a", "old"}, version{"z", "bad"}, version{"a", "old"}},
		{"moved by them", version{"a", ""}, version{"z", ""}, version{"a", "new"}, version{"z", ""}},
		{"replaced", version{"a", "old"}, version{"a", "old"}, version{"a", "new"}, version{"a", "new"}},
	}
	insert := func(id string, fields version) {
		if fields != (version{}) {
			_, err := c.InsertOne(ctx, document{id, fields.region, fields.v})
			check(t, err)
		}
	}
	var rows [][3]string
	var want []document
	var wantRefused []string
	for _, race := range races {
		insert(race.id, race.old)
		rows = append(rows, [3]string{race.id, race.row.region, race.row.v})
		if race.want != (version{}) {
			want = append(want, document{race.id, race.want.region, race.want.v})
		}
		if race.want != race.row {
			wantRefused = append(wantRefused, race.id)
		}
	}
	refused := s.upsertGuarded(c.Name(), hastyGuard{func() {
		for _, race := range races {
			if race.theirs != race.old {
				_, err := c.DeleteMany(ctx, bson.M{"_id": race.id})
				check(t, err)
				insert(race.id, race.theirs)
			}
		}
	}}, rows)
	cursor, err := c.Find(ctx, bson.D{}, options.Find().SetSort(bson.M{"_id": 1}))
	check(t, err)
	var got []document
	check(t, cursor.All(ctx, &got))
	if !slices.Equal(got, want) || !slices.Equal(refused, wantRefused) {
		t.Errorf("the collection has %.20q after refusing %q,\nwant %.20q after refusing %q", got, refused, want, wantRefused)
	}
}
