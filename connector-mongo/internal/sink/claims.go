package sink

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// What the sink keeps in the user's database, and the version of its format.
const (
	claimsName   = server.OwnPrefix + "_targets"
	attemptsName = server.OwnPrefix + "_attempts"
	parentIndex  = server.OwnPrefix + "_parent"
	format       = 1
)

// stagingName is the same in every run, so that a run drops what an abandoned one left.
func stagingName(target string) string {
	hash := sha256.Sum256([]byte(target))
	return fmt.Sprintf("%s_staging_%x", server.OwnPrefix, hash[:8])
}

// claim says which run last loaded a target.
type claim struct {
	Target string `bson:"_id"`
	Format int    `bson:"format"`
	Run    string `bson:"run"`
	// Turn counts the changes, so that one that comes late, from a process that has died, finds nothing to replace.
	Turn int64 `bson:"turn"`
	// UUID is that of the collection that the run loads, once that is ready. A staging collection
	// keeps its UUID when it is renamed, so this also tells whether it has been published.
	UUID []byte `bson:"uuid,omitempty"`
	// Owed outlives the run that set it, until some run has finished the collection.
	Owed *owed `bson:"owed,omitempty"`
}

// owed is what a collection that ferry created lacks until it is finished.
type owed struct {
	// UUID is the collection's, or nil while it is being created.
	UUID    []byte         `bson:"uuid,omitempty"`
	Options []byte         `bson:"options"`
	Indexes []server.Index `bson:"indexes"`
}

// survey reads the claims on some targets, and lists them with their staging collections.
func (s Sink) survey(ctx context.Context, targets []string) (server.Catalog, map[string]claim, error) {
	names := slices.Clone(targets)
	for _, target := range targets {
		names = append(names, stagingName(target))
	}
	catalog, err := s.Catalog(ctx, names...)
	var list []claim
	if err == nil && len(targets) > 0 {
		filter := server.Command("filter", server.Command("_id", server.Command("$in", targets)))
		err = s.Find(ctx, server.Collection{Name: claimsName}, filter, server.Pace{}, server.Into(&list))
	}
	if err != nil {
		return nil, nil, s.RefuseIfForbidden(err, "", "readWrite")
	}
	claims := map[string]claim{}
	for _, c := range list {
		if claims[c.Target] = c; c.Format > format {
			return nil, nil, registry.Refusal{{Subject: c.Target, Message: fmt.Sprintf("`%s` was loaded by a newer ferry", c.Target), Help: "use that version"}}
		}
	}
	return catalog, claims, nil
}

// target is a plan, with what the server has for it now.
type target struct {
	*registry.TargetPlan
	detail
	claim claim
	// current is the collection of the target's name, and staging the one beside it. Each may be zero.
	current, staging server.Collection
}

func (s Sink) targets(ctx context.Context, plans []registry.TargetPlan) ([]*target, error) {
	names := make([]string, len(plans))
	for i, plan := range plans {
		names[i] = plan.Spec.Name
	}
	catalog, claims, err := s.survey(ctx, names)
	if err != nil {
		return nil, err
	}
	targets := make([]*target, len(plans))
	for i, name := range names {
		targets[i] = &target{TargetPlan: &plans[i], claim: claims[name], current: catalog[name], staging: catalog[stagingName(name)]}
		if targets[i].detail, err = detailOf(&plans[i]); err != nil {
			return nil, err
		}
	}
	return targets, nil
}

func (t *target) refusal(format string, args ...any) registry.Refusal {
	return registry.Refusal{{Subject: t.Spec.Name, Message: fmt.Sprintf("the collection `%s` ", t.Spec.Name) + fmt.Sprintf(format, args...), Help: "start a new run"}}
}

// loaded returns the collection that a run has prepared, under whichever name it has now.
func (t *target) loaded(run string) (server.Collection, error) {
	switch {
	case t.claim.Run != run && t.claim.Run != "":
		return server.Collection{}, t.refusal("was taken by run %s", t.claim.Run)
	case t.claim.UUID == nil:
		return server.Collection{}, t.refusal("is not claimed by this run in `%s`", claimsName)
	case bytes.Equal(t.staging.UUID, t.claim.UUID):
		return t.staging, nil
	case bytes.Equal(t.current.UUID, t.claim.UUID):
		return t.current, nil
	}
	return server.Collection{}, t.refusal("was dropped or made anew since the run began")
}

var errClaimChanged = errors.New("another process changed its claim")

// setClaim replaces the claim that was read, unless it has changed since.
func (s Sink) setClaim(ctx context.Context, t *target, run string, uuid []byte, owes *owed) error {
	next := claim{Target: t.Spec.Name, Format: format, Run: run, Turn: t.claim.Turn + 1, UUID: uuid, Owed: owes}
	update := server.Command("q", server.Command("_id", next.Target, "run", t.claim.Run, "turn", t.claim.Turn), "u", next, "upsert", true)
	err := s.Write(ctx, server.Command("update", claimsName, "updates", bson.A{update}))
	if server.HasCode(err, server.CodeDuplicateKey) {
		return errClaimChanged
	}
	t.claim = next
	return err
}

// markBegun records an attempt before it writes anything, and reports whether it is the partition's first.
func (s Sink) markBegun(ctx context.Context, target string, lease registry.Lease) (first bool, err error) {
	id := server.Command("target", target, "run", lease.Run, "flow", lease.Flow, "partition", int64(lease.Index))
	err = s.Write(ctx, server.Command("insert", attemptsName, "documents", bson.A{server.Command("_id", id, "format", format)}))
	if server.HasCode(err, server.CodeDuplicateKey) {
		update := server.Command("q", server.Command("_id", id), "u", server.Command("$max", server.Command("epoch", lease.Epoch)))
		return false, s.Write(ctx, server.Command("update", attemptsName, "updates", bson.A{update}))
	}
	return true, err
}

// repeat is the mark of a partition that was begun more than once.
type repeat struct {
	ID struct {
		Partition int `bson:"partition"`
	} `bson:"_id"`
	// Epoch is the highest of the attempts after the first.
	Epoch int64 `bson:"epoch"`
}

func (s Sink) repeats(ctx context.Context, run, flow string) (list []repeat, err error) {
	filter := server.Command("_id.run", run, "_id.flow", flow, "epoch", server.Command("$exists", true))
	err = s.Find(ctx, server.Collection{Name: attemptsName}, server.Command("filter", filter), server.Pace{}, server.Into(&list))
	return list, err
}

// forgetAttempts removes the marks that a run made for a target.
func (s Sink) forgetAttempts(ctx context.Context, target, run string) error {
	return s.deleteAll(ctx, server.Collection{Name: attemptsName}, server.Command("_id.target", target, "_id.run", run))
}

func (s Sink) deleteAll(ctx context.Context, from server.Collection, filter bson.D) error {
	return from.Explain(s.Write(ctx, from.Pin(server.Command("delete", from.Name, "deletes", bson.A{server.Command("q", filter, "limit", 0)}))))
}

func (s Sink) drop(ctx context.Context, collection server.Collection) error {
	if collection.Name == "" {
		return nil
	}
	return s.Write(ctx, collection.Pin(server.Command("drop", collection.Name)))
}
