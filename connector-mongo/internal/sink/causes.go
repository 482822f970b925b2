package sink

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/rawbson"
	"github.com/ferry-migrate/ferry/registry"
)

var errKeyClash = errors.New("another record has the same key")

func showID(id rawbson.Value) string { return rawbson.Shorten(rawbson.AppendAnyJSON(nil, id)) }

func (l layout) keyClash(id rawbson.Value) registry.RowError {
	return registry.RowError{Duplicate: l.plan.Key, Err: fmt.Errorf("%w, %s", errKeyClash, showID(id))}
}

// faultError is the cause of a row that can't be encoded.
func (l layout) faultError(fault *registry.Fault) registry.RowError {
	if fault.Column < 0 {
		return registry.RowError{Err: fault.Err}
	}
	return registry.RowError{Column: l.plan.Columns[fault.Column].Name, Err: fault.Err}
}

// codeImmutableField is the answer to a replacement whose _id is spelled in another way than the stored one.
const codeImmutableField = 66

// rowError is the cause of a row that the server refused.
func (l layout) rowError(f failure) registry.RowError {
	if f.lostRace() {
		return registry.RowError{Err: fmt.Errorf("someone else changed the document %s just before ferry was to change it", showID(f.id()))}
	}
	if f.cause.Code == codeImmutableField {
		err := fmt.Errorf("the collection has another spelling of the key %s, which its collation takes for the same", showID(f.id()))
		return registry.RowError{Duplicate: l.plan.Key, Err: err}
	}
	cause := registry.RowError{Err: errors.New(cmp.Or(strings.ToValidUTF8(f.cause.Message, "?"), fmt.Sprint("the server refused it with code ", f.cause.Code)))}
	if details := f.cause.Details; len(details) > 0 {
		cause.Err = errors.New(cause.Err.Error() + ": " + string(rawbson.AppendAnyJSON(nil, rawbson.Doc(details))))
	}
	for it := rawbson.Walk(rawbson.Doc(f.cause.Raw).Field("keyPattern").Data); it.Next(); {
		cause.Duplicate = append(cause.Duplicate, strings.TrimPrefix(string(it.Name()), "_id."))
	}
	if slices.Equal(cause.Duplicate, idPath) {
		if l.plan.Spec.KeyUnique {
			return registry.RowError{Duplicate: l.plan.Key, Err: fmt.Errorf("the collection already has another document with the key %s", showID(f.id()))}
		}
		return l.keyClash(f.id())
	} else if len(cause.Duplicate) == 1 {
		cause.Column = cause.Duplicate[0]
	}
	return cause
}
