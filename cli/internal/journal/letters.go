package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// Withhold makes a summary fit for a target's database. It moves the rejected records of a masking flow to the work directory.
func (j *Journal) Withhold(flow *plan.Flow, summary core.WriteSummary) (core.WriteSummary, error) {
	if !flow.Masks || len(summary.Rejections) == 0 {
		return summary, nil
	}
	summary.Rejections = slices.Clone(summary.Rejections)
	file, masksKey := rand.Text(), flow.MasksAny(flow.MainSource().Entity.Key)
	var records []json.RawMessage
	for i := range summary.Rejections {
		letter := &summary.Rejections[i]
		if letter.Record != nil {
			letter.KeptIn, records = fmt.Sprint(file, "#", len(records)), append(records, letter.Record)
		}
		if letter.Record, letter.Cause = nil, j.Privacy.Key.Seal(letter.Cause); masksKey {
			letter.Key = j.Privacy.Key.Seal(letter.Key)
		}
	}
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(records)
	if err == nil {
		err = os.MkdirAll(j.Privacy.Dir, 0o700)
	}
	if err == nil { // not synced, since a record that is lost can be read from the source
		err = os.WriteFile(filepath.Join(j.Privacy.Dir, file), encoded.Bytes(), 0o600)
	}
	if err != nil {
		return core.WriteSummary{}, diag.NotWritten("the rejected records", err)
	}
	return summary, nil
}

// RecordDone is [core.PartitionStore.RecordDone].
func (j *Journal) RecordDone(ctx context.Context, lease core.Lease, summary core.WriteSummary) (err error) {
	if j.Privacy.Exposed {
		if summary, err = j.Withhold(j.Plan.Flow(lease.Flow), summary); err != nil {
			return err
		}
	}
	return j.Store.RecordDone(ctx, lease, summary)
}

// KeptRecords returns a function that gives a dead letter's record, or nil if it was withheld and is not in this work directory.
func (j *Journal) KeptRecords() func(core.Rejection) json.RawMessage {
	var loaded string
	var records []json.RawMessage
	return func(letter core.Rejection) json.RawMessage {
		file, place, kept := strings.Cut(letter.KeptIn, "#")
		if !kept {
			return letter.Record
		}
		if file != loaded {
			loaded, records = file, nil
			content, err := os.ReadFile(filepath.Join(j.Privacy.Dir, filepath.Base(file)))
			if err != nil || gob.NewDecoder(bytes.NewReader(content)).Decode(&records) != nil {
				records = nil
			}
		}
		if i, err := strconv.Atoi(place); err == nil && i >= 0 && i < len(records) {
			return records[i]
		}
		return nil
	}
}
