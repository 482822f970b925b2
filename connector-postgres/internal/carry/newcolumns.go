package carry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/registry"
)

// newColumn is a column that a table has gained since the run was planned.
type newColumn struct {
	table      *object
	name       pgdump.Token
	definition string
}

// newColumns returns the columns that a table has gained, and reports whether nothing else of it has changed. items are
// the table with its comments and grants, and was is their digest from when the run was planned. The proof is that they have that
// digest again once the last columns are left out.
func newColumns(items []*item, was string) (added []newColumn, only bool) {
	at := slices.IndexFunc(items, func(it *item) bool { return it.Type == "TABLE" && it.object != nil })
	if at < 0 {
		return nil, false
	}
	table, statements := items[at].object, statementsOf(items)
	at = slices.IndexFunc(statements, func(sql string) bool {
		return strings.HasPrefix(sql, "CREATE TABLE ") || strings.HasPrefix(sql, "CREATE UNLOGGED TABLE ")
	})
	if at < 0 {
		return nil, false
	}
	create := statements[at]
	columns := columnsOf(create)
	for kept := len(columns) - 1; kept > 0; kept-- {
		statements[at] = create[:columns[kept-1].end] + create[columns[len(columns)-1].end:]
		if digestOf(statements) != was {
			continue
		}
		if table.isPartition() { // it gets its parent's columns, and can't be given its own
			return nil, true
		}
		for _, column := range columns[kept:] {
			added = append(added, newColumn{table, column.name, create[column.start:column.end]})
		}
		return added, true
	}
	return nil, false
}

// takeSequence removes from gained the items that make the column serial or an identity, and returns them. The sequence's grants
// and comments stay.
func (c newColumn) takeSequence(gained *[]*item) (taken []*item) {
	alter := c.table.Identity + " ALTER COLUMN " + c.name.Text
	isOfColumn := func(sql string) bool {
		return strings.HasPrefix(sql, "ALTER TABLE ONLY "+alter+" SET DEFAULT ") || strings.HasPrefix(sql, "ALTER TABLE "+alter+" ADD GENERATED ") ||
			strings.HasPrefix(sql, "ALTER SEQUENCE ") && strings.HasSuffix(sql, " OWNED BY "+c.table.Identity+"."+c.name.Text)
	}
	subjects := map[*item]bool{}
	for _, it := range *gained {
		if slices.ContainsFunc(it.Statements, isOfColumn) {
			subjects[it], subjects[it.subject()] = true, true
		}
	}
	*gained = slices.DeleteFunc(*gained, func(it *item) bool {
		if subjects[it] {
			taken = append(taken, it)
		}
		return subjects[it]
	})
	return taken
}

// problem has the words that the source's log uses for a followed table, since the engine shows a message only once.
func (c newColumn) problem(sequence []*item) registry.Problem {
	add := &item{Entry: pgdump.Entry{Statements: []string{"ALTER TABLE " + c.table.Identity + " ADD COLUMN " + c.definition}}}
	return registry.Problem{
		Message: fmt.Sprintf("`%s` has a new column, `%s`", catalog.Name{Schema: c.table.Schema, Name: c.table.Name}, c.name.Name()),
		Help:    makingHelp(append([]*item{add}, sequence...)),
	}
}

// definedColumn is where a CREATE TABLE defines a column.
type definedColumn struct {
	name       pgdump.Token
	start, end int
}

// columnsOf finds the columns of a CREATE TABLE. pg_dump prints them before the table's constraints.
func columnsOf(create string) (columns []definedColumn) {
	begins := true
	for _, token := range pgdump.Scan(create) {
		switch {
		case token.Depth == 0 && columns != nil, begins && token.Text == "CONSTRAINT":
			return columns
		case token.Depth == 0:
		case token.Depth == 1 && token.Text == ",":
			begins = true
		case begins:
			columns, begins = append(columns, definedColumn{token, token.Start, token.End()}), false
		default:
			columns[len(columns)-1].end = token.End()
		}
	}
	return columns
}

// isPartition reads the third of a table's Facts. See [relationFactsSQL].
func (o *object) isPartition() bool {
	facts := strings.Fields(o.Facts)
	return len(facts) > 2 && facts[2] == "t"
}
