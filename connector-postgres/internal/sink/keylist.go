package sink

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// keysToAQuery bounds the keys of a condition that has a parameter for each value.
const keysToAQuery = 500

// keyList is some keys of a table, to find its rows by without a temporary table.
type keyList struct {
	columns []target.Column
	// values has the keys one after the other, each value as COPY takes it.
	values      [][]byte
	partitioned bool
}

func (k *keyList) addBatch(keys registry.Batch) {
	codecs := make([]wire.Codec, len(k.columns))
	for i, column := range k.columns {
		codecs[i] = column.Codec
	}
	for data := wire.AppendRows(nil, codecs, keys); len(data) > 0; {
		data = data[eachField(data, func(value []byte) { k.values = append(k.values, value) }):]
	}
}

// addRows adds the keys of the rows that a loader has buffered.
func (k *keyList) addRows(l *loader) {
	places := make([]int, len(k.columns))
	for i, column := range k.columns {
		places[i] = slices.Index(columnNames(l.sent), column.Name)
	}
	var fields [][]byte
	for data := l.buffer[len(wire.CopyHeader):]; len(data) > 0; fields = fields[:0] {
		data = data[eachField(data, func(value []byte) { fields = append(fields, value) }):]
		for _, place := range places {
			k.values = append(k.values, fields[place])
		}
	}
}

// conditions together match the rows with the keys. Each is a query's WHERE, with its parameters.
func (k *keyList) conditions() (conditions []session.Query) {
	hasNull := slices.ContainsFunc(k.values, func(value []byte) bool { return value == nil })
	inArrays := !hasNull && !slices.ContainsFunc(k.columns, func(c target.Column) bool { return c.Codec.Carrier != "" || wire.ArrayOID(c.Codec.OID) == 0 })
	if inArrays && len(k.values) > 0 {
		return []session.Query{k.inArrays()}
	}
	for values := range slices.Chunk(k.values, keysToAQuery*len(k.columns)) {
		conditions = append(conditions, k.oneByOne(values))
	}
	return conditions
}

func (k *keyList) inArrays() session.Query {
	query := session.Query{ParamFormats: []int16{pgtype.BinaryFormatCode}}
	var params []string
	for i, column := range k.columns {
		array := make([]byte, 0, 20+12*len(k.values)/len(k.columns)) // enough for integers
		// The dimensions, whether there are nulls, the elements' type, their count, and the first index.
		for _, word := range []uint32{1, 0, column.Codec.OID, uint32(len(k.values) / len(k.columns)), 1} {
			array = binary.BigEndian.AppendUint32(array, word)
		}
		for at := i; at < len(k.values); at += len(k.columns) {
			array = append(binary.BigEndian.AppendUint32(array, uint32(len(k.values[at]))), k.values[at]...)
		}
		query.Params, query.ParamOIDs = append(query.Params, array), append(query.ParamOIDs, wire.ArrayOID(column.Codec.OID))
		params = append(params, fmt.Sprint("$", i+1))
	}
	names := session.QuoteAll(columnNames(k.columns))
	if query.SQL = "(" + names + ") IN (SELECT * FROM unnest(" + strings.Join(params, ", ") + "))"; len(params) == 1 {
		query.SQL = session.AmongSQL(names, k.partitioned)
	}
	return query
}

// oneByOne serves for nulls, and for the types that have no array with a known oid.
func (k *keyList) oneByOne(values [][]byte) session.Query {
	query := session.Query{ParamFormats: []int16{pgtype.BinaryFormatCode}}
	var keys []string
	for key := range slices.Chunk(values, len(k.columns)) {
		parts := make([]string, len(key))
		for i, column := range k.columns {
			if parts[i] = "num_nulls(" + session.Quote(column.Name) + ") = 1"; key[i] != nil {
				query.Params = append(query.Params, key[i])
				parts[i] = session.Quote(column.Name) + " = " + parameter(len(query.Params), column)
			}
		}
		keys = append(keys, strings.Join(parts, " AND "))
	}
	query.SQL = "(" + strings.Join(keys, " OR ") + ")"
	return query
}
