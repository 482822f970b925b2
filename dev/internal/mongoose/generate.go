// Package mongoose generates the database of examples/mongoose, and works out the rows that it should become.
//
//	err := mongoose.Generate(ctx, source.Database, 1, 1) // seed 1, about 1,000 documents
//	schema, err := mongoose.Schema()
//	target.Exec(schema)
package mongoose

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/ferry-migrate/ferry/dev/internal/workspace"
)

// Dir returns the example's directory.
func Dir() (string, error) {
	root, err := workspace.Root()
	return filepath.Join(root, "examples", "mongoose"), err
}

// Schema returns the SQL that makes the target's tables.
func Schema() (string, error) {
	dir, err := Dir()
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(dir, "schema.sql"))
	return string(text), err
}

// The application ran for six years from its launch.
var launch = time.Date(2019, 1, 7, 9, 0, 0, 0, time.UTC)

const lifetime = 6 * 365 * 24 * time.Hour

// collection is one of the application's, with the number of documents that it ever had.
type collection struct {
	name string
	size int
	// code keeps its ids apart from those of other collections.
	code byte
	// One document in every `deletedEvery` has since been deleted, and nothing that refers to it was cleaned up.
	deletedEvery int
}

// id is that of the document at an index. Documents were made at an even rate.
func (c collection) id(index int) bson.ObjectID {
	made := launch.Add(lifetime / time.Duration(c.size) * time.Duration(index))
	return objectID(made, c.code, index)
}

func objectID(made time.Time, code byte, counter int) (id bson.ObjectID) {
	binary.BigEndian.PutUint32(id[:], uint32(made.Unix()))
	copy(id[4:], []byte{0x9f, 0x3a, 0xc4, code})
	binary.BigEndian.PutUint32(id[8:], uint32(counter))
	return id
}

// generator writes one document at a time, and keeps none.
type generator struct {
	*rand.Rand
	users, admins, categories, files, posts, likes, payments, sessions collection

	// year is the application's age, from 0 to 5, when the current document was made at `now`.
	year         int
	now          time.Time
	subdocuments int
	waiting      map[string][]any
}

// Generate fills an empty database. A seed and a scale always give the same documents, about 1,000 for each unit of scale.
func Generate(ctx context.Context, db *mongo.Database, seed uint64, scale float64) error {
	size := func(atScaleOne float64) int { return max(4, int(atScaleOne*scale)) }
	g := &generator{
		Rand:       rand.New(rand.NewPCG(seed, 0)),
		users:      collection{"users", size(150), 1, 25},
		admins:     collection{"admins", size(8), 2, 0},
		categories: collection{"categories", size(14), 3, 7},
		files:      collection{"fs.files", size(30), 4, 15},
		posts:      collection{"posts", size(180), 5, 30},
		likes:      collection{"likes", size(400), 6, 0},
		payments:   collection{"payments", size(130), 7, 0},
		sessions:   collection{"sessions", size(40), 8, 0},
		waiting:    map[string][]any{},
	}
	for _, step := range []struct {
		collection
		document func(index int) bson.D
	}{
		{g.users, g.user}, {g.admins, g.admin}, {g.categories, g.category}, {g.files, g.file},
		{g.posts, g.post}, {g.likes, g.like}, {g.payments, g.payment}, {g.sessions, g.session},
	} {
		if err := g.fill(ctx, db, step.collection, step.document); err != nil {
			return fmt.Errorf("filling `%s`: %w", step.name, err)
		}
	}
	return createIndexes(ctx, db)
}

func (g *generator) fill(ctx context.Context, db *mongo.Database, c collection, document func(int) bson.D) error {
	for index := range c.size {
		id := c.id(index)
		g.now, g.year = id.Timestamp(), 6*index/c.size
		if c.deletedEvery == 0 || index%c.deletedEvery != 2 {
			g.add(c.name, append(bson.D{{Key: "_id", Value: id}}, document(index)...))
		}
		if index%2000 != 1999 && index != c.size-1 {
			continue
		}
		for name, documents := range g.waiting {
			if _, err := db.Collection(name).InsertMany(ctx, documents); err != nil {
				return err
			}
		}
		clear(g.waiting)
	}
	return nil
}

func (g *generator) add(collection string, document bson.D) {
	g.waiting[collection] = append(g.waiting[collection], document)
}

// createIndexes makes the indexes that the application had. None of its own is unique.
func createIndexes(ctx context.Context, db *mongo.Database) error {
	for name, keys := range map[string]bson.D{
		"users": fields("email", 1), "posts": fields("slug", 1), "likes": fields("post", 1), "fs.chunks": fields("files_id", 1, "n", 1),
	} {
		if _, err := db.Collection(name).Indexes().CreateOne(ctx, mongo.IndexModel{Keys: keys}); err != nil {
			return fmt.Errorf("indexing `%s`: %w", name, err)
		}
	}
	return nil
}

// absent is the value of a field that a document lacks.
type absent struct{}

// fields makes a document of names and values in turn.
func fields(pairs ...any) bson.D {
	document := bson.D{}
	for i := 0; i < len(pairs); i += 2 {
		if _, isAbsent := pairs[i+1].(absent); !isAbsent {
			document = append(document, bson.E{Key: pairs[i].(string), Value: pairs[i+1]})
		}
	}
	return document
}

func when(condition bool, value any) any {
	if condition {
		return value
	}
	return absent{}
}

func (g *generator) percent(share int) bool { return g.IntN(100) < share }

func (g *generator) oneOf(values ...any) any { return values[g.IntN(len(values))] }

func (g *generator) word(words []string) string { return words[g.IntN(len(words))] }

// existing returns the id of a document that had been made by now, and may since have been deleted.
func (g *generator) existing(c collection) bson.ObjectID {
	return c.id(g.IntN(max(1, c.size*(g.year+1)/6)))
}

// reference spells a reference as Mongoose does, or as a request's text that was saved with no cast.
func (g *generator) reference(c collection) any {
	id := g.existing(c)
	if g.percent(15) {
		return id.Hex()
	}
	return id
}

func (g *generator) dbRef(c collection) bson.D { return fields("$ref", c.name, "$id", g.existing(c)) }

func (g *generator) subdocumentID(made time.Time) bson.ObjectID {
	g.subdocuments++
	return objectID(made, 9, g.subdocuments)
}

// later returns a time within some days after now.
func (g *generator) later(days int64) time.Time {
	return g.now.Add(time.Duration(g.Int64N(days*24*3600*1000)) * time.Millisecond)
}

// spelled writes a time in one of the five ways that the application's clients and import scripts did.
func (g *generator) spelled(t time.Time) any {
	switch g.IntN(10) {
	case 0, 1:
		return t.Format("2006-01-02T15:04:05.000Z")
	case 2:
		return g.oneOf(float64(t.UnixMilli()), t.UnixMilli())
	case 3:
		return t.Format("02/01/2006")
	case 4:
		zone := g.oneOf(time.FixedZone("Central European Standard Time", 3600), time.FixedZone("EDT", -4*3600),
			time.FixedZone("India Standard Time", 19800)).(*time.Location)
		return t.In(zone).Format("Mon Jan 02 2006 15:04:05 GMT-0700 (MST)")
	}
	return t
}
