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
// key that is not one of its values.
func (t table) keyCodecs(fields []string) ([]wire.Codec, bool) {
	codecs := make([]wire.Codec, len(fields))
	for i, field := range fields {
		column := t.Column(field)
		if column == nil {
			return nil, false
		}
		codec := wire.Typed(&column.Type)
		if codec.OID == 0 || codec.Type.Kind == registry.KindArray {
			return nil, false
		}
		codecs[i] = wire.For(codec.Type)
	}
	return codecs, len(fields) > 0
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
	params := make([]string, len(codecs))
	for i, codec := range codecs {
		array, oid := wire.AppendArray(nil, codec.Type, keys.Columns[i])
		r.filter.Params, r.filter.ParamOIDs = append(r.filter.Params, array), append(r.filter.ParamOIDs, oid)
		params[i] = fmt.Sprintf("$%d", i+1)
	}
	r.filter.ParamFormats = []int16{pgtype.BinaryFormatCode}
	r.filter.SQL = "(" + session.QuoteAll(request.Fields) + ") IN (SELECT * FROM unnest(" + strings.Join(params, ", ") + "))"
	if len(params) == 1 {
		r.filter.SQL = session.QuoteAll(request.Fields) + " = ANY ($1)"
	}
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
