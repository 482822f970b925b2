// Package chaos is the crash suite. It runs the real binary against servers of its own, through a
// proxy that shows it every request, and strikes when one shows that the run has come to a chosen
// point. Whatever happened, the targets must end with the rows that the test works out for itself.
//
// The ordinary tests deal each kind of fault at least once, and `make chaos` deals 200 faults.
// The flag -seed picks other faults; the instants at which they land also depend on timing.
package chaos
