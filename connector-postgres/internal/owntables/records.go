package owntables

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// Status is a table as it is now.
type Status struct {
	// OID is 0 if there is no such table.
	OID         uint32   `json:"oid"`
	Partitioned bool     `json:"partitioned"`
	Readable    bool     `json:"readable"`
	Columns     []string `json:"columns"`

	Stored  *stored `json:"record"`
	Entries []entry `json:"entries"`
	// Record is the stored target record. If there is none, it is built from format 1's entries.
	Record registry.TargetRecord `json:"-"`

	Bytes   int64    `json:"bytes"`
	Indexes []string `json:"indexes"`
	// Constraints says of each whether it is validated.
	Constraints map[string]bool `json:"constraints"`
}

// stored is a record as the server sends it.
type stored struct {
	registry.TargetRecord
	Engine []byte `json:"engine"`
	Sink   []byte `json:"sink"`
}

// State returns the status in the engine's terms, with no counts.
func (s *Status) State() registry.TargetState {
	return registry.TargetState{TargetShape: shapeOf(s.OID, s.Columns), Record: s.Record}
}

// ColumnNames returns the names in Columns, each of which follows a type and its modifier.
func (s *Status) ColumnNames() []string {
	names := make([]string, len(s.Columns))
	for i, column := range s.Columns {
		names[i] = strings.SplitN(column, " ", 3)[2]
	}
	return names
}

func shapeOf(oid uint32, columns []string) registry.TargetShape {
	if oid == 0 {
		return registry.TargetShape{}
	}
	return registry.TargetShape{Identity: strconv.FormatUint(uint64(oid), 10), Columns: columns}
}

func columnsSQL(relation string) string {
	return "ARRAY(SELECT concat_ws(' ', atttypid, atttypmod, attname) FROM pg_attribute WHERE attrelid = " + relation +
		" AND attnum > 0 AND NOT attisdropped ORDER BY attnum)"
}

// Detail is which parts of a [Status] to ask for, besides the table's kind and columns.
type Detail int

// The parts of a status. Only Parts waits for a lock on the table.
const (
	Holding Detail = 1 << iota // what a record says of who may write
	Whole                      // all of a record
	Entries                    // format 1's
	Parts                      // bytes, indexes and constraints
)

// Detail asks for all that the tables which were found can tell.
func (f Found) Detail() (detail Detail) {
	if f.Records {
		detail |= Whole
	}
	if f.Entries {
		detail |= Entries
	}
	return detail
}

// StatusSQL is the query whose result [Schema.ReadStatus] takes.
func (s Schema) StatusSQL(names []catalog.Name, detail Detail) string {
	fields := `'oid', c.oid::int8, 'partitioned', relkind = 'p', 'columns', ` + columnsSQL("c.oid") + `,
		'readable', relkind IN ('r', 'p') AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')`
	record := "'turn', turn, 'run', run, 'holder', holder, 'prepared', prepared, 'published', published"
	if detail&Whole != 0 {
		record += ", 'owed', owed, 'engine', encode(engine, 'base64'), 'sink', encode(sink, 'base64')"
	}
	if detail&(Holding|Whole) != 0 {
		fields += ", 'record', (SELECT json_build_object(" + record + ") FROM " + s.table(recordsTable) + " WHERE target = wanted)"
	}
	if detail&Entries != 0 {
		fields += ", 'entries', " + s.entriesSQL("wanted")
	}
	if detail&Parts != 0 {
		fields += `, 'bytes', pg_relation_size(c.oid),
			'indexes', ARRAY(SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) FROM pg_index WHERE indrelid = c.oid),
			'constraints', (SELECT json_object_agg(conname, convalidated) FROM pg_constraint WHERE conrelid = c.oid)`
	}
	return "SELECT json_build_object(" + fields + ") FROM " + tablesSQL(names) + " ORDER BY place"
}

// tablesSQL joins each name, as wanted and place, to its row c of pg_class. Unlike to_regclass, it needs no right to the schema.
func tablesSQL(names []catalog.Name) string {
	return "unnest(" + NameArray(names) + `) WITH ORDINALITY AS w(wanted, place) LEFT JOIN LATERAL (
		SELECT oid, relkind, relnamespace FROM parse_ident(wanted) part, pg_class WHERE relname = part[2]::name
		AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = part[1]::name) LIMIT 1) c ON true`
}

// ReadStatus decodes the result of [Schema.StatusSQL].
func (s Schema) ReadStatus(names []catalog.Name, result *pgconn.Result) (map[catalog.Name]*Status, error) {
	statuses := make(map[catalog.Name]*Status, len(names))
	for i, row := range result.Rows {
		status := &Status{}
		err := json.Unmarshal(row[0], status)
		switch {
		case err != nil:
		case status.Stored != nil:
			status.Record = status.Stored.TargetRecord
			status.Record.Engine, status.Record.Sink = status.Stored.Engine, status.Stored.Sink
		case len(status.Entries) > 0:
			status.Record, err = recordOf(names[i], status.Entries)
		}
		if err != nil {
			return nil, fmt.Errorf("reading ferry's record of `%s`: %w", names[i], err)
		}
		status.Record.Target, statuses[names[i]] = s.DB.Spell(names[i]), status
	}
	return statuses, nil
}

