package diag

// The codes of faults in expressions.
const (
	// ExprSyntax is an expression that can't be parsed.
	ExprSyntax Code = "F0201"
	// ExprTooLarge is an expression that is too long, nests too deeply or computes too large a constant.
	ExprTooLarge Code = "F0202"
	// ExprUnknownFunction is a call of a function that does not exist.
	ExprUnknownFunction Code = "F0203"
	// ExprArguments is a call with the wrong number or form of arguments.
	ExprArguments Code = "F0204"
	// ExprUnknownType is a type name that is unknown, or whose limits are out of range.
	ExprUnknownType Code = "F0205"
	// ExprNullComparison is a comparison with null, which is never true.
	ExprNullComparison Code = "F0206"
	// ExprAggregate is an aggregate where none can be computed, such as inside another.
	ExprAggregate Code = "F0207"
	// ExprUnknownName is a name that stands for no field, column or parameter.
	ExprUnknownName Code = "F0208"
	// ExprType is an operator, function, cast or path that does not suit the types that it is given.
	ExprType Code = "F0209"
	// ExprConstant is a constant that is invalid, or that fails for every record.
	ExprConstant Code = "F0210"
	// ExprKey is an array or a document as the key of a join or of `id_for`.
	ExprKey Code = "F0211"
)
