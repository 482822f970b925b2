package engine

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
)

// sequences asks the sources of a sink's flows where their sequences stand, now that all is read.
func (r *runner) sequences(ctx context.Context, sink string) (map[string]map[string]int64, error) {
	read := map[string][]core.Entity{}
	for _, flow := range r.plan.Into(sink) {
		if mainSource := flow.MainSource(); mainSource.WrittenBy == "" {
			read[mainSource.Connection] = append(read[mainSource.Connection], mainSource.Entity)
		}
	}
	positions := map[string]map[string]int64{}
	for name, entities := range read {
		c := r.pipe.Connections.Get(name)
		reader, ok := c.Source.(core.SequenceReader)
		if !ok {
			continue
		}
		err := r.pipe.Ask(ctx, name, "reading the sequences of "+name, func(ctx context.Context) (err error) {
			positions[name], err = reader.Sequences(ctx, entities)
			return err
		})
		if err != nil {
			return nil, diag.Explain(err, diag.StepFailed, c.At, "could not read the sequences of `%s`", name)
		}
	}
	return positions, nil
}
