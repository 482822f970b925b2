package command

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/settle"
	"github.com/ferry-migrate/ferry/core"
)

type adjustedCommand struct {
	runArgument
}

func (c *adjustedCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	return s.EachAdjusted(ctx, c.RunID, func(one settle.Adjusted) error {
		cause := s.redactor.String(one.Cause)
		if !s.json {
			line := fmt.Sprintf("%s: flow `%s`, record %s: %s%s", one.Kind, one.Flow, one.Key, record.Place(one.Target, one.Column), cause)
			return s.writeData([]byte(diag.Printable(line) + "\n"))
		}
		var row json.RawMessage
		if one.Row != "" {
			row = keyAsJSON(one.Row)
		}
		return s.exportData(struct {
			Flow   string          `json:"flow"`
			Key    json.RawMessage `json:"key"`
			Kind   string          `json:"kind"`
			Target string          `json:"target"`
			Row    json.RawMessage `json:"row,omitempty"`
			Column string          `json:"column"`
			Cause  string          `json:"cause"`
		}{one.Flow, keyAsJSON(one.Key), one.Kind, one.Target, row, one.Column, cause})
	})
}

// keyAsJSON makes a string of a key that was too long to keep whole.
func keyAsJSON(key string) json.RawMessage {
	if !json.Valid([]byte(key)) {
		return core.AppendJSONString(nil, []byte(key))
	}
	return json.RawMessage(key)
}
