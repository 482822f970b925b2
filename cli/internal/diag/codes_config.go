package diag

// Loading the config.
const (
	// ConfigUnreadable is a config directory, or a file that it needs, that is missing or can't be read.
	ConfigUnreadable Code = "F0101"
	// InvalidYAML is a file that is not one valid YAML document, or that uses a tag.
	InvalidYAML Code = "F0102"
	// ConfigTooLarge is a file past a limit on size, nesting or alias expansion.
	ConfigTooLarge Code = "F0103"
	// UnknownField is a key that ferry does not read at that place.
	UnknownField Code = "F0104"
	// MissingField is a required key that is absent or empty.
	MissingField Code = "F0105"
	// InvalidValue is a value of the wrong type, or not among those allowed.
	InvalidValue Code = "F0106"
	// DuplicateName is a key, a name or a file that is given twice where it must be unique.
	DuplicateName Code = "F0107"
	// BadInclude is an entry of `include:` that is malformed or matches no file.
	BadInclude Code = "F0108"
	// BadVariable is a `${NAME}` that is malformed, or whose variable is not set.
	BadVariable Code = "F0109"
	// BadParam is a `--param` that is not declared in `params:`, or that differs in type from its default.
	BadParam Code = "F0110"
	// BadDependency is a `depends_on:` that names no flow, or that closes a cycle.
	BadDependency Code = "F0111"
	// BadJoin is a malformed `from:`, or a `nest:` or `unnest:` of a join that is not `many`.
	BadJoin Code = "F0112"
	// BadParent is a `parent:` that names no target of the flow, or that closes a cycle.
	BadParent Code = "F0113"
	// BadKey is a `key:` that names no column of its target, an index with no columns, or an upsert with no key.
	BadKey Code = "F0114"
	// BadColumn is a column whose keys don't go together.
	BadColumn Code = "F0115"
	// SharedTarget is a target that two flows write, and on whose key, `dedupe` or mode they disagree.
	SharedTarget Code = "F0116"
	// NothingToLeave is an entry of `leave_behind` that is no kind, and matches nothing in the source.
	NothingToLeave Code = "F0130"

	// Omitted means that there are more diagnostics than are shown.
	Omitted Code = "W0001"
	// NoFlows is a config with no flow, so that a run would move nothing.
	NoFlows Code = "W0101"
	// FileNotRead is a YAML file in the config directory that is no part of the config.
	FileNotRead Code = "W0102"
	// IncludedTwice is an entry of `include:` that names only files that are read already. Each is read once.
	IncludedTwice Code = "W0103"
	// NothingToLeaveHere is an entry of `leave_behind` that matches nothing in the flows that --flow picks.
	NothingToLeaveHere Code = "W0130"
)

// Connections.
const (
	// UnknownOption is a key of a connection that its connector does not read.
	UnknownOption Code = "F0301"
	// InvalidOption is a connection's option that is missing, has the wrong type, or is refused by its connector.
	InvalidOption Code = "F0302"
	// UnknownConnector is a `type:` for which this build has no connector.
	UnknownConnector Code = "F0303"
	// UnknownConnection is a name, in a flow or the runtime, of a connection that is not declared.
	UnknownConnection Code = "F0304"
	// MissingRole is a flow that reads from a connector with no source, or writes to one with no sink.
	MissingRole Code = "F0305"
	// BadStateBackend is a `runtime.state` whose backend and connection can't hold state together.
	BadStateBackend Code = "F0306"

	// LiteralSecret is a secret written in the config, where `${NAME}` would keep it out.
	LiteralSecret Code = "W0301"
)
