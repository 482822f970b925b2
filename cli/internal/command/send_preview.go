package command

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/effect"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/cli/internal/work"
	"github.com/ferry-migrate/ferry/core"
)

type previewCommand struct {
	planFlags
	Samples uint16 `default:"3" placeholder:"N" help:"Show so many requests of each target (default 3)."`
	Again   bool   `help:"Also send the rows that have a receipt from an earlier run."`
}

// previewed is a preview as it is shown. It has no digest if a run of it would fail.
type previewed struct {
	Digest string          `json:"digest,omitempty"`
	Flows  []previewedFlow `json:"flows"`
	Causes []record.Group  `json:"causes"`
}

type previewedFlow struct {
	Flow string `json:"flow"`
	effect.Summary
	Filtered int64 `json:"filtered"`
	Rejected int64 `json:"rejected"`
}

func (c *previewCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(c.Param); err != nil {
		return err
	}
	p, err := s.plan(ctx, c.planFlags, true)
	if err != nil {
		return err
	}
	if len(sendingFlows(p)) == 0 {
		s.next = s.command("run")
		return diag.List{diag.New(diag.Usage, diag.Position{}, "no flow sends to an API, so there is nothing to preview or approve")}
	}
	if _, err := s.makeWorkDir(); err != nil {
		return err
	}
	s.next = s.command("preview")
	s.connections.Hosts.Warn = s.warnOfRetry
	shown, drafts, err := c.draftAll(ctx, s, p)
	problems := judgePreview(p, shown.Flows)
	if err != nil || problems.HasErrors() {
		s.connections.Hosts.Discard(ctx, drafts)
	} else if shown.Digest, err = s.connections.Hosts.Seal(ctx, drafts); err != nil {
		return s.connections.ExplainStore(err)
	}
	if err != nil {
		return err
	}
	s.redactor.Protect(shown.Digest)
	next := s.command("run", "--approve", shown.Digest)
	if err := s.result("preview", shown, func(w io.Writer) { shown.write(w, next) }); err != nil {
		return err
	}
	return s.check(problems)
}

// draftAll returns the drafts that it stored, even with an error.
func (c *previewCommand) draftAll(ctx context.Context, s *session, p *plan.Plan) (shown previewed, drafts []effect.Target, err error) {
	pool, removeScratch := s.pool(filepath.Join(s.workDir(), "preview-"+rand.Text()))
	defer removeScratch()
	if err := os.MkdirAll(pool.Scratch, 0o700); err != nil {
		return shown, nil, notWritten("the work directory", err)
	}
	var causes record.Causes
	for _, flow := range sendingFlows(p) {
		one, err := c.draft(ctx, s, pool, p, flow, &causes)
		if one.Book.Name != "" {
			drafts = append(drafts, one.Target)
		}
		if err != nil {
			return shown, drafts, diag.Explain(err, diag.StepFailed, flow.Config.Name.At, "could not preview flow `%s`", flow.Name)
		}
		one.Book = core.Book{}
		shown.Flows = append(shown.Flows, one)
	}
	shown.Causes = causes.Groups()
	return shown, drafts, nil
}

func (c *previewCommand) draft(ctx context.Context, s *session, pool *work.Pool, p *plan.Plan, flow *plan.Flow, causes *record.Causes) (previewedFlow, error) {
	shown := previewedFlow{Flow: flow.Name}
	phase := s.board.Start("previewing "+flow.Name, "records", flow.Driver().Entity.Rows)
	defer phase.End()
	// Ids are given for good now, since the run must build the very same requests.
	transformer, err := pool.Open(ctx, p, flow, s.connections.Store)
	if err != nil {
		return shown, err
	}
	defer transformer.Close()
	sorter := spill.NewSorter(pool.Scratch, pool.SortMemory(2))
	defer sorter.Close()

	sink, target := s.hostOf(flow), &flow.Targets[0]
	draft := sink.NewDraft(target, sorter, effect.DraftOptions{Again: c.Again, Samples: int(c.Samples), Refuse: func(key, cause string) {
		shown.Rejected++
		causes.Add(flow.Name, core.Rejection{Key: key, Target: target.Spec.Name, Cause: record.Cause(errors.New(cause), s.redactor)})
	}})
	var mu sync.Mutex
	err = pool.Shape(ctx, flow, transformer, func(result *shape.Result) error {
		record.Screen{Flow: flow, Sink: sink}.Apply(result)
		phase.Add(int64(result.Source.Rows))
		mu.Lock()
		defer mu.Unlock()
		for _, reject := range result.Rejected {
			causes.Add(flow.Name, record.Letter(flow.Program, result.Source, reject, s.redactor))
		}
		shown.Filtered += int64(len(result.Filtered))
		shown.Rejected += int64(len(result.Rejected))
		return draft.Add(result.Rows[0].Batch)
	})
	if err == nil {
		shown.Summary, err = draft.Store(ctx)
	}
	return shown, err
}

// judgePreview gives an error for each flow whose run would fail, so that it never begins to send.
func judgePreview(p *plan.Plan, flows []previewedFlow) (problems diag.List) {
	for _, flow := range flows {
		policy := p.Flow(flow.Flow).Config
		if breach := policyBreach("nothing can be approved", policy, flow.Rejected); breach != nil {
			problems.Add(breach...)
		} else if flow.Rejected > 0 {
			problems.Add(diag.New(diag.PreviewRejects, policy.Name.At, "flow `%s` will set %s aside, unsent", flow.Flow, report.Plural(flow.Rejected, "record")))
		}
	}
	return problems
}

func (p previewed) write(w io.Writer, next string) {
	rows := [][]string{{"flow", "operation", "requests", "objects at most", "already sent", "unknown", "filtered", "rejected"}}
	for _, flow := range p.Flows {
		row := []string{flow.Flow, string(flow.Operation)}
		for _, n := range []int64{flow.Requests, flow.Footprint, flow.Sent, flow.Unknown, flow.Filtered, flow.Rejected} {
			row = append(row, humanize.Comma(n))
		}
		rows = append(rows, row)
	}
	report.WriteTable(w, rows)
	line := func(format string, args ...any) { _, _ = fmt.Fprintln(w, diag.Printable(fmt.Sprintf(format, args...))) }
	for _, flow := range p.Flows {
		line("")
		line("%s: to %s, as %s", flow.Flow, flow.Address, flow.Account)
		for _, sample := range flow.Samples {
			line("  %s %s", sample.Method, sample.Address)
			for _, name := range slices.Sorted(maps.Keys(sample.Header)) {
				line("    %s: %s", name, sample.Header[name])
			}
			if sample.Body != "" {
				line("    %s", sample.Body)
			}
		}
	}
	if line(""); len(p.Causes) > 0 {
		report.WriteCauses(w, p.Causes)
		line("")
	}
	if line("nothing was sent"); p.Digest != "" {
		line("digest %s", p.Digest)
		line("next: %s", next)
	}
}
