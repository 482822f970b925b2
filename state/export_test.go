package state

const Format = currentFormat
