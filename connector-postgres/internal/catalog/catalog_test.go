package catalog_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgtest"
)

func TestDescribe(t *testing.T) {
	db := pgtest.New(t)
	long := strings.Repeat("n", 63)
	db.Exec(`CREATE TYPE tone AS ENUM ('hi'); ALTER TYPE tone ADD VALUE 'lo' BEFORE 'hi'; CREATE DOMAIN codes AS varchar(3)[] NOT NULL;
		CREATE TABLE t (gone int, id serial PRIMARY KEY, up int REFERENCES t, c codes, e tone, v text COLLATE "C", p point);
		ALTER TABLE t DROP gone; ALTER SEQUENCE t_id_seq RESTART 40; CREATE TABLE child () INHERITS (t); CREATE TABLE grandchild () INHERITS (child);
		CREATE INDEX odd ON t (v text_pattern_ops, lower(v), id DESC) INCLUDE (up) WHERE up > 0; CREATE TABLE ` + long + ` ()`)
	relations, err := catalog.Describe(t.Context(), db.Conn, []catalog.Name{{Schema: "public", Name: long + "n"}, {Schema: "public", Name: "t"}})
	if err != nil {
		t.Fatal(err)
	}
	if relations[0] != nil {
		t.Errorf("a name that is too long found %s", relations[0].Name)
	}
	r := relations[1]
	codes, sequence := r.Column("c").Type, r.Sequence(r.Column("id").Owns)
	for _, check := range [][2]string{
		{fmt.Sprint(len(r.Columns), r.PrimaryKey().Columns), "6 [id]"},
		{fmt.Sprintln(codes.SQL, codes.NotNull, codes.Elem.Kind, codes.Elem.Elem.SQL, codes.Elem.Elem.Mod), "public.codes true a character varying(3) 7\n"},
		{fmt.Sprintln(r.Column("e").Type.Labels, r.Column("p").Type.Kind, r.Column("v").Collation.Name), "[lo hi] b pg_catalog.C\n"},
		{fmt.Sprint(*sequence.Last, sequence.Called), "40 false"},
		{fmt.Sprint(r.Indexes[0].Keys, r.Indexes[0].Partial), "[{v false false} { false false} {id true true}] true"},
		{fmt.Sprint(r.ReferencedBy[0].Columns, r.ReferencedBy[0].ReferencedColumns, len(r.Descendants)), "[up] [id] 2"},
	} {
		if check[0] != check[1] {
			t.Errorf("got %s, want %s", check[0], check[1])
		}
	}

	var copied catalog.Relation
	encoded, err := json.Marshal(r)
	if err != nil || json.Unmarshal(encoded, &copied) != nil || !reflect.DeepEqual(&copied, r) {
		t.Errorf("the description does not survive JSON: %s", encoded)
	}
}
