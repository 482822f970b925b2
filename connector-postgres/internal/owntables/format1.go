package owntables

import (
	"encoding/json"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

// Format 1 kept an entry for each run that prepared a table. They are read as one record, until [Schema.Store] replaces them.

type entry struct {
	Run       string           `json:"run"`
	Turn      int64            `json:"turn"`
	OID       uint32           `json:"oid"`
	Shape     []string         `json:"shape"`
	TakenBy   string           `json:"taken_by"`
	Published bool             `json:"published"`
	Pending   *json.RawMessage `json:"pending"`
	FieldMap  *FieldMap        `json:"filling"`
}

func (s Schema) entriesSQL(target string) string {
	return `(SELECT json_agg(json_build_object('run', run, 'turn', turn, 'oid', relation::int8, 'shape', shape, 'taken_by', taken_by,
		'published', published, 'pending', pending, 'filling', filling) ORDER BY turn) FROM ` + s.table(entriesTable) + " WHERE target = " + target + ")"
}

// recordOf takes at least one entry, oldest first.
func recordOf(name catalog.Name, entries []entry) (registry.TargetRecord, error) {
	latest := entries[len(entries)-1]
	record := registry.TargetRecord{Turn: 2 * latest.Turn, Run: latest.Run, Prepared: new(shapeOf(latest.OID, latest.Shape)), Published: latest.Published}
	if latest.Published { // a swap by a process of format 1 must count as a change
		record.Turn++
	}
	var fieldMaps FieldMaps
	for _, e := range slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.OID != latest.OID }) {
		fieldMaps = fieldMaps.With(e.FieldMap)
		if e.TakenBy == "" && e.Pending != nil {
			steps, err := Owed(name, *e.Pending)
			if err != nil {
				return record, err
			}
			record.Owed = WithSteps(record.Owed, steps)
		}
	}
	record.Sink = fieldMaps.SinkPart()
	return record, nil
}
