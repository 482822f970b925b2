package command_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

func failing(failures map[string]error) func(string) error {
	return func(call string) error { return failures[call] }
}

// From its nth step on, a process can neither store nor send, which is all that the others see of a crash.
func TestACrashAtAnyStepGivesAReceiptOrUnknown(t *testing.T) {
	for _, keyLifetime := range []time.Duration{0, time.Hour} {
		t.Run(fmt.Sprint("keys for ", keyLifetime), func(t *testing.T) {
			t.Parallel()
			for n := int64(1); crashAt(t, n, keyLifetime); n++ {
			}
		})
	}
}

func crashAt(t *testing.T, n int64, keyLifetime time.Duration) (crashed bool) {
	f := newFakeAPI(t, 2)
	f.keyLifetime = keyLifetime
	digest := f.preview()
	var steps atomic.Int64
	f.hook = func(call string) error {
		if (strings.HasSuffix(call, "Swap") || strings.HasSuffix(call, "Send")) && steps.Add(1) >= n {
			return errors.New("crashed")
		}
		return nil
	}
	exit, output := f.try(t.Context(), "run", "--approve", digest)
	if crashed = steps.Load() >= n; crashed == (exit == 0) {
		t.Fatalf("step %d: exit %d:\n%s", n, exit, output)
	}
	f.hook = nil
	run := wordAfter("run", output)
	if exit, output = f.try(t.Context(), "resume", run); exit != 0 && (keyLifetime > 0 || !strings.Contains(output, "F0640")) {
		t.Fatalf("step %d: exit %d:\n%s", n, exit, output)
	}
	for line := range strings.Lines(f.want(0, "", "sends", "--unknown", run)) {
		var send struct{ Key, Body string }
		if err := json.Unmarshal([]byte(line), &send); err != nil {
			t.Fatal(err)
		}
		f.want(0, "", "resolve", run, send.Key, map[bool]string{true: "--sent", false: "--not-sent"}[f.applied[send.Body] > 0])
	}
	f.want(0, "2 receipts", "resume", run)
	f.wantEachAppliedOnce()
	return crashed
}

func TestALostReplyFromTheStoreLosesNoClaimOrReceipt(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 2)
	digest := f.preview()
	var swaps atomic.Int64
	f.hook = func(call string) error {
		if call == "after Swap" && swaps.Add(1)%2 == 1 {
			return registry.Classify(registry.OutcomeUnknown, errors.New("the reply was lost"))
		}
		return nil
	}
	f.want(0, "2 receipts", "run", "--approve", digest)
	f.wantEachAppliedOnce()
}

func TestASavedResponseIsFinishedWithoutSending(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	digest := f.preview()
	f.hook = failing(map[string]error{"Project": errors.New("a new kind of answer")})
	run := wordAfter("run", f.want(6, "a new kind of answer", "run", "--approve", digest))
	f.hook = nil
	if f.want(0, "1 receipt", "resume", run); f.calls["Send"] != 1 {
		t.Errorf("there were %d sends", f.calls["Send"])
	}
}

func TestAKeyThatHasRunOutIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	f.keyLifetime, f.hook = time.Nanosecond, failing(map[string]error{"after Send": errors.New("no reply")})
	if f.want(6, "F0640", "run", "--approve", f.preview()); f.calls["Send"] != 1 {
		t.Errorf("there were %d sends", f.calls["Send"])
	}
}

func TestARepeatThatNeverLeftDoesNotMakeTheFirstSendUnsent(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	var sends atomic.Int64
	f.keyLifetime, f.hook = time.Hour, func(call string) error {
		switch {
		case call == "Send" && sends.Add(1) == 2:
			return registry.ErrNotSent
		case call == "after Send" && sends.Load() == 1:
			return errors.New("no reply")
		}
		return nil
	}
	f.want(0, "1 receipt", "run", "--approve", f.preview())
	f.wantEachAppliedOnce()
}

func TestSendsAreRefusedOnAFleet(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	digest := f.preview()
	f.want(4, "F0442", "run", "--approve", digest, "--spread")
	f.hook = failing(map[string]error{"Page": errors.New("not now")})
	run := wordAfter("run", f.want(6, "not now", "run", "--approve", digest))
	if f.want(4, "F0442", "resume", run, "--spread"); f.calls["Send"] > 0 {
		t.Error("a request was sent")
	}
}

func TestASystemThatAnswersNothingStopsTheRun(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 500)
	f.hook = failing(map[string]error{"Send": errors.New("timed out")})
	if f.want(6, "in a row ended as unknown", "run", "--approve", f.preview()); f.calls["Send"] > 100 {
		t.Errorf("%d rows were made unknown", f.calls["Send"])
	}
}

