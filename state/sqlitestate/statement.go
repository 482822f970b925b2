package sqlitestate

import (
	"context"
	"database/sql"
	"encoding/hex"

	"github.com/ferry-migrate/ferry/state"
)

// session is a connection or a transaction.
type session interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (d dialect) run(ctx context.Context, on session, statements ...state.Statement) error {
	for _, statement := range statements {
		var err error
		if statement.Each != nil {
			err = d.query(ctx, on, statement)
		} else {
			_, err = on.ExecContext(ctx, statement.SQL, bind(statement.Args)...)
			err = d.classify(ctx, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d dialect) query(ctx context.Context, on session, statement state.Statement) error {
	rows, err := on.QueryContext(ctx, statement.SQL, bind(statement.Args)...)
	if err != nil {
		return d.classify(ctx, err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return d.classify(ctx, err)
	}
	values, pointers := make(row, len(columns)), make([]any, len(columns))
	for i := range values {
		pointers[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(pointers...); err != nil {
			return d.classify(ctx, err)
		}
		if err := statement.Each(values); err != nil {
			return err
		}
	}
	return d.classify(ctx, rows.Err())
}

func bind(args []any) []any {
	bound := make([]any, len(args))
	for i, arg := range args {
		bound[i] = arg
		switch arg := arg.(type) {
		case state.List:
			bound[i] = hexArray(arg)
		case []byte:
			if arg == nil {
				bound[i] = []byte{} // nil would be null
			}
		}
	}
	return bound
}

// hexArray spells a list as JSON, which is how SQLite takes many values in one parameter.
func hexArray(list state.List) string {
	array := []byte{'['}
	for i, item := range list {
		if i > 0 {
			array = append(array, ',')
		}
		array = append(hex.AppendEncode(append(array, '"'), item), '"')
	}
	return string(append(array, ']'))
}

type row []any

func (r row) Int(column int) int64 {
	n, _ := r[column].(int64)
	return n
}

func (r row) Bytes(column int) []byte {
	if text, ok := r[column].(string); ok {
		return []byte(text)
	}
	value, _ := r[column].([]byte)
	return value
}
