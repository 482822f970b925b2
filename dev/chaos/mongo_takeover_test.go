//go:build unix

package chaos

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// freezer holds back the first request that matches a pattern.
type freezer struct {
	*shop
	held    atomic.Bool
	release func()
}

func (s *shop) freezeAt(pattern string) *freezer {
	land := make(chan struct{})
	f := &freezer{shop: s, release: sync.OnceFunc(func() { close(land) })}
	s.t.Cleanup(f.release)
	matches := regexp.MustCompile(pattern).MatchString
	s.connect(func(r request) verdict {
		if matches(r.text) && !f.held.Swap(true) {
			<-land
		}
		return deliver
	})
	return f
}

// start freezes a command while that request is on its way. wake delivers the request, and waits for the command's end.
func (f *freezer) start(args ...string) (wake func() testkit.Result) {
	frozen := f.project.Start(args...)
	frozen.Await("the request", f.held.Load)
	f.project.Freeze(frozen)
	return func() testkit.Result {
		f.release()
		pause(100)
		frozen.Signal(syscall.SIGCONT)
		return frozen.Wait()
	}
}

// onceFree repeats a command while it is refused because the frozen process still counts as live.
func (s *shop) onceFree(args ...string) testkit.Result {
	live := regexp.MustCompile("F0803|F0409")
	for {
		if result := s.project.Run(args...); !live.MatchString(result.String()) {
			return result.WantExit(0)
		}
		pause(200)
	}
}

// ordersOnly has the shop's orders loaded by key, with some text beside each.
func (s *shop) ordersOnly(mode, text string) {
	s.project.Write(map[string]string{
		"flows/shop.yaml": "flows: [{name: orders, from: source.orders, sink: target, mode: " + mode +
			`, to: {orders: {key: [_id], columns: {_id: _id, customer: "'` + text + `'"}}}}]`,
	})
}

func (s *shop) wantOrders(text string) {
	s.t.Helper()
	s.sameLines("orders", slices.Repeat([]string{text}, orderCount), s.target.rows("orders", "customer"))
}

func TestAMongoRunThatWasTakenOverChangesNothing(t *testing.T) {
	t.Parallel()
	for mode, request := range map[string]string{"replace": `^renameCollection .*"to": "[^"]*\.orders"`, "upsert": "^update orders "} {
		t.Run(mode, func(t *testing.T) {
			shop := newShop(t, scenario{postgres, mongo, "insert", "file", ""})
			insert(shop.target, "orders", []bson.M{{"_id": 1}})
			shop.ordersOnly(mode, "earlier")
			wake := shop.freezeAt(request).start("run")
			shop.ordersOnly(mode, "later")
			shop.onceFree("run")
			wake().WantExit(exitRefused)
			shop.wantOrders("later")
		})
	}
}

func TestAMongoUndoThatWasTakenOverChangesNothing(t *testing.T) {
	t.Parallel()
	for name, request := range map[string]string{"emptied": "^delete orders ", "dropped": `^(drop orders |renameCollection \S*\.orders )`} {
		t.Run(name, func(t *testing.T) {
			shop := newShop(t, scenario{postgres, mongo, "insert", "file", ""})
			if name == "emptied" {
				check(t, shop.target.mongo.Database.CreateCollection(t.Context(), "orders"))
			}
			shop.ordersOnly("upsert", "earlier")
			freezer := shop.freezeAt(request)
			run := shop.project.Run("run").WantExit(0).RunID()
			wake := freezer.start("undo", run, "--yes")
			shop.onceFree("undo", run, "--yes")
			shop.ordersOnly("upsert", "later")
			shop.onceFree("run")
			if result := wake(); result.Exit == 0 {
				t.Errorf("the undo that woke did not notice:\n%s", result)
			}
			shop.wantOrders("later")
		})
	}
}

// The run is killed with a record's parent written, and its child, which the server will refuse, on its way.
func TestAMongoUpsertThatIsKilledLeavesARejectedRecordAlone(t *testing.T) {
	t.Parallel()
	shop := newShop(t, scenario{postgres, mongo, "upsert", "file", ""})
	shop.oneAtATime()
	validator := bson.M{"$or": bson.A{bson.M{"_id.order_id": bson.M{"$ne": 1}}, bson.M{"sku": "old"}}}
	check(t, shop.target.mongo.Database.RunCommand(t.Context(), bson.D{{Key: "collMod", Value: "items"}, {Key: "validator", Value: validator}}).Err())
	first := func() (documents []string) {
		for collection, path := range map[string]string{"orders": "_id", "items": "_id.order_id"} {
			var found []bson.Raw
			cursor, err := shop.target.mongo.Database.Collection(collection).Find(t.Context(), bson.M{path: 1})
			check(t, err)
			check(t, cursor.All(t.Context(), &found))
			documents = append(documents, fmt.Sprint(found))
		}
		return slices.Sorted(slices.Values(documents))
	}
	before := first()

	freezer := shop.freezeAt("^update items ")
	killed := shop.project.Start("run")
	killed.Await("the children", freezer.held.Load)
	killed.Kill()
	if slices.Equal(first(), before) {
		t.Fatal("the parent had not been written")
	}
	shop.onceFree("resume", killed.RunID())
	freezer.release()
	pause(100)
	shop.sameLines("the rejected order", before, first())
}
