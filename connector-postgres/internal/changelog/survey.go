package changelog

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// survey is what the catalog says of a log's tables.
type survey struct {
	scope scope
	// snapshot is the last one in which the survey was found to be current, and version is what [catalogVersionSQL]
	// gave there.
	snapshot, version string

	Tables map[uint32]*tableFacts `json:"tables"`
	Types  map[uint32]typeFacts   `json:"types"`
	// Members has, by publication and then by table, the OID of the table's entry.
	Members map[string]map[uint32]member `json:"members"`
	// Publications is empty unless both are there.
	Publications string `json:"publications"`
	// Listed has all the database's tables, if they were asked for.
	Listed map[uint32]catalog.Name `json:"listed"`
}

// scope is what to survey.
type scope struct {
	Name   logName  `json:"name"`
	Tables []uint32 `json:"tables"`
	Types  []uint32 `json:"types"`
	List   bool     `json:"list"`
	// discovered are the Tables as the run knows them.
	discovered []*table
}

type member struct {
	Entry uint32       `json:"entry"`
	Name  catalog.Name `json:"name"`
}

type tableFacts struct {
	Name        catalog.Name  `json:"name"`
	RowSecurity bool          `json:"row_security"`
	Columns     []columnFacts `json:"columns"`
	Key         []string      `json:"key"`
	// Leaves hold its rows: the table itself, or its partitions.
	Leaves []leaf `json:"leaves"`
	// Storage changes with a rewrite, with a column's place, and when a partition comes or goes.
	Storage string `json:"storage"`
}

type columnFacts struct {
	Name string `json:"name"`
	// Raw is the name in the database's encoding, if that differs.
	Raw       []byte `json:"raw"`
	Type      uint32 `json:"type"`
	Mod       int32  `json:"mod"`
	SQL       string `json:"sql"`
	Generated bool   `json:"generated"`
	Number    uint32 `json:"number"`
	// added is set for a column that the table has gained since it was discovered.
	added *newColumn
}

type leaf struct {
	OID    uint32               `json:"oid"`
	Name   catalog.Name         `json:"name"`
	Kind   catalog.RelationKind `json:"kind"`
	Logged bool                 `json:"logged"`
	Owned  bool                 `json:"owned"`
	// Full is REPLICA IDENTITY FULL. Otherwise Identity has the columns that name a changed row, if any do.
	Full     bool     `json:"full"`
	Identity []string `json:"identity"`
}

// typeFacts is an enum or a composite type.
type typeFacts struct {
	// Parts are its labels, or its members as name, type and modifier.
	Parts   []string `json:"parts"`
	Version string   `json:"version"`
}

// catalogVersionSQL gives a value that changes whenever a catalog row that a survey reads does. It is much cheaper than
// a survey.
var catalogVersionSQL = func() string {
	var sums []string
	for _, name := range []string{"class", "attribute", "attrdef", "namespace", "index", "inherits", "enum", "publication", "publication_rel"} {
		sums = append(sums, "(SELECT sum(hashtext(xmin::text)) FROM pg_"+name+")")
	}
	return "concat_ws(' ', " + strings.Join(sums, ", ") + ")"
}()

const nameSQL = `json_build_object('schema', (SELECT nspname FROM pg_namespace WHERE oid = @.relnamespace), 'name', @.relname)`

func nameOfSQL(class string) string { return strings.ReplaceAll(nameSQL, "@", class) }

func oidsSQL(field string) string {
	return `ARRAY(SELECT value::oid FROM jsonb_array_elements_text(nullif(asked->'` + field + `', 'null')))`
}

func indexColumnsSQL(table, condition string) string {
	return `(SELECT json_agg(attname ORDER BY place) FROM pg_index i, unnest(i.indkey) WITH ORDINALITY k(number, place), pg_attribute a
		WHERE i.indrelid = ` + table + ` AND ` + condition + ` AND place <= indnkeyatts AND attrelid = i.indrelid AND attnum = number)`
}

