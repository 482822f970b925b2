package histories

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferry-migrate/ferry/cli"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

// fault says at which call a process is killed or frozen. The zero fault is none.
type fault struct {
	// call is a method's name, or anyCall.
	call string
	nth  int
	// after lets the call take effect first.
	after  bool
	freeze bool
}

const anyCall = "any call"

func (f fault) String() string {
	if f.call == "" {
		return ""
	}
	return fmt.Sprintf(", to be %s %s %s %d",
		map[bool]string{false: "killed", true: "frozen"}[f.freeze], map[bool]string{false: "before", true: "after"}[f.after], f.call, f.nth)
}

// These stand in for the exit code of a process that has given none.
const (
	killed = -1
	frozen = -2
	hung   = -3
)

// process is one command, run in this process. Its calls to the source, the sink and the state store pass through [process.do].
type process struct {
	fault fault
	// singleWriter puts a freeze off while a transaction is open, since nothing could take over from that.
	singleWriter bool
	// dying is called as the process is killed, once it has no call in flight.
	dying func()
	// forgets has the sink ignore the steps that it inherits, as a faulty one would.
	forgets bool
	spoil   func(*core.TargetRecord)

	// running is held for reading by each call, and for writing while the process is frozen.
	running sync.RWMutex
	mu      sync.Mutex
	// begun and done count the calls by name.
	begun, done  map[string]int
	due, struck  bool
	transactions atomic.Int32
	dead         atomic.Bool
	// recounted means that it counted a target's rows after it had swapped a record, and before it changed the target.
	recounted atomic.Bool

	cancel         context.CancelFunc
	events         chan int
	thaw           chan struct{}
	stdout, stderr testkit.Output
}

// start runs a command until it ends or freezes.
func (p *process) start(ferry *cli.Ferry, args []string) (exit int) {
	p.begun, p.done, p.events, p.thaw = map[string]int{}, map[string]int{}, make(chan int, 2), make(chan struct{})
	ctx, cancel := context.WithCancel(context.Background())
	p.cancel = cancel
	go func() {
		defer cancel()
		exit := ferry.RunWith(ctx, args, &p.stdout, &p.stderr)
		if p.dead.Load() {
			exit = killed
		}
		p.events <- exit
	}()
	return p.wait()
}

func (p *process) wait() int {
	select {
	case exit := <-p.events:
		return exit
	case <-time.After(time.Minute):
		p.cancel()
		return hung
	}
}

// wake lets a frozen process go on to its end.
func (p *process) wake() (exit int) {
	close(p.thaw)
	return p.wait()
}

// kill makes every later call fail before it has any effect.
func (p *process) kill() {
	p.dead.Store(true)
	p.cancel()
}

// did reports whether a call of that name has succeeded.
func (p *process) did(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.done[name] > 0
}

// tried reports whether a call of that name has begun.
func (p *process) tried(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.begun[name] > 0
}

// changes reports whether the process has asked the sink to change a target.
func (p *process) changes() bool { return p.tried("Prepare") || p.tried("Undo") }

func (p *process) do(name string, call func() error) error {
	p.mu.Lock()
	p.begun[name]++
	p.begun[anyCall]++
	chosen := (p.fault.call == name || p.fault.call == anyCall) && p.begun[p.fault.call] == p.fault.nth
	p.mu.Unlock()

	p.strike(chosen && !p.fault.after)
	err := func() error {
		p.running.RLock()
		defer p.running.RUnlock()
		if p.dead.Load() {
			return context.Canceled
		}
		err := call()
		if err == nil {
			p.mu.Lock()
			p.done[name]++
			p.mu.Unlock()
		}
		return err
	}()
	if p.strike(chosen && p.fault.after); p.dead.Load() {
		return context.Canceled
	}
	return err
}

// strike deals the fault, if it is due now or was put off.
func (p *process) strike(due bool) {
	p.mu.Lock()
	p.due = p.due || due
	now := p.due && !p.struck && !(p.fault.freeze && p.singleWriter && p.transactions.Load() > 0)
	p.struck = p.struck || now
	p.mu.Unlock()
	if !now {
		return
	}
	p.running.Lock()
	defer p.running.Unlock()
	if p.fault.freeze {
		p.events <- frozen
		<-p.thaw
		return
	}
	p.dying()
	p.kill()
}

func fetch[T any](p *process, name string, call func() (T, error)) (value T, _ error) {
	err := p.do(name, func() (err error) { value, err = call(); return err })
	return value, err
}
