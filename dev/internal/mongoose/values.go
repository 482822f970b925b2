package mongoose

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// document is one that the oracle reads. A field that is absent, or of another type than is asked for, gives the zero value.
type document bson.D

func (d document) get(name string) any {
	for _, field := range d {
		if field.Key == name {
			return field.Value
		}
	}
	return nil
}

func (d document) id() bson.ObjectID { return d.get("_id").(bson.ObjectID) }

func (d document) text(name string) string {
	text, _ := d.get(name).(string)
	return text
}

func (d document) inner(name string) document {
	inner, _ := d.get(name).(bson.D)
	return document(inner)
}

func (d document) array(name string) bson.A {
	array, _ := d.get(name).(bson.A)
	return array
}

// timeOrMade is a date field, or else when the document was made.
func (d document) timeOrMade(name string) any {
	if d.get(name) == nil {
		return timestamp(d.id().Timestamp())
	}
	return timestamp(moment(d.get(name)))
}

// referenced returns the hex of the id in an ObjectId, a string or a DBRef.
func referenced(reference any) string {
	switch v := reference.(type) {
	case bson.ObjectID:
		return v.Hex()
	case bson.D:
		return referenced(document(v).get("$id"))
	case string:
		return v
	}
	return ""
}

func number(v any) float64 {
	n, _ := strconv.ParseFloat(fmt.Sprint(v), 64)
	return n
}

// moment reads each spelling of a date, and gives the zero time for anything else.
func moment(v any) time.Time {
	switch v := v.(type) {
	case bson.DateTime:
		return v.Time()
	case int64, float64:
		return time.UnixMilli(int64(number(v)))
	case string:
		v, _, _ = strings.Cut(v, " (")
		for _, layout := range []string{time.RFC3339, "02/01/2006", "Mon Jan 02 2006 15:04:05 GMT-0700"} {
			if t, err := time.Parse(layout, v); err == nil {
				return t
			}
		}
	}
	return time.Time{}
}

// timestamp is the value of a column in UTC, or null for the zero time.
func timestamp(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UTC().Format("2006-01-02T15:04:05.999")
}

// plainJSON is what JSON.stringify makes of a value.
func plainJSON(v any) any {
	switch v := v.(type) {
	case bson.D:
		object := map[string]any{}
		for _, field := range v {
			object[field.Key] = plainJSON(field.Value)
		}
		return object
	case bson.ObjectID:
		return v.Hex()
	case bson.DateTime:
		return v.Time().UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return v
}