// surveySQL reads only catalog tables where it can, since functions such as pg_partition_tree ignore the snapshot.
var surveySQL = `SELECT json_build_object(
	'tables', (SELECT json_object_agg(c.oid, json_build_object('name', ` + nameOfSQL("c") + `,
			'row_security', c.relrowsecurity AND row_security_active(c.oid),
			'key', ` + indexColumnsSQL("c.oid", "indisprimary") + `,
			'columns', columns.list, 'leaves', tree.leaves, 'storage', concat(columns.storage, '|', tree.storage)))
		FROM unnest(` + oidsSQL("tables") + `) wanted(oid) JOIN pg_class c USING (oid),
		LATERAL (SELECT json_agg(json_build_object('name', attname, 'type', atttypid::int8, 'mod', atttypmod, 'sql', format_type(atttypid, atttypmod),
					'raw', CASE WHEN getdatabaseencoding() <> 'UTF8' THEN encode(convert_to(attname, getdatabaseencoding()), 'base64') END,
					'generated', attgenerated <> '', 'number', attnum) ORDER BY attnum),
				string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod,
					CASE WHEN attgenerated <> '' THEN (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum) END), ',' ORDER BY attnum)
			FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) columns(list, storage),
		LATERAL (WITH RECURSIVE tree(oid, attached) AS (
				SELECT c.oid, '' UNION ALL SELECT inhrelid, i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = tree.oid WHERE c.relkind = 'p')
			SELECT json_agg(json_build_object('oid', l.oid::int8, 'name', ` + nameOfSQL("l") + `, 'kind', l.relkind,
					'logged', l.relpersistence = 'p' AND l.oid >= 16384, 'owned', pg_has_role(l.relowner, 'USAGE'), 'full', l.relreplident = 'f',
					'identity', ` + indexColumnsSQL("l.oid", `indisvalid AND indimmediate AND CASE l.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END`) + `)
					ORDER BY l.oid) FILTER (WHERE l.relkind <> 'p'),
				string_agg(concat_ws(' ', l.oid, l.relfilenode, attached), ',' ORDER BY l.oid)
			FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) l) tree(leaves, storage)),
	'types', (SELECT json_object_agg(t.oid, (SELECT json_build_object('parts', json_agg(part ORDER BY place), 'version', string_agg(version, ' ' ORDER BY place))
			FROM (SELECT enumlabel::text, enumsortorder, xmin::text FROM pg_enum WHERE enumtypid = t.oid
				UNION ALL SELECT concat_ws(' ', attname, atttypid, atttypmod), attnum, attnum::text FROM pg_attribute
					WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped) parts(part, place, version)))
		FROM pg_type t WHERE t.oid = ANY (` + oidsSQL("types") + `)),
	'members', (SELECT json_object_agg(pubname, (SELECT json_object_agg(prrelid, json_build_object('entry', r.oid::int8, 'name', ` + nameOfSQL("m") + `))
			FROM pg_publication_rel r JOIN pg_class m ON m.oid = prrelid WHERE prpubid = p.oid)) FROM pg_publication p WHERE pubname = ANY (publications)),
	'publications', (SELECT string_agg(oid || '.' || xmin::text, ' ' ORDER BY oid) FROM pg_publication WHERE pubname = ANY (publications) HAVING count(*) = 2),
	'listed', (SELECT json_object_agg(c.oid, ` + nameOfSQL("c") + `) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE (asked->'list')::bool AND c.relkind IN ('r', 'p') AND ` + catalog.ListedSQL + `))
FROM (SELECT $1::jsonb, ARRAY[$1::jsonb->>'name', $1::jsonb->>'name' || '` + insertsSuffix + `']::name[]) given(asked, publications)`

func surveyIn(ctx context.Context, conn *pgx.Conn, asked scope) (*survey, error) {
	rows, err := catalog.Query[*survey](ctx, conn, surveySQL, asked)
	if err != nil {
		return nil, err
	}
	rows[0].scope = asked
	return rows[0], rows[0].describeNewColumns(ctx, conn)
}

// surveyNow surveys in a transaction of its own.
func (f *Follower) surveyNow(ctx context.Context, asked scope) (s *survey, err error) {
	err = f.db.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		s, err = surveyIn(ctx, tx.Conn, asked)
		return err
	})
	return s, err
}

func (s scope) equal(other scope) bool {
	return s.Name == other.Name && s.List == other.List && slices.Equal(s.Tables, other.Tables) && slices.Equal(s.Types, other.Types)
}

// stamp returns a table's stamp for the level at which it is followed, and reports whether all its leaves are
// published.
func (s *survey) stamp(name logName, t *table, level registry.CoverageLevel) (_ stamp, published bool) {
	if level == registry.NotLogged {
		return stamp{Level: level}, true
	}
	facts := s.Tables[t.OID]
	storage, membership := []byte(facts.Storage), []byte(nil)
	for _, oid := range slices.Sorted(maps.Keys(t.types)) {
		storage = append(append(storage, '|'), s.Types[oid].Version...)
	}
	published = true
	for _, leaf := range facts.Leaves {
		entry, ok := s.Members[name.publication(level)][leaf.OID]
		published, membership = published && ok, fmt.Append(membership, entry.Entry, " ")
	}
	return stamp{level, digest(storage), digest(membership)}, published
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
