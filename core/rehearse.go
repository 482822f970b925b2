package core

import "context"

// Forecast is what a sink's plan tells a dry run about a target.
type Forecast struct {
	// Uniques are the unique indexes, present or planned, that hold for all rows and are over columns of the plan.
	Uniques []Unique
	// Untried names what else may refuse a row, such as "the check `positive`".
	Untried []string
}

// Unique is a unique index. In a plan of whole records, its columns are top-level fields.
type Unique struct {
	Name    string
	Columns []string
	// NullsEqual means that a null clashes with another.
	NullsEqual bool
	// Late means that it is built after the load, so a clash fails the run and rejects no record.
	Late bool
}

// RowTrier is a sink that can tell a dry run more than [RowChecker] does, such as which texts are no labels of an enum.
type RowTrier interface {
	// TryRows returns a fault for each row that a load would refuse by itself. It may ask the server, and writes nothing.
	// The target need not exist, and the rows have passed CheckRows.
	// If it can't try some rules, it returns the other faults and a [Refusal] that names each such rule.
	TryRows(ctx context.Context, target *TargetPlan, batch Batch) ([]Fault, error)
}
