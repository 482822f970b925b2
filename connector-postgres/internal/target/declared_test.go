package target

import (
	"testing"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
)

func TestWhichLiteralDefaultsDependOnTheTimeZone(t *testing.T) {
	const plain, zoned = "timestamp without time zone", "timestamp with time zone"
	for _, c := range []struct {
		definition, column string
		want               bool
	}{
		{"'2020-01-02 00:00:00'::" + plain, "timestamp(3) with time zone", true},
		{"'2020-01-02'::date", zoned, true},
		{"'2020-01-02 00:00:00+00'::" + zoned, "date", true},
		{"'{2020-01-02}'::date[]", zoned + "[]", true},
		{"'2020-01-02 00:00:00+00'::" + zoned, "timestamp(3) with time zone", false},
		{"'2020-01-02'::date", plain, false},
		{"'::time with time zone'::text", "text", false},
		{"", zoned, false},
	} {
		if got := crossesZones(c.definition, &catalog.Type{Kind: catalog.Base, SQL: c.column}); got != c.want {
			t.Errorf("%s in a column of %s: got %t", c.definition, c.column, got)
		}
	}
}
