package registry

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/core"
)

// Package core documents these types, which are about reading JSON.
type (
	JSON     = core.JSON
	JSONKind = core.JSONKind
)

// The kinds of JSON value.
const (
	JSONNull   = core.JSONNull
	JSONBool   = core.JSONBool
	JSONNumber = core.JSONNumber
	JSONString = core.JSONString
	JSONArray  = core.JSONArray
	JSONObject = core.JSONObject
)

// AppendText appends one value as PostgreSQL prints it, in UTC and the ISO date style.
// The value must not be null or opaque.
func AppendText(dst []byte, t Type, column arrow.Array, row int) []byte {
	return core.AppendText(dst, t, column, row)
}

// AppendJSON appends one value, which must not be opaque, as PostgreSQL's to_jsonb gives it.
// A null is null, and a struct is an object.
func AppendJSON(dst []byte, t Type, column arrow.Array, row int) []byte {
	return core.AppendJSON(dst, t, column, row)
}

// AppendJSONString appends valid UTF-8 as a JSON string.
func AppendJSONString(dst, s []byte) []byte { return core.AppendJSONString(dst, s) }
