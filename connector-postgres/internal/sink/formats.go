package sink

import (
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/target"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/wire"
	"github.com/ferry-migrate/ferry/registry"
)

// pinned wraps a move that compares text, so that it runs under ferry's date and number formats. Other moves run under the
// database's own.
func (l *loader) pinned(m move) (moves []move) {
	pin, unpin := session.PinFormats()
	for _, sql := range slices.Concat(pin, []string{m.sql}, unpin) {
		moves = append(moves, move{loader: l, sql: sql})
	}
	moves[len(pin)] = m
	return moves
}

// addRawColumns gives the scratch table a second column for each one whose values may come raw; see [wire.RawApart].
func (l *loader) addRawColumns() {
	for i, column := range l.sent {
		if column.Codec.Raw == wire.RawApart {
			l.places = append(l.places, l.places[i])
			l.codecs = append(l.codecs, wire.Codec{Type: registry.Type{Kind: registry.KindOpaque}, Raw: wire.RawOnly})
		}
	}
}

func (l *loader) rawDefinitions() (definitions []string) {
	for i, column := range l.sent {
		if column.Codec.Raw == wire.RawApart {
			definitions = append(definitions, l.rawColumn(i)+" bytea")
		}
	}
	return definitions
}

// rawColumn names the second column of the one at a place in sent.
func (l *loader) rawColumn(place int) string {
	name := "raw_" + strconv.Itoa(place)
	for slices.ContainsFunc(l.sent, func(column target.Column) bool { return column.Name == name }) {
		name += "_"
	}
	return name
}

// freshValue is a column of the scratch table, in the target's type.
func (l *loader) freshValue(place int, column target.Column) string {
	name := session.Quote(column.Name)
	if column.Codec.Raw == wire.RawApart {
		return column.Codec.Merge(name, l.rawColumn(place), column.SQL) + " AS " + name
	}
	return name + "::" + column.SQL
}
