package source

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// The log is the database's change stream. The server keeps nothing for a run, so the position holds all the state.

var _ registry.Follower = (*Source)(nil)

// shortWindow is an oplog window that a load or a stop may well outlast.
const shortWindow = time.Hour

// position is the cluster time up to which all changes have been applied, and what the deployment was like at that time.
type position struct {
	Time bson.Timestamp `json:"time"`
	// Set is a replica set's identity, which is asked for again whenever the Incarnation changes.
	Incarnation string   `json:"reign,omitempty"`
	Set         string   `json:"set,omitempty"`
	Shards      []string `json:"shards,omitempty"`
	// Replaced has the new identity of each collection that was dropped or replaced since the plan. It is empty for a dropped one.
	Replaced map[string]string `json:"replaced,omitempty"`
	// FieldOrders are by collection; see liveids.go.
	FieldOrders map[string]fieldOrders `json:"spellings,omitempty"`
	// Others are the collections that were there at the start and that no entry reads, under WholeSchema.
	Others []string `json:"others,omitempty"`
}

// whyNotLogged is empty for a collection whose changes the stream shows.
func whyNotLogged(c server.Collection) string {
	switch {
	case c.Kind == server.KindView:
		return fmt.Sprintf("`%s` is a view, and a change stream shows only collections", c.Name)
	case c.Kind == server.KindTimeSeries:
		return fmt.Sprintf("`%s` is a time series, which has no change stream", c.Name)
	case strings.HasPrefix(c.Name, "system."):
		return fmt.Sprintf("`%s` is the server's own, and a change stream leaves those out", c.Name)
	}
	return ""
}

