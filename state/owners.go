package state

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// The table `claims` has a row for each resource that a process owns. A resource's first byte says what the rest names.
const (
	runPrefix     = "r"
	addressPrefix = "a"
)

// ownersLock guards the tables `owners` and `claims`. No partition's commit takes it, so a slow commit can't delay
// Claim, Renew or Dismiss.
const ownersLock Lock = "owners"

// rivals selects the rows of other owners than $2 for the runs and targets in $1.
const rivals = `
	@claims c join @owners o on o.owner = c.owner
	where c.owner <> $2 and c.resource in (select item from {list})`

const releaseOwnerless = `delete from @claims where owner not in (select owner from @owners)`

func (s *store) Claim(ctx context.Context, owner registry.Owner, run string, addresses []string, ttl time.Duration) error {
	process, err := encode(owner)
	if err != nil {
		return err
	}
	resources := List{[]byte(runPrefix + run)}
	for _, address := range addresses {
		resources = append(resources, []byte(addressPrefix+address))
	}
	var held *registry.Held
	err = s.write(ctx, ownersLock,
		s.sql(`
			delete from @owners where owner in (select o.owner from `+rivals+`)
			and not exists (select 1 from `+rivals+` and o.expires > {now})`, resources, owner.ID),
		s.sql(releaseOwnerless),
		s.sql(`
			insert into @owners (owner, term, process, expires)
			select $2, $3, $4, {now} + $5 where not exists (select 1 from `+rivals+`)
			on conflict (owner) do update set process = excluded.process, expires = excluded.expires`,
			resources, owner.ID, rand.Text(), process, ttl.Microseconds()),
		s.sql(`
			insert into @claims (resource, run, owner)
			select distinct item, $3, $2 from {list} where not exists (select 1 from `+rivals+`)
			on conflict (resource) do update set run = excluded.run`, resources, owner.ID, run),
		s.sql(`
			select c.run, c.resource, o.expires - {now}, o.process from `+rivals+`
			order by o.expires desc, c.resource desc limit 1`, resources, owner.ID).each(func(row Row) error {
			held = &registry.Held{Run: string(row.Bytes(0)), ExpiresIn: timeLeft(row.Int(2))}
			if resource := string(row.Bytes(1)); resource[:1] == addressPrefix {
				held.Address = resource[1:]
			}
			return decode(row.Bytes(3), &held.Owner)
		}))
	if err == nil && held != nil {
		return held
	}
	return err
}

func (s *store) Renew(ctx context.Context, ownerID string, ttl time.Duration) error {
	var renewed int64
	err := s.update(ctx, ownersLock, s.sql(`
		update @owners set expires = {now} + $2 where owner = $1 returning 1`, ownerID, ttl.Microseconds()).into(&renewed))
	return staleUnless(renewed, err)
}

func (s *store) Dismiss(ctx context.Context, ownerID string) error {
	return s.update(ctx, ownersLock,
		s.sql(`delete from @owners where owner = $1`, ownerID),
		s.sql(releaseOwnerless))
}

func timeLeft(microseconds int64) time.Duration {
	return time.Duration(max(microseconds, 0)) * time.Microsecond
}

// staleUnless returns ErrStaleLease if a statement found no row. It is for statements that match only while a lease
// or an owner is current.
func staleUnless(found int64, err error) error {
	if err == nil && found == 0 {
		return registry.ErrStaleLease
	}
	return err
}
