package progress

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

// terminal keeps what a real one would show.
type terminal struct {
	mu      sync.Mutex
	written bytes.Buffer
}

func (t *terminal) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written.Write(p)
}

var eraseLines = regexp.MustCompile(`^\x1b\[(\d+)A\x1b\[J`)

func (t *terminal) shown() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines []string
	for rest := t.written.String(); rest != ""; {
		if match := eraseLines.FindStringSubmatch(rest); match != nil {
			n, _ := strconv.Atoi(match[1])
			lines, rest = lines[:len(lines)-n], rest[len(match[0]):]
			continue
		}
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func work(phase *Phase, seconds int, perSecond int64) {
	for range 10 * seconds {
		phase.Add(perSecond / 10)
		time.Sleep(100*time.Millisecond + time.Microsecond)
	}
}

func TestALogGetsRateAndTimeLeftAndNoFinishedPhase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out terminal
		board := New(log.New(&out), Options{})
		loading := board.Start("loading", "records", 10_000)
		work(loading, 10, 1000)
		board.Start("indexing orders", "", 0)
		board.Start("indexing items", "", 0)
		time.Sleep(11 * time.Second)
		board.Close()
		want := "INFO loading: 5,000 records (50%), 1,000/s, 5s left\nINFO loading: 10,000 records, 1,000/s\n" +
			"INFO indexing orders and 1 more: 5s so far\nINFO indexing orders and 1 more: 10s so far"
		if got := out.shown(); got != want {
			t.Errorf("got:\n%s\nwant:\n%s", got, want)
		}
	})
}

func TestAPhaseThatIsStuckSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out terminal
		board := New(log.New(&out), Options{})
		board.Start("loading", "records", 100).Add(10)
		time.Sleep(11 * time.Second)
		board.Close()
		if got := out.shown(); !strings.HasSuffix(got, "loading: 10 records (10%), none for 5s") {
			t.Error(got)
		}
	})
}

func TestBarsLeaveOnlyTheLinesAboveThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out terminal
		var redactor diag.Redactor
		redactor.Add("hunter2")
		screen := NewScreen(&out)
		board := New(log.New(io.Discard), Options{Screen: screen, Redactor: &redactor})
		loading := board.Start("loading", "records", 10_000)
		board.Start("indexing hunter2\x1b[2J"+strings.Repeat("表", 100), "", 0)
		for i := range 2 {
			work(loading, 2, 1000)
			_, _ = fmt.Fprintln(screen.Above(&out), "line", i)
		}
		work(loading, 1, 1000)
		want := regexp.MustCompile(`^line 0\nline 1\nloading   \[=+>-+\] [\d,]+ records \(\d+%\), [\d,]+/s, \ds left\nindexing \*\*\*\\x1b\[2J表{20,28}… \ds so far$`)
		if got := out.shown(); !want.MatchString(got) {
			t.Errorf("while working:\n%s", got)
		}
		board.Close()
		if got := out.shown(); got != "line 0\nline 1" {
			t.Errorf("at the end:\n%s", got)
		}
	})
}

func TestShortPhasesNeverShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out terminal
		board := New(log.New(io.Discard), Options{Screen: NewScreen(&out)})
		for i := range 300 {
			phase := board.Start(fmt.Sprint("indexing t", i), "", 0)
			time.Sleep(70 * time.Millisecond)
			phase.End()
		}
		board.Close()
		if out.written.Len() > 0 {
			t.Errorf("%q", out.written.String())
		}
	})
}
