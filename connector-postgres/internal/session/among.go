package session

// AmongSQL is the condition that an indexed column has one of the values in the array $1.
//
// The planner estimates each value of an array that it can see, which adds a sixth to the time of the lookup. So the
// array is hidden in a subquery. Set planned where the planner needs the values: to prune partitions, or where the
// index may not be usable.
func AmongSQL(column string, planned bool) string {
	if planned {
		return column + " = ANY ($1)"
	}
	return column + " = ANY (COALESCE((SELECT $1)))"
}
