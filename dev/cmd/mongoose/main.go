// Mongoose fills the two databases of examples/mongoose: the old application's documents, and the new one's empty tables.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/ferry-migrate/ferry/dev/internal/mongoose"
	"github.com/ferry-migrate/ferry/dev/internal/tool"
)

func main() {
	seed := flag.Uint64("seed", 1, "picks the documents")
	scale := flag.Float64("scale", 1, "thousands of documents, roughly")
	flag.Parse()
	tool.Main(func(ctx context.Context, _ string) error {
		for _, name := range []string{"MONGO_URL", "MONGO_DATABASE", "DATABASE_URL"} {
			if os.Getenv(name) == "" {
				return fmt.Errorf("%s is not set; see examples/mongoose/README.md", name)
			}
		}
		client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGO_URL")))
		if err != nil {
			return err
		}
		defer func() { _ = client.Disconnect(ctx) }()
		source := client.Database(os.Getenv("MONGO_DATABASE"))
		names, err := source.ListCollectionNames(ctx, bson.D{})
		if err != nil {
			return err
		}
		if len(names) > 0 {
			return errors.New("MONGO_DATABASE has collections; name a new database")
		}
		if err := createTables(ctx); err != nil {
			return fmt.Errorf("creating the tables: %w", err)
		}
		return mongoose.Generate(ctx, source, *seed, *scale)
	})
}

func createTables(ctx context.Context) error {
	schema, err := mongoose.Schema()
	if err != nil {
		return err
	}
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, schema)
	return err
}
