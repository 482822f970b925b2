package state

import (
	"context"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

func (s *store) CreateRun(ctx context.Context, run string, values map[string][]byte) error {
	statements := make([]Statement, 0, len(values)+1)
	for name, value := range values {
		statements = append(statements, s.sql(`
			insert into @run_values (run, name, value)
			select $1, $2, $3 where not exists (select 1 from @runs where run = $1)
			on conflict (run, name) do update set value = excluded.value`, run, name, value))
	}
	// The serial number orders runs that the clock can't tell apart.
	statements = append(statements, s.sql(`
		insert into @runs (run, serial, created)
		values ($1, (select coalesce(max(serial), 0) + 1 from @runs), {now})
		on conflict (run) do nothing`, run))
	return s.write(ctx, lockIn(run, "creation"), statements...)
}

func (s *store) Runs(ctx context.Context) ([]registry.RunInfo, error) {
	var runs []registry.RunInfo
	err := s.read(ctx, s.sql(`
		select r.run, r.created, o.process
		from @runs r
		left join @claims c on c.run = r.run and substr(c.resource, 1, 1) = $1
		left join @owners o on o.owner = c.owner and o.expires > {now}
		order by r.serial desc, r.created desc`, []byte(runPrefix)).each(func(row Row) error {
		info := registry.RunInfo{ID: string(row.Bytes(0)), Created: time.UnixMicro(row.Int(1)).UTC()}
		err := decode(row.Bytes(2), &info.Owner)
		runs = append(runs, info)
		return err
	}))
	return runs, err
}

func (s *store) Put(ctx context.Context, run, name string, value []byte) error {
	return s.write(ctx, lockIn(run, "value "+name), s.sql(`
		insert into @run_values (run, name, value) values ($1, $2, $3)
		on conflict (run, name) do update set value = excluded.value`, run, name, value))
}

func (s *store) Values(ctx context.Context, run, prefix string) (map[string][]byte, error) {
	values := map[string][]byte{}
	err := s.read(ctx, s.sql(`
		select name, value from @run_values where run = $1 and substr(name, 1, length($2)) = $2`,
		run, prefix).each(func(row Row) error {
		values[string(row.Bytes(0))] = append([]byte{}, row.Bytes(1)...)
		return nil
	}))
	return values, err
}