func (s *Source) PlanLog(ctx context.Context, log registry.Log) ([]registry.Coverage, error) {
	head, err := s.committedHead(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := s.start(ctx, log, head); err != nil {
		return nil, err
	}
	state, err := s.InspectLog(ctx, log)
	if err != nil {
		return nil, err
	}
	coverages := make([]registry.Coverage, len(log.Entries))
	for i, entry := range log.Entries {
		detail, err := DetailOf(entry.Entity)
		if err != nil {
			return nil, err
		}
		coverages[i].Level = registry.ByKey
		if reason := whyNotLogged(detail.Collection); reason != "" {
			coverages[i] = registry.Coverage{Level: registry.NotLogged, Reason: reason}
		} else if state.Warning != "" {
			coverages[i].Warnings = []registry.Problem{{Message: state.Warning, Help: "on each member, run: db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 24}); in Atlas, set the minimum oplog window"}}
		}
	}
	return coverages, nil
}

// committedHead returns the end of the log, once a majority has all before it. It refuses a database that can't be watched.
func (s *Source) committedHead(ctx context.Context) (server.Head, error) {
	head, err := s.Head(ctx)
	if err == nil && head.Time.IsZero() {
		return head, registry.Refusal{{
			Message: "a standalone MongoDB server keeps no log of its changes",
			Help:    "make it a replica set of one member: restart it with `--replSet rs0`, and run: rs.initiate()",
		}}
	}
	if err == nil {
		err = s.Watch(head.Time).AwaitStart(ctx)
	}
	if !server.NotAllowed(err) {
		return head, err
	}
	user, err := s.User(ctx)
	if err != nil {
		return head, err
	}
	return head, registry.Refusal{{Message: fmt.Sprintf("the user `%s` may not watch the whole database `%s`", user.Name, s.Name), Help: "run: " + grant(user, "read", s.Name)}}
}

// grant is the statement that gives a user a role.
func grant(user server.User, role, database string) string {
	quoted := func(text string) []byte {
		spelled, _ := json.Marshal(text) // a string always has a JSON form
		return spelled
	}
	return fmt.Sprintf("db.getSiblingDB(%s).grantRolesToUser(%s, [{role: %s, db: %s}])", quoted(user.Database), quoted(user.Name), quoted(role), quoted(database))
}

func (s *Source) OpenLog(ctx context.Context, log registry.Log, _ func(string)) (registry.Position, error) {
	head, err := s.committedHead(ctx)
	if err != nil {
		return nil, err
	}
	s.live.raise(head.Time)
	start, err := s.start(ctx, log, head)
	if err != nil {
		return nil, err
	}
	return json.Marshal(start)
}

// start returns the position at the head. It refuses if the log's entities are no longer as they were discovered.
func (s *Source) start(ctx context.Context, log registry.Log, head server.Head) (p position, _ error) {
	catalog, err := s.Catalog(ctx)
	if err != nil {
		return p, err
	}
	if log.WholeSchema {
		p.Others = unread(log, catalog)
	}
	present := siblings(catalog)
	for _, entry := range log.Entries {
		was, err := DetailOf(entry.Entity)
		if err != nil {
			return p, err
		}
		if problem := unfollowable(was.Collection, catalog); problem != nil {
			return p, registry.Refusal{*problem}
		}
		if log.WholeSchema && was.Siblings != present {
			return p, registry.Refusal{{Message: "the source has gained or lost a collection since the run was planned"}}
		}
	}
	if p.FieldOrders, err = s.fieldOrdersOf(ctx, log, head.Time); err != nil {
		return p, err
	}
	err = s.moveTo(ctx, &p, head)
	return p, err
}

// unfollowable returns a problem if a collection has been replaced by one of another kind or collation, which its flows were not
// planned for.
func unfollowable(was server.Collection, catalog server.Catalog) *registry.Problem {
	switch now, exists := catalog[was.Name]; {
	case !exists || was.Kind != server.KindPlain:
	case now.Kind != was.Kind:
		return &registry.Problem{Subject: was.Name, Message: fmt.Sprintf("`%s` is no longer a plain collection", was.Name)}
	case !now.Option("collation").Equal(was.Option("collation")):
		return &registry.Problem{Subject: was.Name, Message: fmt.Sprintf("`%s` has been made anew with another collation", was.Name)}
	}
	return nil
}

// siblings returns a hash of the names of all of a database's collections and views.
func siblings(catalog server.Catalog) string {
	return hashed(strings.Join(unread(registry.Log{}, catalog), "\x00"))
}

// unread lists the collections and views that none of a log's entries reads.
func unread(log registry.Log, catalog server.Catalog) []string {
	read := make(map[string]bool, len(log.Entries))
	for _, entry := range log.Entries {
		read[entry.Entity.Name] = true
	}
	return slices.DeleteFunc(userNames(catalog), func(name string) bool {
		return read[name] || strings.HasPrefix(name, "tmp.agg_out.") // $out fills such a collection, and then renames it
	})
}

// moveTo advances a position to the head of the log. It fails if some of the changes in between may be lost.
func (s *Source) moveTo(ctx context.Context, p *position, head server.Head) error {
	lost := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", registry.ErrHistoryLost, fmt.Sprintf(format, args...))
	}
	if head.Time.Before(p.Time) {
		return lost("the server's log ends before the last change that was applied, as after a restore")
	}
	for _, shard := range p.Shards {
		if !slices.Contains(head.Shards, shard) {
			return lost("the shard `%s` has been removed, with its oplog", shard)
		}
	}
	if !head.Routed && head.Incarnation != p.Incarnation {
		// A restored replica set accepts a position of any age without an error, so its identity has to be compared.
		set, err := s.SetIdentity(ctx)
		if err != nil {
			return err
		} else if set != "" && p.Set != "" && set != p.Set {
			return lost("the replica set has been made anew")
		}
		p.Incarnation, p.Set = head.Incarnation, set
	}
	p.Time, p.Shards = head.Time, head.Shards
	return nil
}

// Acknowledge does nothing: the oplog has a size of its own, and waits for no reader.
func (*Source) Acknowledge(context.Context, registry.Log, registry.Position) error { return nil }

func (s *Source) InspectLog(ctx context.Context, _ registry.Log) (registry.LogState, error) {
	oplog, err := s.Oplog(ctx)
	state := registry.LogState{Window: oplog.Window}
	if oplog.Full && oplog.Window < shortWindow {
		state.Warning = fmt.Sprintf("the oplog reaches back only %s, and a load or a stop that takes longer loses changes, which only a full sync mends", oplog.Window)
	}
	return state, err
}

func (*Source) CloseLog(context.Context, registry.Log) error { return nil }
