package sink

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

func TestTheServerRefusesABulkDeleteAfterItsPermit(t *testing.T) {
	url, err := server.ParseURL(os.Getenv("FERRY_TEST_MONGO_URL"), "")
	if err != nil {
		t.Fatal("FERRY_TEST_MONGO_URL must name a server: ", err)
	}
	db := server.Open(url, "ferry_test_"+rand.Text()[:12], 0)
	t.Cleanup(func() {
		if err := errors.Join(db.Write(context.Background(), server.Command("dropDatabase", 1)), db.Close()); err != nil {
			t.Error(err)
		}
	})
	collection, stored := server.Collection{Name: "c"}, marshal(server.Command("_id", 1))
	for _, name := range []string{"c", targetRecordsName} { // stamps are computed over a target record
		if err := db.Write(t.Context(), server.Command("insert", name, "documents", bson.A{bson.Raw(stored)})); err != nil {
			t.Fatal(err)
		}
	}
	for _, test := range []struct {
		left time.Duration
		want int64
	}{{-time.Hour, 1}, {time.Hour, 0}} {
		// The writer takes its permit for fresh, as a process does that freezes just before it sends.
		held := &permit{asked: time.Now(), length: longestPermit, until: bson.NewDateTimeFromTime(time.Now().Add(test.left))}
		w := &writer{Sink: Sink{db}, collection: collection, permit: held}
		refusal := w.removeUnchanged(t.Context(), []*document{{bson: stored}})
		if count, err := db.Count(t.Context(), collection, 0); err != nil || count != test.want || (refusal != nil) != (test.want == 1) {
			t.Errorf("with %s left: the delete gave %v, and %d documents remain (%v)", test.left, refusal, count, err)
		}
	}
}
