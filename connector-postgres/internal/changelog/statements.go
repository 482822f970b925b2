package changelog

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// newColumn is the definition of a column that a table has gained since it was discovered.
type newColumn struct {
	Type string `json:"type"`
	// Collation is empty if it is the type's own.
	Collation string `json:"collation"`
	NotNull   bool   `json:"not_null"`
	// Expression is the default, or what a generated column is computed from.
	Expression string `json:"expression"`
	// Generated and Identity are pg_attribute's attgenerated and attidentity.
	Generated string `json:"generated"`
	Identity  string `json:"identity"`
	// Filler is the value that the older rows got when the column was added, if the server still keeps that.
	Filler *string `json:"filler"`
	// Sequence is the one that the column owns, as a serial or an identity column does.
	Sequence *struct {
		Name    catalog.Name `json:"name"`
		Type    string       `json:"type"`
		Options string       `json:"options"`
	} `json:"sequence"`
}

var newColumnSQL = `SELECT json_build_object('type', format_type(atttypid, atttypmod), 'not_null', attnotnull,
		'collation', nullif(attcollation, typcollation)::regcollation::text, 'generated', attgenerated, 'identity', attidentity,
		'expression', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum),
		'filler', CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
		'sequence', (SELECT json_build_object('name', ` + nameOfSQL("s") + `, 'type', format_type(seqtypid, NULL),
				'options', format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s',
					seqstart, seqincrement, seqmin, seqmax, seqcache, CASE WHEN seqcycle THEN ' CYCLE' END))
			FROM pg_depend JOIN pg_class s ON s.oid = objid JOIN pg_sequence ON seqrelid = objid
			WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = attrelid AND refobjsubid = attnum
				AND deptype IN ('a', 'i') ORDER BY deptype DESC, objid LIMIT 1))
	FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ($1::jsonb->>0)::oid AND attnum = ($1::jsonb->>1)::int2`

// describeNewColumns adds their definitions to a survey. It makes no query unless a table has gained a column.
func (s *survey) describeNewColumns(ctx context.Context, conn *pgx.Conn) error {
	for _, t := range s.scope.discovered {
		facts := s.Tables[t.OID]
		for i := 0; facts != nil && i < len(facts.Columns); i++ {
			column := &facts.Columns[i]
			if t.Column(column.Name) != nil {
				continue
			}
			found, err := catalog.Query[*newColumn](ctx, conn, newColumnSQL, []uint32{t.OID, column.Number})
			if err != nil {
				return err
			}
			if len(found) > 0 { // it may have just been dropped
				column.added = found[0]
			}
		}
	}
	return nil
}

// help says how to give a target's table the same column. The statements must run on a table that has rows.
func (c *newColumn) help(table catalog.Name, name string) string {
	if c == nil {
		return ""
	}
	alter, column := "ALTER TABLE "+table.SQL(), session.Quote(name)
	add, later := alter+" ADD COLUMN "+column+" "+c.Type, ""
	if c.Collation != "" {
		add += " COLLATE " + c.Collation
	}
	notNull := ""
	if c.NotNull {
		notNull = " NOT NULL"
	}
	switch {
	case c.Identity != "" && c.Sequence != nil:
		when := map[string]string{"a": "ALWAYS", "d": "BY DEFAULT"}[c.Identity]
		add += " GENERATED " + when + " AS IDENTITY (SEQUENCE NAME " + c.Sequence.Name.SQL() + " " + c.Sequence.Options + ")"
	case c.Generated != "":
		add += " GENERATED ALWAYS AS (" + c.Expression + ") " + map[string]string{"s": "STORED", "v": "VIRTUAL"}[c.Generated] + notNull
	case c.Expression != "":
		add += " DEFAULT " + c.Expression + notNull
	case c.NotNull && c.Filler != nil:
		add += " DEFAULT " + catalog.Literal(*c.Filler) + notNull + "; " + alter + " ALTER COLUMN " + column + " DROP DEFAULT"
	case c.NotNull: // the target's rows have no value for it yet
		later = "\nonce the run has resumed and filled the column, run `" + oneLine(alter+" ALTER COLUMN "+column+" SET NOT NULL") + "`"
	}
	if s := c.Sequence; s != nil && c.Identity == "" {
		add = "CREATE SEQUENCE " + s.Name.SQL() + " AS " + s.Type + " " + s.Options + "; " + add + "; " + toOwnerOf(table, s.Name) +
			"; ALTER SEQUENCE " + s.Name.SQL() + " OWNED BY " + table.SQL() + "." + column
	}
	return onTarget(add) + ", plus any index or constraint on it" + later
}

// toOwnerOf gives a sequence to a table's owner, as OWNED BY demands. Only the target knows who that is.
func toOwnerOf(table, sequence catalog.Name) string {
	owner := "(SELECT relowner::regrole FROM pg_class WHERE oid = " + catalog.Literal(table.SQL()) + "::regclass)"
	return "DO " + catalog.Literal("BEGIN EXECUTE "+catalog.Literal("ALTER SEQUENCE "+sequence.SQL()+" OWNER TO ")+" || "+owner+"; END")
}

func onTarget(statement string) string {
	return "on a PostgreSQL target with the same names, the change is `" + oneLine(statement) + "`"
}

// quotedOrBreak matches a quoted name, a string constant, or a line break between tokens.
var quotedOrBreak = regexp.MustCompile(`"(?:[^"]|"")*"|(?:\bE)?'(?:[^']|'')*'|\s*\n\s*`)

// oneLine respells SQL so that it means the same when it is copied from a message. In names and strings, it writes SQL's own
// escapes for the characters that a terminal can't show, and for the backtick that would seem to end the statement.
func oneLine(sql string) string {
	return quotedOrBreak.ReplaceAllStringFunc(catalog.WithRawBytes(sql), func(token string) string {
		switch first := token[0]; {
		case !strings.ContainsRune(`"'E`, rune(first)):
			return " "
		case !strings.ContainsFunc(token, needsEscape):
			return token
		case first == '"':
			return "U&" + escaped(strings.ReplaceAll(token, `\`, `\\`), `\+%06X`)
		case first == '\'':
			token = "E" + strings.ReplaceAll(token, `\`, `\\`)
		}
		return escaped(token, `\U%08X`)
	})
}

func needsEscape(r rune) bool { return r == '`' || !unicode.IsPrint(r) }

func escaped(token, format string) string {
	var out []byte
	for _, r := range token {
		if needsEscape(r) {
			out = fmt.Appendf(out, format, r)
		} else {
			out = append(out, string(r)...)
		}
	}
	return string(out)
}
