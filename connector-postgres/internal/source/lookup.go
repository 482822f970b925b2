package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// CanLookup implements [registry.KeyLookup].
func (s *Source) CanLookup(entity registry.Entity, fields []string) bool {
	t, err := s.tableOf(entity)
	if err != nil {
		return false
	}
	_, ok := t.keyCodecs(fields)
	return ok && slices.ContainsFunc(t.Indexes, func(index catalog.Index) bool { return serves(index, fields) })
}

// keyCodecs fails for a type whose typed form is only its text, since the server would refuse a
// key that is not one of its values. An enum is the exception, since its values can be listed.
func (t table) keyCodecs(fields []string) ([]wire.Codec, bool) {
	codecs := make([]wire.Codec, len(fields))
	for i, field := range fields {
		column := t.Column(field)
		if column == nil {
			return nil, false
		}
		codec := wire.Typed(&column.Type)
		if codec.OID == 0 && !t.listsLabels(column) || codec.Type.Kind == registry.KindArray {
			return nil, false
		}
		codecs[i] = wire.For(codec.Type)
	}
	return codecs, len(fields) > 0
}

// listsLabels reports whether a column is an enum whose labels the server can compare with any text.
func (t table) listsLabels(column *catalog.Column) bool {
	return column.Type.Kind == catalog.Enum && t.Encoding == ""
}

// keyCondition matches the rows whose fields are in the arrays $1, $2 and so on.
func (t table) keyCondition(fields []string) string {
	var params, names, keys, joins []string
	for i, field := range fields {
		params, names = append(params, fmt.Sprint("$", i+1)), append(names, fmt.Sprint("key", i))
		if keys = append(keys, names[i]); t.listsLabels(t.Column(field)) {
			// The type is named through the table, since the role may not be allowed into its schema.
			keys[i] = fmt.Sprint("label", i)
			joins = append(joins, fmt.Sprintf(" JOIN unnest(enum_range((NULL::%s).%s)) %s ON %[3]s::text = %s", t.Name.SQL(), session.Quote(field), keys[i], names[i]))
		}
	}
	if len(fields) == 1 && joins == nil {
		return session.AmongSQL(session.QuoteAll(fields), t.Kind != catalog.Table || t.RowSecurity)
	}
	return fmt.Sprintf("(%s) IN (SELECT %s FROM unnest(%s) keys(%s)%s)",
		session.QuoteAll(fields), strings.Join(keys, ", "), strings.Join(params, ", "), strings.Join(names, ", "), strings.Join(joins, ""))
}

// serves reports whether an index begins with all the fields, or is unique over some of them.
func serves(index catalog.Index, fields []string) bool {
	if index.Partial || index.Method != "btree" && index.Method != "hash" {
		return false
	}
	matched := 0
	for _, key := range index.Keys {
		if !key.Natural || !slices.Contains(fields, key.Column) {
			break
		}
		matched++
	}
	return matched >= len(fields) || index.Unique && matched == len(index.Keys)
}

// Lookup implements [registry.KeyLookup].
func (s *Source) Lookup(ctx context.Context, request registry.LookupRequest, emit func(registry.Batch) error) error {
	r, err := s.newRead(request.ReadRequest)
	if err != nil {
		return err
	}
	codecs, ok := r.table.keyCodecs(request.Fields)
	if !ok {
		return fmt.Errorf("`%s` can't be looked up by `%s`", r.table.Name, strings.Join(request.Fields, "`, `"))
	}
	keys := storable(codecs, request.Keys)
	if keys.Rows == 0 {
		return nil
	}
	for i, codec := range codecs {
		array, oid := wire.AppendArray(nil, codec.Type, keys.Columns[i])
		r.filter.Params, r.filter.ParamOIDs = append(r.filter.Params, array), append(r.filter.ParamOIDs, oid)
	}
	r.filter.ParamFormats = []int16{pgtype.BinaryFormatCode}
	r.filter.SQL = r.table.keyCondition(request.Fields)
	return r.run(ctx, s.db, emit)
}

// storable drops the keys that no row can hold, such as text with a NUL.
func storable(codecs []wire.Codec, keys registry.Batch) registry.Batch {
	faults := wire.Check(codecs, keys)
	if len(faults) == 0 {
		return keys
	}
	dropped := make([]bool, keys.Rows)
	for _, fault := range faults {
		dropped[fault.Row] = true
	}
	var rows []int32
	for row, drop := range dropped {
		if !drop {
			rows = append(rows, int32(row))
		}
	}
	return keys.Take(rows)
}
