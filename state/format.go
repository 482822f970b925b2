package state

import (
	"context"
	"fmt"

	"github.com/ferry-migrate/ferry/registry"
)

// migrations[n] takes the tables from format n to format n+1. A released entry never changes.
// Times are microseconds since 1970, by the database's clock.
var migrations = [...][]string{{
	`create table @format (version bigint primary key)`,
	`create table @runs (run text primary key, serial bigint not null, created bigint not null)`,
	`create table @run_values (run text, name text, value {bytes} not null, primary key (run, name))`,
	// A term is a random id that lasts from when an owner first takes a run until it is dismissed. Leases name the
	// term, so an owner that comes back under the same id does not get its old leases back.
	`create table @owners (owner text primary key, term text not null, process {bytes} not null, expires bigint not null)`,
	`create table @claims (resource {bytes} primary key, run text not null, owner text not null)`,
	// A partition is done once it has a summary. term is null unless it is leased.
	`create table @partitions (
		run text, flow text, part bigint, plan {bytes} not null,
		epoch bigint not null default 0, term text, failed bigint not null default 0,
		attempts text not null default '', summary {bytes},
		primary key (run, flow, part))`,
	`create table @dead_letters (
		run text, flow text, part bigint, n bigint, letter {bytes} not null,
		primary key (run, flow, part, n))`,
	// The check stops a database that would overflow into floating point.
	`create table @ids (
		map bigint, head {bytes}, tail {bytes} not null, id bigint not null check (id <= 9223372036854775807),
		primary key (map, head))`,
	`create table @id_maps (map bigint primary key, name text not null, last_id bigint not null)`,
	`create table @entries (
		run text, book text, entry {bytes}, stamp {bytes} not null, value {bytes} not null,
		primary key (run, book, entry))`,
}, {
	// Format 2 has the same tables. They hold entries and values that a reader of format 1 would ignore.
}}

// tables are all that the migrations create.
var tables = [...]string{"format", "runs", "run_values", "owners", "claims", "partitions", "dead_letters", "ids", "id_maps", "entries"}

// currentFormat is the version of the stored format that this release writes.
const currentFormat = int64(len(migrations))

// exists reports whether the store has tables. It migrates nothing, since every format so far reads alike.
func (s *store) exists(ctx context.Context) (bool, error) {
	if s.format.Load() > 0 {
		return true, nil
	}
	version, err := s.version(ctx)
	s.format.CompareAndSwap(0, version)
	return version > 0, err
}

// upgrade creates the tables, or brings them to this release's format.
func (s *store) upgrade(ctx context.Context) error {
	if s.format.Load() == currentFormat {
		return nil
	}
	version, err := s.version(ctx)
	for err == nil && version < currentFormat {
		failure := s.commit(ctx, nil, FormatLock, s.migration(version))
		if failure == nil {
			break
		}
		// A migration fails, and does no harm, if another connection made it first.
		before := version
		if version, err = s.version(ctx); err != nil || version <= before {
			return failure
		}
	}
	if err == nil {
		s.format.Store(currentFormat)
	}
	return err
}

func (s *store) migration(from int64) []Statement {
	var statements []Statement
	if from == 0 && s.syntax.Namespace != "" {
		statements = append(statements, Statement{SQL: s.syntax.Namespace})
	}
	for version := from; version < currentFormat; version++ {
		for _, text := range migrations[version] {
			statements = append(statements, s.sql(text))
		}
		statements = append(statements, s.sql(`insert into @format (version) values ($1)`, version+1))
	}
	return statements
}

// Erase drops nothing where there is no store, since tables with these names are then someone else's.
func (s *store) Erase(ctx context.Context) error {
	defer s.format.Store(0)
	if version, err := s.version(ctx); err != nil || version == 0 {
		return err
	}
	var statements []Statement
	for _, table := range tables {
		statements = append(statements, s.sql(`drop table if exists @`+table))
	}
	if s.syntax.DropNamespace != "" {
		statements = append(statements, Statement{SQL: s.syntax.DropNamespace})
	}
	return s.commit(ctx, nil, FormatLock, statements)
}

// version is 0 for a store that was never written to. It refuses a newer format.
func (s *store) version(ctx context.Context) (int64, error) {
	exists := false
	err := s.db.Read(ctx, Statement{SQL: s.syntax.HasFormat}.each(func(Row) error {
		exists = true
		return nil
	}))
	if err != nil || !exists {
		return 0, err
	}
	var version int64
	err = s.db.Read(ctx, s.sql(`select max(version) from @format`).into(&version))
	if version > currentFormat {
		return 0, fmt.Errorf("%w: its format is %d, and this one reads up to %d", registry.ErrNewerFormat, version, currentFormat)
	}
	return version, err
}
