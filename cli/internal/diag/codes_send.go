package diag

// Sending to an API.
const (
	// BadOperation is a flow that asks of a connection what its connector does not declare, or what an API can't promise.
	BadOperation Code = "F0340"
	// NotApproved is a run into an API without the digest of a stored preview of its targets.
	NotApproved Code = "F0440"
	// PreviewOutdated is a target, an operation or an account other than the one that was previewed.
	PreviewOutdated Code = "F0441"
	// SendsOnFleet is a run into an API on several machines.
	SendsOnFleet Code = "F0442"
	// SendsUnknown is requests that may or may not have been applied. Look in the system, then `resolve` them.
	SendsUnknown Code = "F0640"
	// SendsStopped is an API that takes no more requests, or a credential that has come to act as another account.
	SendsStopped Code = "F0641"
	// CleanupFailed is an API connector that could not release what the run held. `resume` tries only that again.
	CleanupFailed Code = "F0642"
	// ReceiptsMissing is a target with fewer receipts than rows counted as written.
	ReceiptsMissing Code = "F0740"
	// ClaimantAlive is `resolve --not-sent` for a request whose process may yet send it.
	ClaimantAlive Code = "F0840"
	// PreviewRejects is records that a previewed run would reject.
	PreviewRejects Code = "W0440"
	// FieldNeverSeen is a field of a paged entity that no record had.
	FieldNeverSeen Code = "W0740"
)
