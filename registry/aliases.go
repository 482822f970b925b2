package registry

import "github.com/ferry-migrate/ferry/core"

// Package core documents these types, which are about values and batches.
type (
	Kind        = core.Kind
	Type        = core.Type
	Member      = core.Member
	Meaning     = core.Meaning
	MeaningKind = core.MeaningKind
	Folding     = core.Folding
	Batch       = core.Batch
	Fault       = core.Fault
	Builder     = core.Builder
	BatchLimits = core.BatchLimits
	Batcher     = core.Batcher
)

// Package core documents these constants, which are about values and batches.
const (
	Epoch            = core.Epoch
	KindBool         = core.KindBool
	KindInt16        = core.KindInt16
	KindInt32        = core.KindInt32
	KindInt64        = core.KindInt64
	KindDate         = core.KindDate
	KindTime         = core.KindTime
	KindTimestamp    = core.KindTimestamp
	KindTimestampTZ  = core.KindTimestampTZ
	KindFloat32      = core.KindFloat32
	KindFloat64      = core.KindFloat64
	KindNumeric      = core.KindNumeric
	KindText         = core.KindText
	KindBytes        = core.KindBytes
	KindUUID         = core.KindUUID
	KindInterval     = core.KindInterval
	KindJSON         = core.KindJSON
	KindOpaque       = core.KindOpaque
	KindArray        = core.KindArray
	KindStruct       = core.KindStruct
	MeaningUnknown   = core.MeaningUnknown
	MeaningEnum      = core.MeaningEnum
	MeaningCaseless  = core.MeaningCaseless
	MeaningAddress   = core.MeaningAddress
	MeaningNetwork   = core.MeaningNetwork
	MeaningCollated  = core.MeaningCollated
	MeaningUnordered = core.MeaningUnordered
	FoldASCII        = core.FoldASCII
	FoldSimple       = core.FoldSimple
	FoldFull         = core.FoldFull
	Infinity         = core.Infinity
	NegativeInfinity = core.NegativeInfinity
)

// Package core documents these types, which are about failures.
type (
	ErrorKind = core.ErrorKind
	RowError  = core.RowError
	Problem   = core.Problem
	Refusal   = core.Refusal
)

// Package core documents these constants, which are about failures.
const (
	Permanent      = core.Permanent
	Transient      = core.Transient
	BadRecord      = core.BadRecord
	OutcomeUnknown = core.OutcomeUnknown
	Unreachable    = core.Unreachable
	Denied         = core.Denied
)

// Package core documents these types, which are about reading.
type (
	Entity          = core.Entity
	Field           = core.Field
	Native          = core.Native
	Form            = core.Form
	Selection       = core.Selection
	Locator         = core.Locator
	Source          = core.Source
	EntityRequest   = core.EntityRequest
	PartitionGoal   = core.PartitionGoal
	Partition       = core.Partition
	ReadRequest     = core.ReadRequest
	Counter         = core.Counter
	Snapshotter     = core.Snapshotter
	Snapshot        = core.Snapshot
	KeyLookup       = core.KeyLookup
	LookupRequest   = core.LookupRequest
	NativeRenderer  = core.NativeRenderer
	Lister          = core.Lister
	Listing         = core.Listing
	Prover          = core.Prover
	Proof           = core.Proof
	SnapshotCounter = core.SnapshotCounter
	ServerProbe     = core.ServerProbe
	Exception       = core.Exception
)

// Package core documents these constants, which are about reading.
const (
	FormTyped    = core.FormTyped
	FormNative   = core.FormNative
	FormPresence = core.FormPresence
	FormElements = core.FormElements
	FormRest     = core.FormRest
)

// Package core documents these errors, which are about connecting and reading.
var (
	ErrTooManyConnections = core.ErrTooManyConnections
	ErrSnapshotLost       = core.ErrSnapshotLost
	ErrMoved              = core.ErrMoved
)

// Package core documents these types, which are about writing.
type (
	Mode          = core.Mode
	Strategy      = core.Strategy
	TargetSpec    = core.TargetSpec
	ColumnSpec    = core.ColumnSpec
	TargetPlan    = core.TargetPlan
	Column        = core.Column
	Reference     = core.Reference
	Sink          = core.Sink
	SinkCaps      = core.SinkCaps
	Load          = core.Load
	Attempt       = core.Attempt
	SinkTxn       = core.SinkTxn
	Tidier        = core.Tidier
	Rows          = core.Rows
	Committed     = core.Committed
	Refused       = core.Refused
	RefusedRecord = core.RefusedRecord
	RowChecker    = core.RowChecker
	Publisher     = core.Publisher
	Restager      = core.Restager
	Completer     = core.Completer
	ReadBacker    = core.ReadBacker
	Auditor       = core.Auditor
	MaxFinder     = core.MaxFinder
	Undoer        = core.Undoer
	Changer       = core.Changer
	ChangeTxn     = core.ChangeTxn
	RefusedRows   = core.RefusedRows
	RefusedRow    = core.RefusedRow
)

// Package core documents these types, which are about a target across runs.
type (
	Keeper         = core.Keeper
	InspectRequest = core.InspectRequest
	TargetState    = core.TargetState
	TargetShape    = core.TargetShape
	TargetRecord   = core.TargetRecord
	Step           = core.Step
	StepKind       = core.StepKind
	UndoAction     = core.UndoAction
	RowScanner     = core.RowScanner
	RowScan        = core.RowScan
	RowGuard       = core.RowGuard
	IDReserver     = core.IDReserver
	Reservation    = core.Reservation
	Cleaner        = core.Cleaner
	RunCleaner     = core.RunCleaner
	CleanStep      = core.CleanStep
)

// RepeatableIDReserver is documented in package core.
type RepeatableIDReserver = core.RepeatableIDReserver