// Status runs [Schema.StatusSQL].
func (s Schema) Status(ctx context.Context, tx *session.Tx, names []catalog.Name, detail Detail) (map[catalog.Name]*Status, error) {
	results, err := session.Exec(ctx, tx, s.StatusSQL(names, detail))
	if err != nil {
		return nil, err
	}
	return s.ReadStatus(names, results[0])
}

// Targets lists the tables that have a record.
func (s Schema) Targets(ctx context.Context, tx *session.Tx, found Found) (names []catalog.Name, err error) {
	query := "SELECT ''::text WHERE false"
	if found.Records {
		query += " UNION SELECT target FROM " + s.table(recordsTable)
	}
	if found.Entries {
		query += " UNION SELECT target FROM " + s.table(entriesTable)
	}
	results, err := session.Exec(ctx, tx, query+" ORDER BY 1")
	if err != nil {
		return nil, err
	}
	for _, row := range results[0].Rows {
		name, err := s.DB.Resolve(string(row[0]))
		if err != nil {
			return nil, err
		}
		names = append(names, name)
	}
	return names, nil
}

// Store returns the statements that replace a table's target record. It is a compare-and-swap: the first statement changes no row
// if someone else has stored a record since the status was read. It also deletes the table's format 1 entries, which shuts out a
// process of the released version.
func (s Schema) Store(name catalog.Name, was *Status, record registry.TargetRecord) ([]string, error) {
	owed, err := owedSQL(record.Owed)
	prepared, _ := json.Marshal(record.Prepared) // it holds only texts
	target := session.Literal(name.SQL())
	statements := []string{fmt.Sprintf(`INSERT INTO %s AS r VALUES (%s, %d, %s, %s, %s, %t, %s, %s, %s) ON CONFLICT (target) DO UPDATE
		SET (turn, run, holder, prepared, published, owed, engine, sink) = (excluded.turn, excluded.run, excluded.holder,
			excluded.prepared, excluded.published, excluded.owed, excluded.engine, excluded.sink) WHERE r.turn = excluded.turn - 1`,
		s.table(recordsTable), target, record.Turn, session.Literal(record.Run), session.Literal(record.Holder),
		jsonSQL(prepared), record.Published, owed, bytesSQL(record.Engine), bytesSQL(record.Sink))}
	if len(was.Entries) > 0 {
		statements = append(statements, "DELETE FROM "+s.table(entriesTable)+" WHERE target = "+target)
	}
	return statements, err
}

func owedSQL(steps []registry.Step) (string, error) {
	if len(steps) == 0 {
		return "NULL", nil
	}
	encoded, err := json.Marshal(steps)
	return jsonSQL(encoded), err
}

func jsonSQL(encoded []byte) string {
	return "nullif(" + session.Literal(string(encoded)) + ", 'null')::json"
}

func bytesSQL(value []byte) string {
	return "nullif(decode('" + hex.EncodeToString(value) + "', 'hex'), '')"
}

// MarkPrepared returns the statement that saves a table's present OID and columns in its target record. The table must exist. If
// the record has no owed steps it gets owes, because a plan of format 1 did not report its steps to the engine.
func (s Schema) MarkPrepared(name catalog.Name, owes []registry.Step, sinkPart []byte) (string, error) {
	owed, err := owedSQL(owes)
	target := session.Literal(name.SQL())
	oid := target + "::regclass::oid"
	return fmt.Sprintf(`UPDATE %s SET turn = turn + 1, prepared = json_build_object('identity', %s::text, 'columns', %s),
		owed = coalesce(owed, %s), sink = %s WHERE target = %s`, s.table(recordsTable), oid, columnsSQL(oid), owed, bytesSQL(sinkPart), target), err
}

// MarkPublished returns the statement that marks the tables' staged rows as published.
func (s Schema) MarkPublished(names []catalog.Name) string {
	return "UPDATE " + s.table(recordsTable) + " SET turn = turn + 1, published = true WHERE target = ANY (" + NameArray(names) + ")"
}

// Owed turns the JSON of a plan's postponed indexes and constraints into owed steps. Each step's Detail is its part of that JSON.
func Owed(name catalog.Name, later []byte) (steps []registry.Step, err error) {
	var parts struct {
		Steps       []json.RawMessage `json:"steps"`
		ForeignKeys []json.RawMessage `json:"foreign_keys"`
	}
	if err := json.Unmarshal(later, &parts); err != nil {
		return nil, err
	}
	for i, detail := range slices.Concat(parts.Steps, parts.ForeignKeys) {
		var part struct {
			Name, Attach string
			Table        json.RawMessage
		}
		if err := json.Unmarshal(detail, &part); err != nil {
			return nil, err
		}
		var table struct{ Name catalog.Name }
		step := registry.Step{Kind: registry.StepIndex, Name: part.Name, Detail: detail}
		if i >= len(parts.Steps) {
			step.Kind, err = registry.StepForeignKey, json.Unmarshal(part.Table, &table)
		} else if err = json.Unmarshal(part.Table, &table.Name); part.Attach != "" {
			step.Kind = registry.StepConstraint
		}
		if err != nil {
			return nil, err
		}
		if table.Name != name { // two partitions may each have a step of one name
			step.Name = table.Name.String() + "." + step.Name
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// WithSteps adds to some steps those of more that they lack.
func WithSteps(steps, more []registry.Step) []registry.Step {
	for _, step := range more {
		if !slices.ContainsFunc(steps, func(s registry.Step) bool { return s.Kind == step.Kind && s.Name == step.Name }) {
			steps = append(steps, step)
		}
	}
	return steps
}
