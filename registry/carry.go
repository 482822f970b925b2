package registry

import "github.com/ferry-migrate/ferry/core"

// Package core documents these types, which are about moving a whole schema.
type (
	Carrier       = core.Carrier
	CarryRequest  = core.CarryRequest
	CarryPlan     = core.CarryPlan
	CarryStep     = core.CarryStep
	CarryPhase    = core.CarryPhase
	Carry         = core.Carry
	BatchCarry    = core.BatchCarry
	FollowedCarry = core.FollowedCarry
	UnfencedCarry = core.UnfencedCarry
	SurplusCarry  = core.SurplusCarry
	CarryJob      = core.CarryJob
)

// Package core documents these constants, which are about moving a whole schema.
const (
	PhaseBefore   = core.PhaseBefore
	PhaseKeys     = core.PhaseKeys
	PhaseLoad     = core.PhaseLoad
	PhaseAfter    = core.PhaseAfter
	PhaseVerified = core.PhaseVerified
	StepSchema    = core.StepSchema
	StepTrigger   = core.StepTrigger
	StepTTLIndex  = core.StepTTLIndex
)
