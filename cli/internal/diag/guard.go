package diag

import "runtime/debug"

// Guard runs f and turns a panic into a [List] with a [Bug], so that the process still releases
// its leases, redacts what it prints, and exits 1.
func Guard(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = List{New(Bug, Position{}, "ferry or a connector panicked: %v", cause).WithHelp("please report this, with:\n%s", debug.Stack())}
		}
	}()
	return f()
}
