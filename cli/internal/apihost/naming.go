package apihost

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// A send log knows a created row by its key or its values. If a flow came to give others, every row
// would look new, so each flow's way of naming its rows is stored beside the send log.

// naming says how a flow's created rows are recognised in the send log: by their key, or by all their values. If
// the flow's key or columns changed, every row would look new and be sent again. So the naming is stored, and a
// preview refuses another.
func naming(target *core.TargetPlan) string {
	if len(target.Key) > 0 {
		return "the key (" + strings.Join(slices.Sorted(slices.Values(target.Key)), ", ") + ")"
	}
	var names []string
	for _, column := range target.Columns {
		names = append(names, column.Name)
	}
	slices.Sort(names)
	return "the values of (" + strings.Join(names, ", ") + ")"
}

// storedNaming returns how a flow named its rows when it last sent to an address; "" if it never has.
func (e *Env) storedNaming(ctx context.Context, address, flow string) (stored core.Entry, was string, err error) {
	key := core.EntryKey(sha256.Sum256([]byte(digestOf([]byte(address)) + flow)))
	entries, err := e.namings().get(ctx, key)
	if err != nil {
		return stored, "", err
	}
	was, err = decode[string](entries[0])
	return core.Entry{Key: key, Stamp: entries[0].Stamp}, was, err
}

func (e *Env) namings() book { return book{core.Book{Name: "namings"}, e} }

func (s *Sink) checkNaming(ctx context.Context, address string, target *core.TargetPlan) error {
	_, was, err := s.env.storedNaming(ctx, address, target.Spec.Flow)
	if err != nil || was == "" || was == naming(target) || s.operations[target.Spec.Name] != registry.Create {
		return err
	}
	return s.env.sendLogOf(address).scan(ctx, core.EntryKey{}, func(entries []core.Entry) error {
		for _, stored := range entries {
			if e, err := decode[entry](stored); err != nil || e.State != Unsent {
				return diag.List{diag.New(diag.PreviewOutdated, diag.Position{},
					"the rows that flow `%s` has sent are known by %s, and would not be recognized by %s", target.Spec.Flow, was, naming(target)).
					WithHelp("put that back; or, to send every row anew, pass --again")}
			}
		}
		return nil
	})
}

func (s *Sink) saveNaming(ctx context.Context, address string, target *core.TargetPlan) error {
	stored, was, err := s.env.storedNaming(ctx, address, target.Spec.Flow)
	if err == nil && was != naming(target) && s.operations[target.Spec.Name] == registry.Create {
		_, err = s.env.namings().swap(ctx, change(stored.Key, stored.Stamp, naming(target)))
	}
	return err
}
