package settle

import (
	"bytes"
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/shape/rowcode"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
)

// sourceKeys proves that no two records of a flow have the same key, where the source can't promise that: in a sharded
// collection, say, or one whose `_id` has mixed types. Verdicts are found by a record's key, and ties are broken by it.
type sourceKeys struct {
	flow   *plan.Flow
	sorter *spill.Sorter
}

// add sorts in the keys of a result's records. A filtered record gets no verdict, so its key may repeat.
func (k sourceKeys) add(result *shape.Result, rejected []int32) error {
	if entity := &k.flow.MainSource().Entity; entity.KeyUnique || len(entity.Key) == 0 {
		return nil
	}
	filtered := make([]bool, result.Source.Rows)
	for _, at := range result.Filtered {
		filtered[at] = true
	}
	var key, ordered []byte
	for at := range filtered {
		key = k.flow.Program.AppendKey(key[:0], result.Source, at)
		if unreadable := string(key) == "null" && slices.Contains(rejected, int32(at)); unreadable || filtered[at] {
			continue
		}
		ordered = rowcode.AppendOrderedJSON(ordered[:0], key)
		if err := k.sorter.Add(ordered, record.Name(key)); err != nil {
			return err
		}
	}
	return nil
}

// refuseRepeats names the first key that two records have.
func (k sourceKeys) refuseRepeats(ctx context.Context) error {
	var last []byte
	return k.sorter.Drain(ctx, func(ordered, name []byte) error {
		if !bytes.Equal(ordered, last) {
			last = append(last[:0], ordered...)
			return nil
		}
		return diag.List{diag.New(diag.StepFailed, k.flow.Config.From[0].At,
			"two records of `%s` have the key %s, so `references` and `dedupe` can't tell them apart in flow `%s`", k.flow.MainSource().Entity.Name, name, k.flow.Name).
			WithHelp("delete one of them, give it another key, or leave it out with `where:`")}
	})
}
