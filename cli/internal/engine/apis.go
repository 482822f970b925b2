package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/apihost/apirun"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

func (e *Engine) apis(j *journal.Journal) apirun.Run {
	return apirun.Run{
		Journal: j, Connections: e.Connections, Redactor: e.Redactor, Log: e.Log, Liveness: liveness,
		MakeDir: func() (string, error) { return e.WorkDir.Make(RunsDir, j.Run) },
	}
}

// buildReport is [report.Build] with the counts of sends.
func (e *Engine) buildReport(ctx context.Context, j *journal.Journal, live bool) (*report.Report, error) {
	r, err := report.Build(ctx, j, live)
	if err != nil {
		return nil, err
	}
	return r, e.apis(j).CountSends(ctx, r)
}

// liveness tells whether a process may still be sending, by its lock file. A process removes that file only after it has stopped.
func liveness(owner core.Owner) apihost.Liveness {
	if host, err := os.Hostname(); err != nil || owner.Host != host || owner.Lock == "" {
		return apihost.Unseen
	}
	if _, err := os.Stat(owner.Lock); errors.Is(err, fs.ErrNotExist) || !isLive(core.RunInfo{Owner: &owner}) {
		return apihost.Gone
	}
	return apihost.Alive
}

// Preview stores the requests that a run would send, passes them to show, and fails if the run would.
func (e *Engine) Preview(ctx context.Context, planning PlanOptions, options apirun.PreviewOptions, show func(apirun.Previewed) error) error {
	p, err := e.Plan(ctx, planning)
	if err != nil {
		return err
	}
	if !apirun.Sends(p) {
		return diag.Then(diag.List{diag.New(diag.Usage, diag.Position{}, "no flow sends to an API, so there is nothing to preview or approve")}, "run")
	}
	dir, err := e.WorkDir.Make()
	if err != nil {
		return err
	}
	pipe := e.pipeline(filepath.Join(dir, "preview-"+rand.Text()))
	defer pipe.Close()
	shown, problems, err := apirun.Preview(ctx, pipe, p, options)
	if err == nil {
		err = show(shown)
	}
	if err == nil {
		err = e.check(problems)
	}
	return diag.Then(err, "preview")
}

// EachSend visits the approved rows of a run.
func (e *Engine) EachSend(ctx context.Context, run string, visit func(*apihost.Send) error) error {
	j, _, err := e.OpenRun(ctx, run)
	if err != nil {
		return err
	}
	return e.apis(j).EachSend(ctx, func(_ string, send *apihost.Send) error { return visit(send) })
}

// Resolve records whether unknown sends were applied.
func (e *Engine) Resolve(ctx context.Context, run string, finding apirun.Finding) (resolved apirun.Resolved, err error) {
	j, _, err := e.OpenRun(ctx, run)
	if err != nil {
		return resolved, err
	}
	err = e.own(ctx, j, diag.RunLive, func(ctx context.Context, _ *pipeline.Pipeline) (err error) {
		resolved, err = e.apis(j).Resolve(ctx, finding)
		return err
	})
	return resolved, diag.Then(err, "sends", "--unknown", j.Run)
}