// Package core documents these constants, which are about a target across runs.
const (
	StepIndex      = core.StepIndex
	StepConstraint = core.StepConstraint
	StepForeignKey = core.StepForeignKey
	StepValidator  = core.StepValidator
	UndoDrop       = core.UndoDrop
	UndoEmpty      = core.UndoEmpty
	UndoKeep       = core.UndoKeep
)

// Package core documents these errors, which are about a target across runs.
var (
	ErrRecordChanged = core.ErrRecordChanged
)

// Package core documents these constants, which are about writing.
const (
	ModeInsert                = core.ModeInsert
	ModeAppend                = core.ModeAppend
	ModeUpsert                = core.ModeUpsert
	ModeReplace               = core.ModeReplace
	ModeSync                  = core.ModeSync
	CompareThenWrite          = core.CompareThenWrite
	TxnWithState              = core.TxnWithState
	DeletePartitionThenInsert = core.DeletePartitionThenInsert
	UpsertByKey               = core.UpsertByKey
	StagingSwap               = core.StagingSwap
)

// Package core documents these types, which are about following a source.
type (
	Follower          = core.Follower
	Log               = core.Log
	LogEntry          = core.LogEntry
	Position          = core.Position
	Coverage          = core.Coverage
	CoverageLevel     = core.CoverageLevel
	Round             = core.Round
	Changed           = core.Changed
	ChangeKind        = core.ChangeKind
	LogState          = core.LogState
	Fencer            = core.Fencer
	WriterWaiter      = core.WriterWaiter
	TransactionWaiter = core.TransactionWaiter
	Expirer           = core.Expirer
	Expiry            = core.Expiry
	Receiver          = core.Receiver
)

// Package core documents these constants, which are about following a source.
const (
	ByKey     = core.ByKey
	ByRows    = core.ByRows
	ByInserts = core.ByInserts
	NotLogged = core.NotLogged
	Dirty     = core.Dirty
	Added     = core.Added
	Removed   = core.Removed
	AllDirty  = core.AllDirty
)

// Package core documents these errors, which are about following a source.
var (
	ErrHistoryLost = core.ErrHistoryLost
)

// Package core documents these types, which are about state.
type (
	PartitionID   = core.PartitionID
	Lease         = core.Lease
	WriteSummary  = core.WriteSummary
	TargetSummary = core.TargetSummary
	Rejection     = core.Rejection
	DuplicateKey  = core.DuplicateKey
	StateStore    = core.StateStore
)

// Package core documents these types, which only a state store needs. Package state has one for any SQL database.
type (
	RunInfo          = core.RunInfo
	Owner            = core.Owner
	Held             = core.Held
	NewPartitions    = core.NewPartitions
	PlannedPartition = core.PlannedPartition
	PartitionStatus  = core.PartitionStatus
	PartitionState   = core.PartitionState
	AttemptRecord    = core.AttemptRecord
	IDStore          = core.IDStore
	IDCounter        = core.IDCounter
	Eraser           = core.Eraser
	BookStore        = core.BookStore
	Book             = core.Book
	EntryKey         = core.EntryKey
	Entry            = core.Entry
	Change           = core.Change
)

// Package core documents these constants, which only a state store needs.
const (
	PartitionPending = core.PartitionPending
	PartitionLeased  = core.PartitionLeased
	PartitionDone    = core.PartitionDone
	PartitionFailed  = core.PartitionFailed
)

// Package core documents these errors, which are about state.
var (
	ErrStaleLease  = core.ErrStaleLease
	ErrNewerFormat = core.ErrNewerFormat
)

// ArrayOf returns the type of an array of elem.
func ArrayOf(elem Type) Type { return core.ArrayOf(elem) }

// TypesOf returns the types of the columns that selections ask for.
func TypesOf(selections []Selection) []Type { return core.TypesOf(selections) }

// NewBuilder returns an empty builder for values of type t.
func NewBuilder(t Type) *Builder { return core.NewBuilder(t) }

// NewBatcher returns a batcher that passes each full batch to emit.
func NewBatcher(types []Type, limits BatchLimits, emit func(Batch) error) *Batcher {
	return core.NewBatcher(types, limits, emit)
}

// Classify gives err a kind and keeps it as the cause. A nil err stays nil.
func Classify(kind ErrorKind, err error) error { return core.Classify(kind, err) }

// KindOf returns the outermost kind given to err.
func KindOf(err error) ErrorKind { return core.KindOf(err) }

// Package core documents these types, which are about dry runs.
type (
	Forecast = core.Forecast
	Unique   = core.Unique
	RowTrier = core.RowTrier
)

// WarningKind is documented in package core.
type WarningKind = core.WarningKind

// Package core documents these constants, which are about warnings.
const (
	WarnRepeatedIDs        = core.WarnRepeatedIDs
	WarnNamesAreData       = core.WarnNamesAreData
	WarnTooManyFields      = core.WarnTooManyFields
	WarnPartitionReadTwice = core.WarnPartitionReadTwice
	WarnHeirNotRead        = core.WarnHeirNotRead
	WarnSequenceLeft       = core.WarnSequenceLeft
	WarnSequenceNotMoved   = core.WarnSequenceNotMoved
	WarnLargeObjectsLeft   = core.WarnLargeObjectsLeft
	WarnRuleLeft           = core.WarnRuleLeft
	WarnCommentChanged     = core.WarnCommentChanged
	WarnKeyUnindexed       = core.WarnKeyUnindexed
	WarnSelfReference      = core.WarnSelfReference
	WarnOldValuesKept      = core.WarnOldValuesKept
	WarnValuesMayNotFit    = core.WarnValuesMayNotFit
	WarnDocumentsExpire    = core.WarnDocumentsExpire
)
