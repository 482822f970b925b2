package config

// These types describe the files. They are the one source of decoding, of the editor's schemas
// and of the reference. The tags are a connector's, with two more: `form` marks the alternatives
// of a value that may be a scalar, a list or a map, and `filled` a list or map that can't be empty.

type projectFile struct {
	Version int64               `json:"version" jsonschema:"required,minimum=1,maximum=1" jsonschema_description:"The version of the config format."`
	Name    word                `json:"name" jsonschema:"required" jsonschema_description:"The migration's name."`
	Include []word              `json:"include" jsonschema_description:"Paths and globs of more files of flows and connections, relative to this directory."`
	Params  entries[paramValue] `json:"params" jsonschema_description:"Typed defaults that expressions read as $param.name, and that --param overrides."`

	Carry       []carrySpec `json:"carry" jsonschema_description:"The connections whose whole schema is brought to another of the same type."`
	LeaveBehind []word      `json:"leave_behind" jsonschema_description:"What not to bring to the target: kinds, such as indexes or policies, and globs of qualified names."`
}

type connectionsFile struct {
	Connections []connectionEntry `json:"connections" jsonschema_description:"The systems that flows read and write."`
}

type flowsFile struct {
	Flows []flowSpec `json:"flows" jsonschema_description:"The flows, each of which reads one entity and writes one or more targets."`
}

type includedFile struct {
	connectionsFile
	flowsFile
}

// connectionEntry is a connectionSpec mixed with a connector's options.
type connectionEntry struct{ origin }

type connectionSpec struct {
	Name        word     `json:"name" jsonschema:"required" jsonschema_description:"What flows call the connection. It has no dot."`
	Type        word     `json:"type" jsonschema:"required" jsonschema_description:"The connector."`
	Description freeText `json:"description" jsonschema_description:"A note for readers of the config."`
}

type runtimeFile struct {
	Runtime runtimeSpec `json:"runtime" jsonschema_description:"Settings for the whole run."`
}

type runtimeSpec struct {
	State                stateSpec           `json:"state" jsonschema_description:"Where progress is kept."`
	OnError              word                `json:"on_error" jsonschema:"default=fail,enum=fail,enum=dead_letter" jsonschema_description:"Whether a rejected record stops the run, or is kept as a dead letter."`
	MaxErrors            int64               `json:"max_errors" jsonschema:"default=1000,minimum=0" jsonschema_description:"The most dead letters that each flow may have."`
	Workers              workerCount         `json:"workers" jsonschema:"default=auto" jsonschema_description:"How many partitions are worked on at once."`
	MemoryBudget         byteSize            `json:"memory_budget" jsonschema:"default=256MiB" jsonschema_description:"The most bytes in flight over all workers; at least 64KiB."`
	PartitionRows        int64               `json:"partition_rows" jsonschema:"default=100000,minimum=1" jsonschema_description:"About how many records are committed together."`
	PushDown             bool                `json:"push_down" jsonschema:"default=true" jsonschema_description:"Let the source apply filters and compute aggregates, where it can."`
	BatchRows            int64               `json:"batch_rows" jsonschema:"default=8192,minimum=1,maximum=1048576" jsonschema_description:"The most records in a batch."`
	Lease                leaseTime           `json:"lease" jsonschema:"default=15s" jsonschema_description:"How long a process may be silent before another may take over its work; at least 1s."`
	SourceMaxConnections *count              `json:"source_max_connections" jsonschema_description:"The most connections to each source. There is no cap by default."`
	SourceRowsPerSec     *count              `json:"source_rows_per_sec" jsonschema_description:"The most records read from each source in a second. There is no cap by default."`
	Connections          entries[limitsSpec] `json:"connections" jsonschema_description:"Caps for single connections, by name. The caps on sources still apply."`
}

type stateSpec struct {
	origin
	Backend    word `json:"backend" jsonschema:"default=file" jsonschema_description:"file for SQLite, or the type of a connection that can hold state."`
	Connection word `json:"connection" jsonschema_description:"The connection that holds the state, unless the backend is file."`
	Path       word `json:"path" jsonschema_description:"The file backend's file, relative to the config directory. By default it is in the work directory."`
}

type limitsSpec struct {
	MaxConnections *count `json:"max_connections" jsonschema_description:"The most connections to this system."`
	RowsPerSec     *count `json:"rows_per_sec" jsonschema_description:"The most records in a second."`
}

type flowSpec struct {
	origin
	Name      word                `json:"name" jsonschema:"required" jsonschema_description:"The flow's name, unique in the config."`
	From      fromForms           `json:"from" jsonschema:"required" jsonschema_description:"connection.entity, or a list of the main source and then its joins."`
	Sink      word                `json:"sink" jsonschema:"required" jsonschema_description:"The connection that is written."`
	Mode      word                `json:"mode" jsonschema:"default=insert,enum=insert,enum=append,enum=upsert,enum=replace,enum=sync" jsonschema_description:"What to do about rows that a target already has."`
	Where     expression          `json:"where" jsonschema_description:"Only the records for which this is true are written."`
	DependsOn []word              `json:"depends_on" jsonschema_description:"Flows that must finish first."`
	To        entries[targetSpec] `json:"to" jsonschema:"required,filled" jsonschema_description:"The tables or collections that are written, by name."`
	Expect    entries[expression] `json:"expect" jsonschema_description:"Named conditions on aggregates, checked after the load."`
	Runtime   flowRuntimeSpec     `json:"runtime" jsonschema_description:"Settings that differ from the runtime's for this flow."`
}

