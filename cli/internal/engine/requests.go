package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/journal"
	"github.com/ferry-migrate/ferry/cli/internal/limits"
	"github.com/ferry-migrate/ferry/cli/internal/pipeline"
	"github.com/ferry-migrate/ferry/cli/internal/retry"
)

// pollEvery is how often the process that follows a run, and one that asks something of it, look at the state store.
const pollEvery = 100 * time.Millisecond

// longestSilence is how long a requesting process may go without a heartbeat before it counts as gone.
const longestSilence = 2 * time.Second

// cuttingOver labels a cutover's progress. It names the usual cause of a slow one.
const cuttingOver = "cutting over, which waits for open transactions in the source"

// serve carries out a verification or a cutover that another process has requested, if that process is still waiting.
func (f *following) serve(ctx context.Context) error {
	if time.Since(f.polled) < 2*pollEvery {
		return nil
	}
	request, err := limits.Fetch(ctx, f.pipe.Retrier, "reading the run's state", f.journal.Asked)
	waiting := request.ID != "" && request.ID == f.asked.ID && request.Beat != f.asked.Beat
	if f.asked, f.polled = request, time.Now(); err != nil || !waiting {
		return err
	}
	answer := func(answer journal.Answer) error {
		return f.pipe.Retry(ctx, "answering", func(ctx context.Context) error { return f.journal.Answer(ctx, request.ID, answer) })
	}
	// A beat may have come after the answer.
	if earlier, err := f.journal.Answered(ctx, request.ID); err != nil || earlier.Taken {
		return nil
	}
	if err := answer(journal.Answer{Taken: true}); err != nil {
		return err
	}
	if request.Cutover == nil || !f.journal.Following.Verified {
		err = f.verifyLive(ctx)
	}
	if err == nil && request.Cutover != nil {
		f.serving = request.ID
		err = f.cutOver(ctx, *request.Cutover)
	}
	done := journal.Answer{Taken: true, Done: true}
	if err != nil {
		done.Failures = pipeline.Redacted(diag.Explain(err, diag.StepFailed, diag.Position{}, "following failed"), f.pipe.Redactor)
	}
	// A cutover that was given up leaves the run as it was. If its cause stops rounds too, the next round fails.
	givenUp := err != nil && request.Cutover != nil && f.journal.Following.Phase == journal.PhaseFollowing && ctx.Err() == nil
	if unanswered := answer(done); !givenUp {
		return cmp.Or(err, unanswered)
	}
	f.pipe.Log.Warn("not cutting over: " + diag.Printable(err.Error()))
	return nil
}

// stillAsked refuses a cutover if the command that asked for it has ended, since nobody would move the application.
// It runs rounds while it waits for a beat, so that the lag stays small.
func (f *following) stillAsked(ctx context.Context) error {
	var first int64
	for began, looks := time.Now(), 0; f.serving != ""; looks++ {
		request, err := readState(ctx, f.pipe.Retrier, f.journal.Asked)
		if err != nil {
			return err
		}
		if request.ID == f.serving {
			if first = cmp.Or(first, request.Beat); request.Beat != first {
				break
			}
		}
		if looks > 1 && time.Since(began) > longestSilence {
			return blocked("cut over again", "the command that asked for the cutover has stopped waiting for it")
		}
		if _, err := f.Round(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

// request asks the process that follows a run to verify it or cut it over, and waits for the answer. It reports false if there is
// no such process, or if that ends first.
func (e *Engine) request(ctx context.Context, j *journal.Journal, cutover *journal.Cutover) (served bool, _ error) {
	request, moved := journal.Request{ID: rand.Text(), Cutover: cutover}, false
	waitingSince := time.Now() // when the last look found no answer
	doing := "waiting for the process that follows"
	if cutover != nil {
		doing = cuttingOver
	}
	phase := e.Progress.Start(doing, "", 0)
	defer phase.End()
	for {
		var answer journal.Answer
		var live bool
		err := e.retrier().Retry(ctx, "reading the run's state", func(ctx context.Context) error {
			// In this order, so that a process which answers and ends is not taken for one that died.
			info, err := journal.Find(ctx, j.Store, j.Run)
			if live = isLive(info); err == nil {
				answer, err = j.Answered(ctx, request.ID)
			}
			if err == nil {
				err = j.Refresh(ctx)
			}
			if request.Beat++; err == nil && live && !answer.Done {
				err = j.Ask(ctx, request)
			}
			return err
		})
		if err != nil {
			return false, e.Connections.ExplainStore(err)
		}
		if !moved && answer.Taken && j.Following.Phase.Ended() {
			if moved, err = true, e.Observer.Moved(j.Following.Pause); err != nil {
				return true, err
			}
		}
		if !answer.Done {
			waitingSince = time.Now()
		}
		switch {
		case answer.Done && moved && live && time.Since(waitingSince) < longestSilence:
			// That process is about to release the run, and the user's next command should not find it live.
		case answer.Done && answer.Failures != nil:
			return true, answer.Failures
		case answer.Done:
			if j.Header, err = journal.ReadHeader(ctx, j.Store, j.Run); err != nil {
				return true, e.Connections.ExplainStore(err)
			}
			return true, e.present(ctx, j, order{goal: goal{Verify: cutover == nil}}, nil)
		case !live:
			return false, nil
		}
		if err := retry.Sleep(ctx, pollEvery); err != nil {
			return false, err
		}
	}
}

// reach takes a followed run to a goal: through the process that follows it, or by itself if there is none.
func (e *Engine) reach(ctx context.Context, j *journal.Journal, to goal) error {
	if !j.Following.Phase.HasRounds() {
		code := diag.VerifyFailed
		if to.Cutover != nil {
			code = diag.CutoverBlocked
		}
		return diag.Then(diag.List{diag.New(code, diag.Position{}, "run %s has not finished loading", j.Run)}, "status", j.Run)
	}
	if served, err := e.request(ctx, j, to.Cutover); served || err != nil {
		return err
	}
	return e.Resume(ctx, j.Run, ResumeOptions{goal: to})
}
