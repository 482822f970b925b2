package core

import "encoding/json"

// Mode is what a flow does about the rows that a target already has.
type Mode string

// The modes of a flow.
const (
	ModeInsert  Mode = "insert"  // the target must be absent or empty
	ModeAppend  Mode = "append"  // a key that is already there is a bad record
	ModeUpsert  Mode = "upsert"  // rows are replaced by key, and children with their parent
	ModeReplace Mode = "replace" // readers see all the old rows or all the new
	ModeSync    Mode = "sync"    // the rows that differ are written, and the others that the flow doesn't give are deleted
)

// Strategy is how a sink makes the repeat of a partition safe.
type Strategy string

// The strategies, in the order in which the planner prefers them.
const (
	// TxnWithState commits the rows and the done-record in one transaction. Only a sink built with
	// a ledger offers it, and that sink calls the ledger in every commit, StagingSwap's too.
	TxnWithState Strategy = "TxnWithState"
	// DeletePartitionThenInsert leaves one copy of a partition: the sink removes what an earlier
	// attempt wrote, or keeps it and returns [Committed]. It serves insert and append.
	DeletePartitionThenInsert Strategy = "DeletePartitionThenInsert"
	// UpsertByKey writes so that a repeat gives the same rows. It serves upsert and insert.
	UpsertByKey Strategy = "UpsertByKey"
	// StagingSwap loads a staging area, safely, which a [Publisher] then swaps in. It serves replace.
	StagingSwap Strategy = "StagingSwap"
	// ClaimThenSend stores a claim for each row, sends it once, and stores a receipt. The engine uses it for API
	// connectors, and no sink offers it. It serves insert and append.
	ClaimThenSend Strategy = "ClaimThenSend"
	// CompareThenWrite has a [Changer] write what differs. A repeat compares again. It serves sync.
	CompareThenWrite Strategy = "CompareThenWrite"
)

// TargetSpec is a table or collection as a flow describes it.
type TargetSpec struct {
	Name     string       `json:"name"`
	Flow     string       `json:"flow"`
	Mode     Mode         `json:"mode"`
	Strategy Strategy     `json:"strategy"`
	Columns  []ColumnSpec `json:"columns"`
	// Key may be empty. KeyUnique means that the source proves it unique, so it may be built after
	// the load. Otherwise the sink must refuse a second row with one key, if it can, in every mode.
	Key       []string `json:"key,omitempty"`
	KeyUnique bool     `json:"key_unique,omitempty"`
	// Parent is an earlier target of the flow. ParentKey names this target's columns that hold the
	// parent's whole key, in that key's order; it is empty if there are none such.
	Parent    string   `json:"parent,omitempty"`
	ParentKey []string `json:"parent_key,omitempty"`
	// References are those that the flow declares. A sink that creates the target should give it these foreign keys, if it has any.
	References []Reference `json:"references,omitempty"`
	// Filtered means that a `where:` may leave records out.
	Filtered bool `json:"filtered,omitempty"`
	// Indexes are those that the flow declares, for a target that the sink creates. See [SinkCaps].Indexes.
	Indexes []TargetIndex `json:"indexes,omitempty"`
	// Whole means that the columns are all of Source's fields, unchanged, and no others.
	Whole bool `json:"whole,omitempty"`
	// Exhaustive means that the columns come from all the fields that the source's documents have now. A field that no
	// document has any longer is then not among them, and an upsert should not keep its old values.
	Exhaustive bool `json:"exhaustive,omitempty"`
	// ReadOnly means that the target will only be read back, for `ferry compare`. Plan should refuse nothing
	// that only a write would need, such as a privilege, an index or a primary. Mode is then one that allows rows.
	ReadOnly bool `json:"read_only,omitempty"`
	// LeaveBehind is what the user has chosen not to bring from the source. Only Plan gets it.
	LeaveBehind LeaveBehind `json:"-"`
	// RowSecurity means that an entity which the flow reads has row security, so a new target must have it too.
	RowSecurity bool `json:"row_security,omitempty"`
	// Followed means that the run follows its source until a cutover; see [Receiver].
	Followed bool `json:"followed,omitempty"`
	// Carried means that a [Carrier] creates the target with all its rules before Prepare, or did so in an earlier
	// run. Plan then plans only the rows. If the target is absent, Plan assumes that it will be like Source.
	Carried bool `json:"carried,omitempty"`
	// Inherited are the postponed steps that an unfinished run still owes on this target. A [Keeper] adds them to the
	// plan's Owes, and does them with its own. Only Plan gets them.
	Inherited []Step `json:"-"`
	// Source is the entity that this target is copied from. It is nil if one record can give several rows, as under
	// unnest. It belongs to the connection named SourceConnection, and so do the names in its Detail. Only Plan gets
	// it.
	Source           *Entity `json:"-"`
	SourceConnection string  `json:"-"`
}

// TargetIndex is an index over whole columns. A unique one must refuse a second row with the same values
// during the load, unless one of them is null.
type TargetIndex struct {
	Columns []string `json:"columns"`
	Unique  bool     `json:"unique,omitempty"`
}

