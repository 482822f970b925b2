// Package calls runs ferry in the test's own process, between SQLite files, and fails each call that
// the engine makes of a source, a sink or the state store, in turn and in every way.
package calls
