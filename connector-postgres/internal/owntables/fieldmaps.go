package owntables

import (
	"encoding/json"
	"maps"
	"slices"
)

// FieldMap says which document field a flow loaded into each column of a table. If a field later disappears from all documents,
// this tells the next run which column to clear.
type FieldMap struct {
	Flow string `json:"flow"`
	// Source is the entity's identity.
	Source string              `json:"source"`
	Paths  map[string][]string `json:"paths"`
}

// FieldMaps are those of all the runs into one table, merged by flow and source. They are stored as the sink's part of the target
// record.
type FieldMaps []FieldMap

// FieldMaps decodes those in the target record.
func (s *Status) FieldMaps() (fieldMaps FieldMaps, err error) {
	if len(s.Record.Sink) > 0 {
		err = json.Unmarshal(s.Record.Sink, &fieldMaps)
	}
	return fieldMaps, err
}

// With adds a run's map, which may be nil.
func (f FieldMaps) With(fieldMap *FieldMap) FieldMaps {
	if fieldMap == nil {
		return f
	}
	merged := FieldMap{Flow: fieldMap.Flow, Source: fieldMap.Source, Paths: map[string][]string{}}
	others := slices.DeleteFunc(slices.Clone(f), func(was FieldMap) bool {
		same := was.Flow == fieldMap.Flow && was.Source == fieldMap.Source
		if same {
			maps.Copy(merged.Paths, was.Paths)
		}
		return same
	})
	maps.Copy(merged.Paths, fieldMap.Paths)
	return append(others, merged)
}

// SinkPart encodes the maps for the target record. It is nil if there are none.
func (f FieldMaps) SinkPart() json.RawMessage {
	if len(f) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(f) // it holds only texts
	return encoded
}
