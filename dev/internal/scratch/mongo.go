package scratch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Mongo is a scratch database.
type Mongo struct {
	Name string
	// URL has the database as its path.
	URL      string
	Database *mongo.Database
}

// NewMongo names an unused database on the server of a URL.
func NewMongo(serverURL string) (*Mongo, error) {
	server, database, query, err := splitURL(serverURL)
	if err != nil {
		return nil, err
	}
	// The path is also where a user is looked up, unless authSource says otherwise.
	if strings.Contains(server, "@") && !query.Has("authSource") {
		query.Set("authSource", cmp.Or(database, "admin"))
	}
	db := &Mongo{Name: newName()}
	db.URL = joinURL(server, db.Name, query)
	client, err := mongo.Connect(options.Client().ApplyURI(db.URL))
	if err != nil {
		return nil, err
	}
	db.Database = client.Database(db.Name)
	return db, nil
}

// Drop removes the database.
func (db *Mongo) Drop() error {
	ctx := context.Background()
	return errors.Join(db.Database.Drop(ctx), db.Database.Client().Disconnect(ctx))
}

// Insert adds documents written in Extended JSON to a collection.
func (db *Mongo) Insert(ctx context.Context, collection string, documents []string) error {
	raws := make([]bson.Raw, len(documents))
	for i, document := range documents {
		if err := bson.UnmarshalExtJSON([]byte(document), false, &raws[i]); err != nil {
			return fmt.Errorf("document %d for `%s`: %w", i+1, collection, err)
		}
	}
	_, err := db.Database.Collection(collection).InsertMany(ctx, raws)
	return err
}

// Digest sums the bytes of a collection's documents, in any order.
func (db *Mongo) Digest(ctx context.Context, collection string) (Digest, error) {
	cursor, err := db.Database.Collection(collection).Find(ctx, bson.D{})
	if err != nil {
		return Digest{}, err
	}
	defer cursor.Close(ctx)
	var count int64
	var sum uint64
	for hash := fnv.New64a(); cursor.Next(ctx); hash.Reset() {
		hash.Write(cursor.Current)
		count, sum = count+1, sum+hash.Sum64()
	}
	return Digest{count, strconv.FormatUint(sum, 10)}, cursor.Err()
}
