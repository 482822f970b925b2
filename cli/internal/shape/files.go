package shape

import (
	"context"
	"errors"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape/join"
	"github.com/ferry-migrate/ferry/core"
)

// ReadsFiles reports whether the flow calls gridfs, which reads from the main source's connection.
func (p *Program) ReadsFiles() bool { return p.readsFiles }

// checkFiles refuses gridfs where the main source's source has no files, and reports whether the flow calls it.
func (c *compiler) checkFiles() bool {
	places, connection := surveyFlow(c.flow).fileReads, c.flow.From[0].Connection
	if _, ok := c.sources[connection].(core.FileReader); !ok && len(places) > 0 {
		c.report(diag.New(diag.NameOutOfScope, places[0], "`gridfs` reads from the connection of the flow's main source, and `%s` stores no files", connection))
	}
	return len(places) > 0
}

// readFile reads a GridFS file, and charges its size to the pass's memory allowance.
func (p *pass) readFile(ctx context.Context, request core.FileRequest) ([]byte, error) {
	request.MaxBytes = min(p.room, largestRecord)
	file, err := p.env.ReadFile(ctx, request)
	switch {
	case errors.Is(err, core.ErrFileTooLarge):
		return nil, join.ErrNoRoom
	case err != nil:
		return nil, err
	}
	return file, p.spend(int64(len(file)))
}