func TestAFailedCleanupIsKeptAndItsRetryRepeatsNothing(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 4)
	digest := f.preview()
	f.hook = failing(map[string]error{"Close": errors.New("the session is stuck")})
	run := wordAfter("run", f.want(6, "F0642", "run", "--approve", digest))
	f.want(0, "failed", "status")
	clear(f.calls)
	f.want(6, "the session is stuck", "resume", run)
	f.hook = nil
	f.want(0, "after failing with: the session is stuck", "resume", run)
	f.want(0, "loaded", "status")
	if delete(f.calls, "Close"); len(f.calls) > 0 {
		t.Errorf("the retries also called %v", f.calls)
	}
	f.wantEachAppliedOnce()
}

func TestNotSentIsRefusedWhileTheClaimantMayBeAlive(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	digest := f.preview()
	frozen, thawed := make(chan struct{}), make(chan struct{})
	f.hook = func(call string) error {
		if call == "Send" {
			close(frozen)
			<-thawed
		}
		return nil
	}
	var first sync.WaitGroup
	first.Go(func() { f.try(t.Context(), "run", "--approve", digest) })
	thaw := sync.OnceFunc(func() { close(thawed); first.Wait() })
	defer thaw()
	<-frozen
	runs, err := f.store.Runs(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	run := runs[0].ID
	f.want(8, "F0803", "resolve", run, "0", "--not-sent")
	if err := f.store.Dismiss(t.Context(), runs[0].Owner.ID); err != nil { // as when its ownership lapses
		t.Fatal(err)
	}
	f.want(6, "F0640", "resume", run)
	f.want(8, "F0840", "resolve", run, "0", "--not-sent", "--claimant-gone")
	thaw()
	f.want(0, "1 receipt", "resume", run)
	f.wantEachAppliedOnce()
}

func TestAnInterruptionLetsSendsUnderWayFinish(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 200)
	f.concurrency = 4
	digest := f.preview()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	f.hook = func(call string) error {
		if call == "Send" {
			interrupt()
		}
		return nil
	}
	exit, output := f.try(ctx, "run", "--approve", digest)
	if exit != 130 || f.calls["Send"] > 4 {
		t.Fatalf("exit %d after %d sends:\n%s", exit, f.calls["Send"], output)
	}
	f.want(0, "200 receipts", "resume", wordAfter("run", output))
	f.wantEachAppliedOnce()
}

func TestARequestMustDoWhatItsRowAndThePreviewSay(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1)
	digest := f.preview()
	f.bend = func(r *registry.Request) { r.Address = "elsewhere" }
	f.want(6, "not the one that was previewed", "run", "--approve", digest)
	f.bend = func(r *registry.Request) { r.Body[len(r.Body)-3] = '9' }
	f.want(6, "would not do what the row says", "run", "--approve", digest)
	if f.want(6, "would not do what the row says", "preview"); f.calls["Send"] > 0 {
		t.Error("a request was sent")
	}
}

func TestEachSizeLimitPassesAtItAndFailsOnePast(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 0)
	sized := func(size int, letter string) []string {
		return []string{`{"id":"` + strings.Repeat(letter, size-len(`{"id":""}`)) + `"}`}
	}
	f.rows = sized(fakeLimit+1, "a")
	f.want(6, "the request has 65 bytes", "preview")
	f.rows, f.response = sized(fakeLimit, "a"), bytes.Repeat([]byte("r"), fakeLimit)
	f.want(0, `"requests":1,"footprint":3`, "preview", "--format", "json")
	f.want(0, "1 receipt", "run", "--approve", f.preview())
	f.rows, f.response = sized(fakeLimit, "b"), append(f.response, 'r')
	f.want(0, "the response has 65 bytes", "sends", wordAfter("run", f.want(6, "F0640", "run", "--approve", f.preview())))
}

// A commit takes milliseconds on a disk, so the rate of sends rests on how many share one.
func TestClaimsAndReceiptsShareCommits(t *testing.T) {
	t.Parallel()
	f := newFakeAPI(t, 1000)
	f.concurrency = 32
	digest := f.preview()
	before := maps.Clone(f.calls)
	f.hook = func(call string) error {
		if call == "Swap" {
			time.Sleep(5 * time.Millisecond)
		}
		return nil
	}
	f.want(0, "1,000 receipts", "run", "--approve", digest)
	if commits := f.calls["Swap"] - before["Swap"]; commits > 200 {
		t.Errorf("1,000 sends took %d commits", commits)
	}
}
