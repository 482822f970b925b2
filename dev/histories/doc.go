// Package histories runs generated histories of a target against the PostgreSQL, MongoDB and SQLite sinks.
//
// A history is a few steps: ferry's commands, some of them killed or frozen on the way; changes to the source; an application's
// changes to the target; and the loss of the state. After each step a model looks at the target through the system's own driver.
// It shares no code with the engine, and checks that:
//
//   - nothing was lost that the command was not allowed to change, and a refusal changed nothing at all;
//   - exit 0 means the right rows;
//   - ferry refused what it must, and allowed what it must. Between the two it may do either.
//
// In two cases ferry can't see an application's edit until the run has ended, and judgeLosses and learnLoad allow for them: a
// document with a generated id, and a column that the flow doesn't write and the server fills in.
//
// steps_test.go and openings_test.go draw the steps, and model_test.go tracks who wrote each row. expect_test.go says which exit
// code a command must have, and judge_test.go checks what it did. The flow has no `dedupe` or `references`, and is cut by key;
// dev/e2e/others_rows_test.go covers the syncs that complete such loads.
//
// `go test` runs a seeded few, and `make histories` runs 2,000. A failure prints its history, and the flags that repeat it.
package histories