// ColumnSpec is a column as a flow computes it.
type ColumnSpec struct {
	Name    string `json:"name"`
	Type    Type   `json:"type"`
	NotNull bool   `json:"not_null,omitempty"`
	// Nullable means that the flow says `nullable: true`, whatever the source's rules do.
	Nullable bool `json:"nullable,omitempty"`
	// OrDefault asks for [Column].Default or ServerDefault.
	OrDefault bool `json:"or_default,omitempty"`
	// DocumentType, if set, is a type that a sink which stores documents should ask for in place of Type.
	// It keeps what only documents have, such as ObjectIds. If DocumentSystem is set, the type has parts in
	// that system's native form, and is only for its sinks. Only Plan gets them.
	DocumentType   *Type  `json:"-"`
	DocumentSystem string `json:"-"`
	// Native is set when the column is a source's field that nothing touches, and can come in native form.
	Native *Native `json:"native,omitempty"`
	// Field names the top-level field of TargetSpec.Source that the column copies unchanged, if any.
	Field string `json:"field,omitempty"`
	// Path is Field at any depth, for documents.
	Path []string `json:"-"`
	// Encodes names the top-level field of TargetSpec.Source that the column only spells in another way, as id_for('users', _id)
	// does. A key on the column therefore keeps that field unique. Only Plan gets it.
	Encodes string `json:"-"`
	// NewNames are those of the column's name, and of the names inside its nests, that no field of
	// the source has. Only Plan gets them.
	NewNames []string `json:"-"`
	// Rest marks the catch-all of "*"; see [Field].
	Rest bool `json:"rest,omitempty"`
}

// TargetPlan is a sink's decision about one target. It is stored before anything is written and
// handed back in every later call, so Detail is the place for whatever must survive a crash.
type TargetPlan struct {
	Spec TargetSpec `json:"spec"`
	// Columns are those of the batches that the sink will get, one for each of Spec's. The engine
	// converts each value to the column's type exactly, or rejects the record. After an accepted
	// change of the config, a native column may come back as Spec has it, with no Native.
	Columns []Column `json:"columns"`
	// Whole, if Spec.Whole and the source's entity allow it, asks for whole records: then Columns
	// has Spec's key columns and, last, one with no name for the record in native form.
	Whole bool `json:"whole,omitempty"`
	// Key is Spec's or, if that has none, an existing target's own.
	Key     []string `json:"key,omitempty"`
	Exists  bool     `json:"exists,omitempty"`
	HadRows bool     `json:"had_rows,omitempty"`
	// Unloaded is ignored, and is here only so that connectors which set it still compile. The engine learns who has
	// loaded a target from its [TargetRecord].
	Unloaded bool `json:"unloaded,omitempty"`
	// Owes are the indexes and constraints that Prepare postpones, and that Finish or Complete builds.
	Owes []Step `json:"owes,omitempty"`
	// FillsUnwritten means that the system computes values for columns that the flow doesn't write, such as a
	// created_at that defaults to now(). Constant defaults don't count.
	FillsUnwritten bool `json:"fills_unwritten,omitempty"`
	// Rules says what becomes of each rule of Spec.Source. A rule that is not listed counts as lost. The engine adds
	// lost rules to Exceptions, and refuses a plain copy that loses any. RowSecurity means that the target has row
	// security, or will get it.
	Rules       map[RuleID]RuleFate `json:"-"`
	RowSecurity bool                `json:"row_security,omitempty"`
	// Exceptions go into the verdict.
	Exceptions []Exception `json:"exceptions,omitempty"`
	// Forecast is for a dry run, and is not stored. If it is nil, the dry run says that it knows only of the key.
	Forecast *Forecast `json:"-"`
	// References are the target's foreign keys, present or planned.
	References []Reference `json:"references,omitempty"`
	// Before and After show what runs before and after the load, and Notes what else plans should say.
	Before   []string        `json:"before,omitempty"`
	After    []string        `json:"after,omitempty"`
	Notes    []string        `json:"notes,omitempty"`
	Warnings []Problem       `json:"warnings,omitempty"`
	Detail   json.RawMessage `json:"detail,omitempty"`
}

// Column is a column as a sink takes it.
type Column struct {
	Name string `json:"name"`
	// Type is [KindOpaque] to ask for the native form, which the spec's column must offer.
	// Then Native is set, and reading back must give the very same bytes.
	Type   Type    `json:"type"`
	Native *Native `json:"native,omitempty"`
	// NotNull has the engine reject a record that gives a null.
	NotNull bool `json:"not_null,omitempty"`
	// Default, if the spec's column asks for it, is the text of the constant that the column has as its default.
	// The engine puts it in place of a null.
	Default *string `json:"default,omitempty"`
	// ServerDefault is set in place of Default if the target computes the default, as with now(). The target needs a
	// key. Batches then keep their nulls, despite NotNull. For a null, the sink keeps the value that the row with that
	// key has, or has the server compute one for a new row. That value is not verified.
	ServerDefault bool `json:"server_default,omitempty"`
	// Computed marks a generated column whose inputs the flow changes, so the source's value would be wrong. That
	// value is not read. Batches have nulls in its place, and reading back must give nulls too.
	Computed bool `json:"computed,omitempty"`
	// Loose means that the target treats some different texts as equal, as a case-insensitive collation does. It is
	// not stored.
	Loose bool `json:"-"`
	// Declared, if set, is the type that the column has or will have, in the system's own terms, such as an enum's name
	// where Type is text. Plans show it. It is not stored.
	Declared string `json:"-"`
	// Labels, if set, are all the texts that the column or its elements take, as in an enum. A plan warns of a constant
	// that is none of them. They are not stored.
	Labels []string `json:"-"`
}

// Reference is a foreign key.
type Reference struct {
	Columns []string `json:"columns"`
	// Target is the name of a target of the run, as its spec has it. Keys to other tables are not listed.
	Target        string   `json:"target"`
	TargetColumns []string `json:"target_columns"`
	// Enforced means that it holds during the load, so the engine loads Target first.
	Enforced bool `json:"enforced,omitempty"`
	// MatchFull means that its columns may only be null all together.
	MatchFull bool `json:"match_full,omitempty"`
}
