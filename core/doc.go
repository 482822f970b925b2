// Package core holds the contracts between ferry's engine, its connectors and its state store.
// Connector authors import package registry, which names what they need of this through aliases.
//
// To describe data, see [Type], [Field] and [Entity]. To carry it, see [Batch] and [Builder].
// To read it, implement [Source]; to write it, [Sink] and [SinkTxn]. Further abilities, such as
// [Narrower] and [ReadBacker], are optional interfaces. Progress is kept by a [StateStore] and
// fenced by a [Lease]. [ErrorKind] says what each failure makes the engine do.
//
// Every struct here may gain fields, so write literals with field names. Those with JSON tags
// are stored with a run and come back on resume, perhaps in a later release.
package core
