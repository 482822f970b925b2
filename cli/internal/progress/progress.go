// Package progress shows how far each phase of a command has come: as bars on a terminal, and otherwise as a line
// in the log every few seconds.
//
// Call [Board.Start] to begin a phase, [Phase.Add] as work is done, and [Phase.End] at its end.
package progress

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/charmbracelet/log"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

const (
	logEvery  = 5 * time.Second
	drawEvery = 200 * time.Millisecond
)

// Options say where a board shows its phases.
type Options struct {
	// Screen, if set, gets bars, and the log gets nothing.
	Screen *Screen
	// Fields adds the numbers to each line of the log, for programs.
	Fields   bool
	Redactor *diag.Redactor
}

// Board is the phases under way.
type Board struct {
	options    Options
	log        *log.Logger
	stop, done chan struct{}

	mu     sync.Mutex
	phases []*Phase

	// steps is the last row for the phases that count nothing, and stepsSeen when there last was one.
	steps     row
	stepsSeen time.Time
}

// Phase is a stretch of work that is counted in some unit. It is safe for concurrent use.
type Phase struct {
	board      *Board
	name, unit string
	started    time.Time
	total      int64
	count      atomic.Int64

	// Only the board's goroutine uses the fields below.
	seen          int64
	looked, moved time.Time
	rate          float64
}

// New returns a board, which must be closed.
func New(logger *log.Logger, options Options) *Board {
	b := &Board{options: options, log: logger, stop: make(chan struct{}), done: make(chan struct{})}
	every, show := logEvery, b.logRows
	if options.Screen != nil {
		every, show = drawEvery, options.Screen.draw
	}
	go func() {
		defer close(b.done)
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		for {
			select {
			case <-b.stop:
				show(nil)
				return
			case <-ticker.C:
				show(b.rows(time.Now()))
			}
		}
	}()
	return b
}

// Close stops showing progress, and leaves no bar behind.
func (b *Board) Close() {
	close(b.stop)
	<-b.done
}

// Start begins a phase. total is an estimate of the work to do, or 0 if there is none. A phase
// with no unit is a step that can't be counted.
func (b *Board) Start(name, unit string, total int64) *Phase {
	now := time.Now()
	phase := &Phase{board: b, name: name, unit: unit, total: total, started: now, looked: now, moved: now}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.phases = append(b.phases, phase)
	return phase
}

// Has reports whether a phase of that name is under way.
func (b *Board) Has(name string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.phases, func(phase *Phase) bool { return phase.name == name })
}

// Add counts work that is done or, if n is negative, has to be done again.
func (p *Phase) Add(n int64) { p.count.Add(n) }

// End takes the phase off the board. It may be called more than once.
func (p *Phase) End() {
	p.board.mu.Lock()
	defer p.board.mu.Unlock()
	p.board.phases = slices.DeleteFunc(p.board.phases, func(other *Phase) bool { return other == p })
}

func (b *Board) logRows(rows []row) {
	busy := slices.ContainsFunc(rows, func(r row) bool { return !r.stalled() })
	for _, r := range rows {
		switch {
		case r.stalled() && busy: // it is waiting for the others, as loading does for the last index
		case !b.options.Fields:
			b.log.Info(r.name + ": " + r.sentence())
		default:
			b.log.Info(r.name+": "+r.sentence(), append([]any{"event", "progress", "phase", r.name}, r.fields()...)...)
		}
	}
}
