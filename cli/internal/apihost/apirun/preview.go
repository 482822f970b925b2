package apirun

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/dryrun"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/record"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/cli/internal/spill"
	"github.com/ferry-migrate/ferry/core"
)

// Previewed is a preview as it is shown. It has no digest if a run of it would fail.
type Previewed struct {
	Digest string          `json:"digest,omitempty"`
	Flows  []PreviewedFlow `json:"flows"`
	Causes []record.Group  `json:"causes"`
}

// PreviewedFlow is one flow's part of a preview.
type PreviewedFlow struct {
	Flow string `json:"flow"`
	apihost.Summary
	Filtered int64 `json:"filtered"`
	Rejected int64 `json:"rejected"`
}

// PreviewOptions say what a preview holds.
type PreviewOptions struct {
	// Samples is how many requests of each target to show.
	Samples int
	// Again also takes the rows that have a receipt from an earlier run.
	Again bool
}

// Sends reports whether any flow of a plan sends to an API.
func Sends(p *plan.Plan) bool { return len(sendingFlows(p)) > 0 }

// Preview stores the requests that a run would send, unless the problems that it returns would fail that run.
func Preview(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, options PreviewOptions) (Previewed, diag.List, error) {
	hosts := pipe.Connections.Hosts
	hosts.Log = pipe.Log
	shown, drafts, err := options.draftAll(ctx, pipe, p)
	problems := judgePreview(p, shown.Flows)
	if err != nil || problems.HasErrors() {
		hosts.Discard(ctx, drafts)
	} else if shown.Digest, err = hosts.StorePreview(ctx, drafts); err != nil {
		err = pipe.Connections.ExplainStore(err)
	}
	return shown, problems, err
}

// draftAll returns the drafts that it stored, even with an error.
func (o PreviewOptions) draftAll(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan) (shown Previewed, drafts []apihost.Target, err error) {
	if err := os.MkdirAll(pipe.Scratch, 0o700); err != nil {
		return shown, nil, diag.NotWritten("the work directory", err)
	}
	var causes record.Causes
	for _, flow := range sendingFlows(p) {
		one, err := o.draft(ctx, pipe, p, flow, &causes)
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

func (o PreviewOptions) draft(ctx context.Context, pipe *pipeline.Pipeline, p *plan.Plan, flow *plan.Flow, causes *record.Causes) (PreviewedFlow, error) {
	shown := PreviewedFlow{Flow: flow.Name}
	phase := pipe.Progress.Start("previewing "+flow.Name, "records", flow.MainSource().Entity.Rows)
	defer phase.End()
	// Ids are given for good now, since the run must build the very same requests.
	transformer, err := pipe.Open(ctx, p, flow, pipe.GivingIDs(p))
	if err != nil {
		return shown, err
	}
	defer transformer.Close()
	sorter := spill.NewSorter(pipe.Scratch, pipe.SortMemory(2))
	defer sorter.Close()

	sink, target := hostOf(pipe.Connections, flow), &flow.Targets[0]
	draft := sink.NewDraft(target, sorter, apihost.DraftOptions{Again: o.Again, Samples: o.Samples, Refuse: func(key, cause string) {
		shown.Rejected++
		causes.Add(flow.Name, core.Rejection{Key: key, Target: target.Spec.Name, Cause: record.Cause(errors.New(cause), pipe.Redactor)})
	}})
	var mu sync.Mutex
	err = pipe.Shape(ctx, flow, transformer, func(result *shape.Result) error {
		record.Screen{Flow: flow, Sink: sink}.Apply(result)
		phase.Add(int64(result.Source.Rows))
		mu.Lock()
		defer mu.Unlock()
		for _, reject := range result.Rejected {
			causes.Add(flow.Name, record.DeadLetter(flow.Program, result.Source, reject, pipe.Redactor))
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
func judgePreview(p *plan.Plan, flows []PreviewedFlow) (problems diag.List) {
	for _, flow := range flows {
		policy := p.Flow(flow.Flow).Config
		if breach := dryrun.PolicyBreach("nothing can be approved", policy, flow.Rejected); breach != nil {
			problems.Add(breach...)
		} else if flow.Rejected > 0 {
			problems.Add(diag.New(diag.PreviewRejects, policy.Name.At, "flow `%s` will reject %s without sending", flow.Flow, report.Plural(flow.Rejected, "record")))
		}
	}
	return problems
}
