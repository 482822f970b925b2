// Package core holds the contracts between ferry's engine, its connectors and its state store. Connector authors
// import package registry, which has an alias for each name that they need.
//
//   - To describe data, see [Type], [Field] and [Entity]. To hold it, see [Batch] and [Builder].
//   - To read it, implement [Source]. To write it, implement [Sink] and [SinkTxn].
//   - All else is an optional interface. A run is verified through a [ReadBacker], synced through a [Changer] and
//     undone through an [Undoer]. A [Keeper] protects a target from other runs.
//   - To follow a live source, see [Follower], [Fencer] and [Receiver]. To move a whole schema, see [Carrier].
//   - Progress is kept by a [StateStore], and only the latest [Lease] of a partition may commit it.
//   - [ErrorKind] says what each failure makes the engine do.
//
// Every struct here may gain fields, so write literals with field names. Those with JSON tags are stored with a run
// and come back on resume, perhaps in a later release.
package core
