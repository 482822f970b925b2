package books

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// Entry says that a run has prepared a table.
type Entry struct {
	Run  string `json:"run"`
	Turn int64  `json:"turn"`
	// OID and Shape are the table's when the run prepared it.
	OID   uint32   `json:"oid"`
	Shape []string `json:"shape"`
	// TakenBy is the later run that has ended this one's right to write.
	TakenBy   string `json:"taken_by"`
	Published bool   `json:"published"`
	// Pending is what the run has yet to build or restore, for a run that takes over.
	Pending json.RawMessage `json:"pending"`
	Filling *Filling        `json:"filling"`
}

// Filling says from which fields of documents a run filled a table's columns.
type Filling struct {
	Flow string `json:"flow"`
	// Source is the entity's identity.
	Source string              `json:"source"`
	Paths  map[string][]string `json:"paths"`
}

// Status is a table as it is now.
type Status struct {
	// OID is 0 if there is no such table.
	OID     uint32  `json:"oid"`
	Entries []Entry `json:"entries"`

	Shape   []string `json:"shape"`
	Bytes   int64    `json:"bytes"`
	Indexes []string `json:"indexes"`
	// Constraints says of each whether it is validated.
	Constraints map[string]bool `json:"constraints"`
}

// Entry returns a run's entry, or nil.
func (s *Status) Entry(run string) *Entry {
	if i := slices.IndexFunc(s.Entries, func(e Entry) bool { return e.Run == run }); i >= 0 {
		return &s.Entries[i]
	}
	return nil
}

// Latest returns the entry of the last run that prepared a table of this name; the zero Entry if none has.
func (s *Status) Latest() (latest Entry) {
	for _, entry := range s.Entries {
		if entry.Turn > latest.Turn {
			latest = entry
		}
	}
	return latest
}

// ShapeOf spells a column as [Status.Shape] does.
func ShapeOf(column *catalog.Column) string {
	return fmt.Sprintf("%d %d %s", column.Type.OID, column.Type.Mod, column.Name)
}

func shapeSQL(relation string) string {
	return "ARRAY(SELECT concat_ws(' ', atttypid, atttypmod, attname) FROM pg_attribute WHERE attrelid = " + relation + " AND attnum > 0 AND NOT attisdropped)"
}

// Detail is which parts of a [Status] to ask for, besides its OID.
type Detail int

// The parts of a status.
const (
	Entries Detail = 1 << iota
	Shape
	Parts // bytes, indexes and constraints
)

// StatusSQL is the query whose result [ReadStatus] takes.
func (b Books) StatusSQL(names []catalog.Name, detail Detail) string {
	fields := "'oid', found::int8"
	if detail&Entries != 0 {
		fields += `, 'entries', (SELECT json_agg(json_build_object('run', run, 'turn', turn, 'oid', relation::int8, 'shape', shape,
			'taken_by', taken_by, 'published', published, 'pending', pending, 'filling', filling)) FROM ` + b.targets() + " WHERE target = wanted)"
	}
	if detail&Shape != 0 {
		fields += ", 'shape', " + shapeSQL("found")
	}
	if detail&Parts != 0 {
		fields += `, 'bytes', pg_relation_size(found),
			'indexes', ARRAY(SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) FROM pg_index WHERE indrelid = found),
			'constraints', (SELECT json_object_agg(conname, convalidated) FROM pg_constraint WHERE conrelid = found)`
	}
	return "SELECT json_build_object(" + fields + ") FROM unnest(" + NameArray(names) + ") WITH ORDINALITY AS w(wanted, place), " +
		"CAST(to_regclass(wanted) AS oid) found ORDER BY place"
}

// NameArray is a text[] of quoted names.
func NameArray(names []catalog.Name) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = session.Literal(name.SQL())
	}
	return "ARRAY[" + strings.Join(literals, ", ") + "]::text[]"
}

// ReadStatus decodes the result of [Books.StatusSQL].
func ReadStatus(names []catalog.Name, result *pgconn.Result) (map[catalog.Name]*Status, error) {
	statuses := make(map[catalog.Name]*Status, len(names))
	for i, row := range result.Rows {
		statuses[names[i]] = &Status{}
		if err := json.Unmarshal(row[0], statuses[names[i]]); err != nil {
			return nil, err
		}
	}
	return statuses, nil
}

// Enter is the statement that records a table, which must exist, as prepared by a run.
func (b Books) Enter(name catalog.Name, entry Entry) string {
	target := session.Literal(name.SQL())
	filling, _ := json.Marshal(entry.Filling) // it holds only texts
	return fmt.Sprintf("INSERT INTO %s (target, run, turn, relation, shape, pending, filling) VALUES (%s, %s, %d, %[2]s::regclass, %[5]s, nullif(%s, '')::json, nullif(%s, 'null')::json)",
		b.targets(), target, session.Literal(entry.Run), entry.Turn, shapeSQL(target+"::regclass"), session.Literal(string(entry.Pending)),
		session.Literal(string(filling)))
}

// TakeOver is the statement by which a run ends the right of all others to write to a table.
func (b Books) TakeOver(run string, name catalog.Name) string {
	return fmt.Sprintf("UPDATE %s SET taken_by = %s, pending = NULL WHERE target = %s AND run <> %[2]s",
		b.targets(), session.Literal(run), session.Literal(name.SQL()))
}

// MarkPublished is the statement that records a swap.
func (b Books) MarkPublished(run string, names []catalog.Name) string {
	return "UPDATE " + b.targets() + " SET published = true" + entriesOf(run, names)
}

// MarkSettled is the statement that records that nothing is pending.
func (b Books) MarkSettled(run string, names []catalog.Name) string {
	return "UPDATE " + b.targets() + " SET pending = NULL" + entriesOf(run, names) + " AND pending IS NOT NULL"
}

// Forget is the statement that removes a run's entries.
func (b Books) Forget(run string, names []catalog.Name) string {
	return "DELETE FROM " + b.targets() + entriesOf(run, names)
}

func entriesOf(run string, names []catalog.Name) string {
	return " WHERE run = " + session.Literal(run) + " AND target = ANY (" + NameArray(names) + ")"
}
