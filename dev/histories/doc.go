// Package histories runs generated histories of a target against the PostgreSQL, MongoDB and SQLite sinks.
//
// A history is a few steps: ferry's commands, some of them killed or frozen on the way; changes to the source;
// an application's changes to the target; and the loss of the state. After each step a model looks at the target
// through the system's own driver. It shares no code with the engine, and checks that:
//
//   - nothing was lost that the command had no leave to change, and a refusal changed nothing at all;
//   - exit 0 means the right rows;
//   - ferry refused what it must, and allowed what it must. Between the two it may do either.
//
// A row is the run's until the run ends, in two cases that judgeLosses and learnLoad name: a document with a generated
// id, and a column that the flow doesn't write and the server fills in.
//
// `go test` runs a seeded few, and `make histories` runs 2,000. A failure prints its history, and the flags that repeat it.
package histories
