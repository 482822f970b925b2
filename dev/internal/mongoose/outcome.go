package mongoose

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// Tables are those of the schema.
var Tables = []string{"User", "Follow", "Category", "File", "Post", "PostTranslation", "Tag", "_PostToTag", "Comment", "Like", "Payment"}

// Row has each column's value as PostgreSQL's to_jsonb would give it, but a [Ref] for an id.
type Row map[string]any

// Ref stands for the id that a table's row has, by the key that the example's flows give to id_for.
type Ref struct{ Table, Key string }

// Outcome is what moving a database should come to.
type Outcome struct {
	// Rows is by table.
	Rows map[string][]Row
	// IDs are those of a first load. To check a later state, put the earlier ids and those of the new keys here.
	IDs map[Ref]int64
	// Rejected has "flow _id" for each dead letter.
	Rejected []string
	// Adjusted has "kind flow _id table" for each row that is merged or skipped, and each orphan that is nulled.
	Adjusted []string

	lastID map[string]int64
}

// number gives a key the next id of its table, unless it has one. A record that is then rejected leaves a gap.
func (o *Outcome) number(table, key string) Ref {
	ref := Ref{table, key}
	if o.IDs[ref] == 0 {
		o.lastID[table]++
		o.IDs[ref] = o.lastID[table]
	}
	return ref
}

// origin is the record that a row comes from.
type origin struct {
	flow string
	id   bson.ObjectID
}

func (o *Outcome) reject(from origin) { o.Rejected = append(o.Rejected, from.flow+" "+from.id.Hex()) }

func (o *Outcome) adjust(kind string, from origin, table string) {
	o.Adjusted = append(o.Adjusted, strings.Join([]string{kind, from.flow, from.id.Hex(), table}, " "))
}

// Difference compares some tables of a database, or else all, with the rows. It returns "" if they are equal.
func (o *Outcome) Difference(ctx context.Context, db *pgxpool.Pool, tables ...string) (string, error) {
	if len(tables) == 0 {
		tables = Tables
	}
	var report strings.Builder
	for _, table := range tables {
		rows, _ := db.Query(ctx, "SELECT to_jsonb(t)::text FROM "+pgx.Identifier{table}.Sanitize()+" t")
		got, err := pgx.CollectRows(rows, canonicalRow)
		if err != nil {
			return "", fmt.Errorf("reading `%s`: %w", table, err)
		}
		var want []string
		for _, row := range o.Rows[table] {
			text, err := json.Marshal(o.withIDs(row))
			if err != nil {
				return "", err
			}
			want = append(want, string(text))
		}
		if difference := ListDifference(want, got); difference != "" {
			fmt.Fprintf(&report, "%s: %s\n", table, difference)
		}
	}
	return report.String(), nil
}

func (o *Outcome) withIDs(row Row) Row {
	row = maps.Clone(row)
	for column, value := range row {
		if ref, ok := value.(Ref); ok {
			row[column] = o.IDs[ref]
		}
	}
	return row
}

// canonicalRow spells a row as json.Marshal does.
func canonicalRow(row pgx.CollectableRow) (string, error) {
	var decoded Row
	decoder := json.NewDecoder(bytes.NewReader(row.RawValues()[0]))
	decoder.UseNumber()
	if err := decoder.Decode(&decoded); err != nil {
		return "", err
	}
	text, err := json.Marshal(decoded)
	return string(text), err
}

// ListDifference returns "" if two lists have the same lines equally often, and otherwise the first few that differ.
func ListDifference(want, got []string) string {
	surplus := map[string]int{}
	for _, line := range want {
		surplus[line]--
	}
	for _, line := range got {
		surplus[line]++
	}
	maps.DeleteFunc(surplus, func(_ string, count int) bool { return count == 0 })
	if len(surplus) == 0 {
		return ""
	}
	report := fmt.Sprintf("want %d, got %d", len(want), len(got))
	for _, line := range slices.Sorted(maps.Keys(surplus))[:min(len(surplus), 8)] {
		report += fmt.Sprintf("\n  %+d %.600s", surplus[line], line)
	}
	return report
}