type flowRuntimeSpec struct {
	OnError       word   `json:"on_error" jsonschema:"enum=fail,enum=dead_letter" jsonschema_description:"As in the runtime."`
	MaxErrors     *int64 `json:"max_errors" jsonschema:"minimum=0" jsonschema_description:"As in the runtime."`
	PartitionRows *int64 `json:"partition_rows" jsonschema:"minimum=1" jsonschema_description:"As in the runtime."`
	PushDown      *bool  `json:"push_down" jsonschema_description:"As in the runtime."`
}

type fromForms struct {
	Entity  word         `form:"scalar"`
	Sources []sourceSpec `form:"list" jsonschema:"filled"`
}

type sourceSpec struct {
	origin
	Entity word      `json:"entity" jsonschema:"required" jsonschema_description:"connection.entity."`
	As     word      `json:"as" jsonschema_description:"What expressions call this entity. A join needs one."`
	Join   *joinSpec `json:"join" jsonschema_description:"A left join to the entries before. The first entry, the main source, has none."`

	Fields entries[word] `json:"fields" jsonschema_description:"Declares fields that the documents don't have yet: each path with a PostgreSQL type name."`
}

type joinSpec struct {
	origin
	Cardinality word                `json:"cardinality" jsonschema:"required,enum=one,enum=many" jsonschema_description:"one rejects a record with a second match; many feeds nest or unnest."`
	Keys        entries[expression] `json:"keys" jsonschema:"required,filled" jsonschema_description:"Fields of the joined entity, each with the expression that it must equal."`
	Per         word                `json:"per" jsonschema_description:"A target with unnest. Each of its elements is joined, and the keys read the element."`
}

type targetSpec struct {
	origin
	Key       []word       `json:"key" jsonschema:"filled" jsonschema_description:"The columns that identify a row."`
	Parent    word         `json:"parent" jsonschema_description:"Another target of the flow, whose columns are read as $parent.name."`
	Unnest    expression   `json:"unnest" jsonschema_description:"An array or a many join: each element gives a row."`
	Where     expression   `json:"where" jsonschema_description:"Only the rows for which this is true are written."`
	Dedupe    *dedupeForms `json:"dedupe" jsonschema_description:"true merges rows that have the same key and are equal. With order_by, they may differ, and the first wins."`
	Operation word         `json:"operation" jsonschema:"enum=create,enum=update,enum=delete" jsonschema_description:"What each row asks of an API. The default is create."`
	Columns   columnsForms `json:"columns" jsonschema:"required" jsonschema_description:"\"*\" for every field, or the columns by name, each an expression or a map. The name \"*\" stands for the other fields."`

	Recurse expression `json:"recurse" jsonschema_description:"With unnest: a path in each element whose array is unnested too, to any depth."`
	Unique  [][]word   `json:"unique" jsonschema_description:"Lists of columns that get a unique index, for a target that ferry creates."`
	Indexes [][]word   `json:"indexes" jsonschema_description:"Lists of columns to index, for a target that ferry creates."`
}

type columnsForms struct {
	Star    word                 `form:"scalar" jsonschema:"enum=*"`
	Columns entries[columnForms] `form:"map" jsonschema:"filled"`
}

type columnForms struct {
	Expr expression  `form:"scalar"`
	Spec *columnSpec `form:"map"`
}

type columnSpec struct {
	origin
	Expr     expression    `json:"expr" jsonschema_description:"The column's value or, with nest, that of each element."`
	Type     word          `json:"type" jsonschema_description:"A PostgreSQL type name. A value converts to it exactly, or its record is rejected."`
	Nullable *bool         `json:"nullable" jsonschema_description:"false rejects a record that gives a null."`
	Nest     word          `json:"nest" jsonschema_description:"The alias of a many join, whose rows become an array: of documents with columns, or of values with expr."`
	Where    expression    `json:"where" jsonschema_description:"With nest: only the rows for which this is true."`
	OrderBy  []expression  `json:"order_by" jsonschema_description:"With nest: the order of the rows. Each may end in asc or desc, and nulls first or last."`
	Columns  *columnsForms `json:"columns" jsonschema_description:"The fields of a subdocument or, with nest, of each element, written as a target's columns are."`
	Except   []fieldName   `json:"except" jsonschema_description:"Only for \"*\": the fields to leave out."`

	OrDefault  bool `json:"or_default" jsonschema_description:"With expr: a null takes the column's default in an existing table."`
	References word `json:"references" jsonschema_description:"With expr: the target whose key the column holds. A table that ferry creates gets the foreign key."`
	OnOrphan   word `json:"on_orphan" jsonschema:"enum=reject,enum=set_null,enum=skip_row" jsonschema_description:"With references or an existing foreign key: what to do with a value that refers to no row. With references, the default is reject."`
}
