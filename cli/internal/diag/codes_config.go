package diag

// Loading the config.
const (
	// ConfigUnreadable means that the config directory, or a file that it needs, is missing or can't be read.
	ConfigUnreadable Code = "F0101"
	// InvalidYAML means that a file is not one valid YAML document, or uses a tag.
	InvalidYAML Code = "F0102"
	// ConfigTooLarge means that a file passes a limit on size, nesting or alias expansion.
	ConfigTooLarge Code = "F0103"
	// UnknownField means that a key is not one that ferry reads at that place.
	UnknownField Code = "F0104"
	// MissingField means that a required key is absent or empty.
	MissingField Code = "F0105"
	// InvalidValue means that a value has the wrong type, or is not among those allowed.
	InvalidValue Code = "F0106"
	// DuplicateName means that a key, a name or a file is given twice where it must be unique.
	DuplicateName Code = "F0107"
	// BadInclude means that an entry of `include:` is malformed or matches no file.
	BadInclude Code = "F0108"
	// BadVariable means that a `${NAME}` is malformed, or its variable is not set.
	BadVariable Code = "F0109"
	// BadParam means that a `--param` is not declared in `params:`, or differs in type from its default.
	BadParam Code = "F0110"
	// BadDependency means that `depends_on:` names no flow, or that flows depend on each other.
	BadDependency Code = "F0111"
	// BadJoin means that `from:` is malformed, or that `nest:` names no `many` join.
	BadJoin Code = "F0112"
	// BadParent means that `parent:` names no other target of the flow, or that targets are each other's parents.
	BadParent Code = "F0113"
	// BadKey means that `key:` names no column of the target, or that an upsert has no key.
	BadKey Code = "F0114"
	// BadColumn means that a column combines keys that don't go together.
	BadColumn Code = "F0115"
	// SharedTarget means that two flows write one target.
	SharedTarget Code = "F0116"

	// NoFlows means that the config has no flow, so a run would move nothing.
	NoFlows Code = "W0101"
	// FileNotRead means that a YAML file in the config directory is no part of the config.
	FileNotRead Code = "W0102"
	// IncludedTwice means that `include:` names a file that is read already; it is read once.
	IncludedTwice Code = "W0103"
)

// Connections.
const (
	// UnknownOption means that a connection has a key that its connector does not read.
	UnknownOption Code = "F0301"
	// InvalidOption means that a connection's option is missing, has the wrong type, or is refused by its connector.
	InvalidOption Code = "F0302"
	// UnknownConnector means that this build has no connector of a connection's `type:`.
	UnknownConnector Code = "F0303"
	// UnknownConnection means that a flow or the runtime names a connection that is not declared.
	UnknownConnection Code = "F0304"
	// MissingRole means that a flow reads from a connector with no source, or writes to one with no sink.
	MissingRole Code = "F0305"
	// BadStateBackend means that `runtime.state` does not name a backend and a connection that can hold state together.
	BadStateBackend Code = "F0306"

	// LiteralSecret means that a secret is written in the config, where `${NAME}` would keep it out.
	LiteralSecret Code = "W0301"
)
