package diag

// The command line and ferry itself.
const (
	// Bug is a fault in ferry or in a connector. Please report it.
	Bug Code = "F0001"
	// Usage is a command line that ferry doesn't understand.
	Usage Code = "F0002"
	// NoSuchRun is a run id that matches no run in this config's state store, or several.
	NoSuchRun Code = "F0003"
	// Interrupted is Ctrl-C or SIGTERM. Open transactions were aborted.
	Interrupted Code = "F0004"
	// FileNotWritten is a file or directory that ferry could not write, or would have had to overwrite.
	FileNotWritten Code = "F0005"
)

// Planning.
const (
	// PlanFailed is an error from a server while planning, or a run with no flows.
	PlanFailed Code = "F0401"
	// SourceRefused is an entity that is missing or can't be read whole.
	SourceRefused Code = "F0402"
	// TargetRefused is a target that can't be loaded as the flow asks.
	TargetRefused Code = "F0403"
	// NoStrategy is a mode that the sink has no safe way to carry out.
	NoStrategy Code = "F0404"
	// NotExactlyOnce is a flow whose rows and progress can't commit together, under --require-exactly-once.
	NotExactlyOnce Code = "F0405"
	// TargetShared is a table that two flows write and can't share, or that one flow both reads and writes.
	TargetShared Code = "F0406"
	// FlowCycle is flows that each have to wait for the other.
	FlowCycle Code = "F0407"
	// CapTooLow is a connection cap below the least that works.
	CapTooLow Code = "F0408"
	// TargetBusy is a target that a live run is writing.
	TargetBusy Code = "F0409"
	// CannotVerify is a sink that can't be read back, without --no-verify.
	CannotVerify Code = "F0410"
	// UndoRefused is a run that can't be undone without losing something that it did not write.
	UndoRefused Code = "F0411"
	// StateNotShared is a run on several machines whose state is a file on one of them.
	StateNotShared Code = "F0412"
	// IDsTaken is an id_for map whose ids may be those of rows that ferry did not write.
	IDsTaken Code = "F0413"
	// RunUnfinished is a new run that could double an unfinished run's rows, or lose a step that it owes.
	RunUnfinished Code = "F0430"
	// IDMapMissing is a target that was loaded with an id_for map which this state store doesn't have.
	IDMapMissing Code = "F0431"
	// CleanRefused is a `clean` while a run is live or owes a step.
	CleanRefused Code = "F0432"
	// NoSnapshot is --as-of-start for a source that can't be read in one snapshot.
	NoSnapshot Code = "F0433"
	// CannotFollow is a source, sink or flow that --follow can't serve, or a fence that could not hold.
	CannotFollow Code = "F0434"
	// NotFollowed is a flow that is synced at cutover, or something about following that may surprise.
	NotFollowed Code = "W0434"
	// RowsRemain is a target from which `undo --force` does not take the run's rows.
	RowsRemain Code = "W0430"
	// SourceWarning is a connector's warning about an entity, of no kind that has a code of its own.
	SourceWarning Code = "W0402"
	// TargetWarning is a connector's warning about a target, of no kind that has a code of its own.
	TargetWarning Code = "W0403"
)

// Connecting.
const (
	// Unreachable is a server that could not be reached.
	Unreachable Code = "F0501"
	// Denied is a login that the server refused.
	Denied Code = "F0502"
	// StateFailed is a state store that could not be read or written.
	StateFailed Code = "F0503"
	// TargetNotReady is a target that `init` could not connect to. The config is written all the same.
	TargetNotReady Code = "W0501"
)

// Running.
const (
	// PartitionFailed is a partition that could not be loaded, even with retries.
	PartitionFailed Code = "F0601"
	// RecordRejected is a bad record under `on_error: fail`.
	RecordRejected Code = "F0602"
	// TooManyRejected is a flow with more bad records than `max_errors`.
	TooManyRejected Code = "F0603"
	// StepFailed is a failure before or after a flow's partitions, such as building an index.
	StepFailed Code = "F0604"
	// DeadLetters is dead letters under --fail-on-dead-letters.
	DeadLetters Code = "F0605"
	// CutoverBlocked is something that stands in the way of cutover. Following goes on.
	CutoverBlocked Code = "F0630"
	// LogKept is a change log that the source keeps for a run which is not being followed.
	LogKept Code = "W0630"
	// DeadLettersKept is records that were rejected and kept as dead letters.
	DeadLettersKept Code = "W0601"
)

// Verifying.
const (
	// RowsDiffer is a target whose rows are not those that the source gives.
	RowsDiffer Code = "F0701"
	// SourceChanged is a source that has changed since the run read it.
	SourceChanged Code = "F0702"
	// KeyBroken is a key or foreign key that is missing, does not hold, or is not validated yet.
	KeyBroken Code = "F0703"
	// ExpectationFailed is an entry of `expect:` that is not true.
	ExpectationFailed Code = "F0704"
	// VerifyFailed is a check that could not run to its end.
	VerifyFailed Code = "F0705"
	// NotChecked is a check that the connector can't make.
	NotChecked Code = "W0701"
	// StillFollowing is a comparison with a target that is not cut over yet.
	StillFollowing Code = "W0702"
	// AlreadyCutOver is a difference found after a cutover, which may be the application's own write.
	AlreadyCutOver Code = "W0703"
)

// Resuming.
const (
	// ConfigChanged is a config, flags or a ferry version other than those that the run has used.
	ConfigChanged Code = "F0801"
	// EndpointChanged is a source or target that is not the one that the run began with.
	EndpointChanged Code = "F0802"
	// RunLive is a run that another process is working on, or has taken over.
	RunLive Code = "F0803"
	// NewerState is state that a later ferry stored.
	NewerState Code = "F0804"
	// RunUndone is a run that was undone, or reopened after its cutover.
	RunUndone Code = "F0805"
	// WorkerRefused is a worker whose config, ferry or databases are not the run's.
	WorkerRefused Code = "F0806"
	// SecretMissing is a run whose progress is encrypted with a secret that this process lacks.
	SecretMissing Code = "F0820"
	// FollowingStopped is a followed source whose schema has changed, or whose history is lost.
	FollowingStopped Code = "F0830"
	// ConnectorChanged is a connector version other than the one that the run began with.
	ConnectorChanged Code = "W0801"
	// ResultRepeated is an `--id` whose run has finished, so that its result is only shown again.
	ResultRepeated Code = "W0802"
)
