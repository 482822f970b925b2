package apirun

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/report"
)

// Checks gives the report what the state store knows of a run's sends and pages.
// It is an error if a send is still unknown.
func (r Run) Checks(ctx context.Context) ([]journal.Check, error) {
	receipts, err := r.receiptChecks(ctx)
	if err != nil {
		return nil, err
	}
	pages, err := r.pageChecks(ctx)
	return append(receipts, pages...), err
}

// sendTally counts one flow's approved rows.
type sendTally struct {
	states   map[apihost.State]int64
	resolved int64
	unknown  []string
}

func (r Run) receiptChecks(ctx context.Context) (checks []journal.Check, err error) {
	flows, tallies := sendingFlows(r.Plan), map[string]*sendTally{}
	if len(flows) == 0 {
		return nil, nil
	}
	for _, flow := range flows {
		tallies[flow.Name] = &sendTally{states: map[apihost.State]int64{}}
	}
	err = r.EachSend(ctx, func(flow string, send *apihost.Send) error {
		t := tallies[flow]
		if t.states[send.State]++; send.State == apihost.Unknown {
			t.unknown = append(t.unknown, send.Key)
		} else if send.State == apihost.Sent && send.By == apihost.ByPerson {
			t.resolved++
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	accounts, err := r.Accounts(ctx)
	if err != nil {
		return nil, r.Connections.ExplainStore(err)
	}
	var unknown diag.List
	for _, flow := range flows {
		// A claimed row that has since changed or left the source is in no partition, so only the send log shows that it
		// is unknown.
		t, target := tallies[flow.Name], flow.Targets[0].Spec.Name
		if len(t.unknown) > 0 {
			unknown.Add(apihost.UnknownSends(r.Journal.Run, target, t.unknown))
		}
		check := t.check(target, accounts[flow.Name].Targets[0].Rows)
		check.Flow = flow.Name
		checks = append(checks, check)
	}
	return checks, unknown.Err()
}

func (t *sendTally) check(target string, written int64) journal.Check {
	sent := t.states[apihost.Sent]
	check := journal.Check{Target: target, Name: "receipts", Outcome: journal.Passed}
	check.Detail = fmt.Sprintf("`%s` has %s for %s", target, report.Plural(sent, "receipt"), report.Plural(written, "row"))
	for _, part := range []struct {
		count int64
		words string
	}{
		{t.resolved, "recorded by `resolve`"},
		{t.states[apihost.Superseded], "since superseded under another preview"},
		{t.states[apihost.Unsent], "approved and not applied, being rejected, changed or gone"},
	} {
		if part.count > 0 {
			check.Detail += "; " + humanize.Comma(part.count) + " " + part.words
		}
	}
	if sent+t.states[apihost.Superseded] < written {
		check.Outcome, check.Code = journal.Broken, diag.ReceiptsMissing
	}
	return check
}

// pageChecks sums up each paged entity, and leaves the evidence of every page beside the report.
func (r Run) pageChecks(ctx context.Context) (checks []journal.Check, err error) {
	var lines bytes.Buffer
	done := map[[2]string]bool{}
	for _, flow := range r.Plan.Flows {
		for _, source := range flow.Sources {
			paged, ok := r.Connections.Get(source.Connection).Source.(*apihost.Source)
			id := [2]string{source.Connection, source.Entity.Name}
			if !ok || done[id] {
				continue
			}
			done[id] = true
			pages, err := paged.Evidence(ctx, source.Entity.Name)
			if err != nil {
				return nil, r.Connections.ExplainStore(err)
			}
			for _, page := range pages {
				line, _ := diag.JSONLine(struct {
					Entity string `json:"entity"`
					apihost.Evidence
				}{id[0] + "." + id[1], page})
				lines.Write(r.Redactor.JSON(line))
			}
			checks = append(checks, describePages(flow.Name, source.Entity.Name, pages)...)
		}
	}
	if lines.Len() == 0 {
		return nil, nil
	}
	dir, err := r.MakeDir()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "pages.jsonl"), lines.Bytes(), 0o600); err != nil {
		return nil, diag.NotWritten("the pages' evidence", err)
	}
	return checks, nil
}

func describePages(flow, entity string, pages []apihost.Evidence) []journal.Check {
	if len(pages) == 0 {
		return nil
	}
	var records, size int64
	for _, page := range pages {
		records, size = records+page.Records, size+page.Bytes
	}
	last, total := pages[len(pages)-1], "the API gave no total to compare"
	if last.Total != nil {
		total = "that is the API's own total"
	}
	checks := []journal.Check{{Flow: flow, Name: "pages", Outcome: journal.Passed, Detail: fmt.Sprintf(
		"`%s` gave %s in %s of %s in all (see pages.jsonl), and %s; the other checks go by these stored pages",
		entity, report.Plural(records, "record"), report.Plural(int64(len(pages)), "page"), report.Plural(size, "byte"), total)}}
	if records > 0 && len(last.Unseen) > 0 {
		checks = append(checks, journal.Check{
			Flow: flow, Name: "fields", Outcome: journal.NotChecked, Code: diag.FieldNeverSeen, Help: "check the spelling against the API's",
			Detail: fmt.Sprintf("no record of `%s` had `%s`, which was read as null", entity, strings.Join(last.Unseen, "` or `")),
		})
	}
	return checks
}
