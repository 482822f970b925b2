package progress

import (
	"io"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mattn/go-runewidth"
	"github.com/vbauerster/cupwriter"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

const (
	// The figures get this much room whatever they are, so that the bar keeps its length.
	figuresWidth      = 52
	narrowest, widest = 10, 50
	nameWidth         = 9
)

// Screen is the foot of a terminal, where the bars are.
type Screen struct {
	rows atomic.Pointer[[]row]

	mu       sync.Mutex
	terminal *cupwriter.Writer
	// bars is nil while nothing shows. It has a bar for each of lines.
	bars  *mpb.Progress
	lines int
}

// NewScreen returns a screen on a terminal. All else that is written there must go through [Screen.Above].
func NewScreen(terminal io.Writer) *Screen { return &Screen{terminal: cupwriter.New(terminal, true)} }

// Above returns a writer of whole lines that takes the bars away first. They come back below.
func (s *Screen) Above(w io.Writer) io.Writer { return above{s, w} }

type above struct {
	screen *Screen
	w      io.Writer
}

func (a above) Write(p []byte) (int, error) {
	a.screen.mu.Lock()
	defer a.screen.mu.Unlock()
	a.screen.clear()
	return a.w.Write(p)
}

// clear erases the bars, so that other output can be written at once. mpb's own way to print above its bars waits
// for the next frame, and can't write to stdout.
func (s *Screen) clear() {
	if s.bars != nil {
		s.bars.Shutdown()
		_ = s.terminal.Flush(0) // what waits there is the code that erases the last frame
		s.bars, s.lines = nil, 0
	}
}

func (s *Screen) draw(rows []row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(rows) == 0 {
		s.clear()
		return
	}
	s.rows.Store(&rows)
	if s.bars == nil {
		s.bars = mpb.New(mpb.WithConsoleWriter(s.terminal), mpb.WithAutoRefresh(), mpb.WithRefreshRate(drawEvery/2))
	}
	for ; s.lines < len(rows); s.lines++ {
		_, _ = s.bars.Add(0, s.filler(s.lines), mpb.BarFillerTrim()) // it fails only if the terminal has gone
	}
}

// filler draws whichever row is on a line now.
func (s *Screen) filler(line int) mpb.BarFillerFunc {
	bar := mpb.BarStyle().Build()
	return func(w io.Writer, stat decor.Statistics) error {
		rows := *s.rows.Load()
		if line >= len(rows) {
			return nil
		}
		// A line that fills the last column wraps on some terminals.
		r, width := rows[line], stat.AvailableWidth-1
		name := runewidth.FillRight(r.name, nameWidth) + " "
		figures := r.sentence()
		var drawn strings.Builder
		if room := min(width-runewidth.StringWidth(name)-figuresWidth-1, widest); r.total > 0 && room >= narrowest {
			if err := bar.Fill(&drawn, decor.Statistics{AvailableWidth: room, Total: r.total, Current: min(r.count, r.total)}); err != nil {
				return err
			}
			drawn.WriteString(" ")
		}
		name = runewidth.Truncate(name, max(width-len(figures), nameWidth+1), "… ")
		_, err := io.WriteString(w, runewidth.Truncate(name+drawn.String()+figures, width, "…"))
		return err
	}
}
