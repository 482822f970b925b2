package registry

import "github.com/ferry-migrate/ferry/core"

// Package core documents these types, which are about what a source can compute by itself.
type (
	Filter     = core.Filter
	FilterOp   = core.FilterOp
	Narrower   = core.Narrower
	Aggregate  = core.Aggregate
	Aggregator = core.Aggregator
)

// Package core documents these constants, which are the operators of a [Filter].
const (
	FilterAnd     = core.FilterAnd
	FilterOr      = core.FilterOr
	FilterNull    = core.FilterNull
	FilterNotNull = core.FilterNotNull
	FilterIn      = core.FilterIn
	FilterNotIn   = core.FilterNotIn
	FilterLess    = core.FilterLess
	FilterAtMost  = core.FilterAtMost
	FilterGreater = core.FilterGreater
	FilterAtLeast = core.FilterAtLeast
)
