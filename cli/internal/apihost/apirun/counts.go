package apirun

import (
	"context"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// CountSends adds the counts of sends to a report. They come from the send log, which also has the receipts of
// partitions that are not done.
func (r Run) CountSends(ctx context.Context, into *report.Report) error {
	counts := map[string]*report.Sends{}
	for _, flow := range sendingFlows(r.Plan) {
		counts[flow.Name] = &report.Sends{}
	}
	if len(counts) == 0 {
		return nil
	}
	err := r.EachSend(ctx, func(flow string, send *apihost.Send) error {
		switch {
		case send.State == apihost.Unknown:
			counts[flow].Unknown++
		case send.State == apihost.Sent && send.Sender() == r.Journal.Run:
			counts[flow].Sent++
		case send.State == apihost.Sent:
			counts[flow].Skipped++
		}
		return nil
	})
	for i := 0; err == nil && i < len(into.Flows); i++ {
		into.Flows[i].Sends = counts[into.Flows[i].Name]
	}
	return err
}
