package session

// AmongSQL is the condition that an indexed column has one of the values in the array $1.
//
// The planner takes a sixth as long to estimate each value as the index does to find it, so the array is
// hidden from it, unless planned says that it has a use for the values: to pick partitions, or where the index may not serve.
func AmongSQL(column string, planned bool) string {
	if planned {
		return column + " = ANY ($1)"
	}
	return column + " = ANY (COALESCE((SELECT $1)))"
}
