package diag

// Checking a flow against its sources and targets.
const (
	// NoSuchField is a field that the entity or the element lacks.
	NoSuchField Code = "F0420"
	// NameOutOfScope is an alias, a param or a `$` name that means nothing where it is written.
	NameOutOfScope Code = "F0421"
	// BadTargetKey is a key that names no column of its target, or a column that may be null.
	BadTargetKey Code = "F0422"
	// BadUnnest is an `unnest:` of something that can never be an array, or a `recurse:` that is no path in its documents.
	BadUnnest Code = "F0423"
	// JoinMisfit is a join whose keys can't be compared, or come from joins that it can't see.
	JoinMisfit Code = "F0424"
	// BadStar is a `"*"` or `$rest` over something with no known fields, or a target left with no columns.
	BadStar Code = "F0425"
	// ColumnMisfit is a column of which no value could fit its `type:`, or the column that the target has.
	ColumnMisfit Code = "F0426"
	// BadNest is a `nest:` of something other than a `many` join, or one ordered by values that have no order.
	BadNest Code = "F0427"
	// BadAggregate is an aggregate that names no single target of `expect:` or no `many` join, or can't take its argument's type.
	BadAggregate Code = "F0428"
	// BadPolicy is a `references`, `on_orphan` or `dedupe` that can't be honoured, or a foreign key whose ends differ in `id_for`.
	BadPolicy Code = "F0429"

	// FieldNotSampled is a field that no sampled record has, which is therefore read as mixed.
	FieldNotSampled Code = "W0420"
	// UnusedJoin is a join that nothing reads.
	UnusedJoin Code = "W0421"
	// ShadowedField is a name that is read from a JSON element although the record has such a field too, or a column that hides a field from `*`.
	ShadowedField Code = "W0422"
	// NullComparison is a comparison that is null, and so not true, for the documents that lack its field.
	NullComparison Code = "W0423"
	// NoSuchLabel is a constant that is no label of its column's enum.
	NoSuchLabel Code = "W0424"
)
