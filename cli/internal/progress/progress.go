// Package progress shows how far each phase of a command has come.
package progress

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/charmbracelet/log"
	"github.com/dustin/go-humanize"
)

const logEvery = 5 * time.Second

// Board is the phases under way. It logs a line for each every few seconds.
type Board struct {
	log  *log.Logger
	stop chan struct{}
	done chan struct{}

	mu     sync.Mutex
	phases []*Phase
}

// Phase is a stretch of work that is counted in some unit. It is safe for concurrent use.
type Phase struct {
	board        *Board
	name, unit   string
	started      time.Time
	total, count atomic.Int64
}

// New returns a board, which must be closed.
func New(logger *log.Logger) *Board {
	b := &Board{log: logger, stop: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(b.done)
		ticker := time.NewTicker(logEvery)
		defer ticker.Stop()
		for {
			select {
			case <-b.stop:
				return
			case <-ticker.C:
				b.show()
			}
		}
	}()
	return b
}

// Close stops showing progress.
func (b *Board) Close() {
	close(b.stop)
	<-b.done
}

// Start begins a phase. total is an estimate of the work to do, or 0 if there is none.
func (b *Board) Start(name, unit string, total int64) *Phase {
	phase := &Phase{board: b, name: name, unit: unit, started: time.Now()}
	phase.total.Store(total)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.phases = append(b.phases, phase)
	return phase
}

func (b *Board) show() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, phase := range b.phases {
		b.log.Info(phase.line())
	}
}

// Add counts work that is done or, if n is negative, has to be done again.
func (p *Phase) Add(n int64) { p.count.Add(n) }

// End takes the phase off the board. It may be called more than once.
func (p *Phase) End() {
	p.board.mu.Lock()
	defer p.board.mu.Unlock()
	p.board.phases = slices.DeleteFunc(p.board.phases, func(other *Phase) bool { return other == p })
}

func (p *Phase) line() string {
	count, total, elapsed := p.count.Load(), p.total.Load(), time.Since(p.started)
	if count <= 0 {
		return fmt.Sprintf("%s: %s so far", p.name, elapsed.Round(time.Second))
	}
	rate := float64(count) / elapsed.Seconds()
	line := fmt.Sprintf("%s: %s %s, %s a second", p.name, humanize.Comma(count), p.unit, humanize.CommafWithDigits(rate, 0))
	if count < total {
		left := time.Duration(float64(total-count) / rate * float64(time.Second))
		line += fmt.Sprintf(", %d%%, about %s left", 100*count/total, left.Round(time.Second))
	}
	return line
}
