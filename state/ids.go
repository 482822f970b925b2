package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// An id_for key is encoded as an item. Its head is the first 64 bytes, and only the head is indexed.
// The item of a short key is 's' and the key. That of a long key is 'l', the key's SHA-256 and the key, so its head is unique too.
// Short keys keep their order in the index, so rising keys touch few pages.
const (
	headBytes = 64
	shortKey  = 's'
	longKey   = 'l'

	// idOfItem is a subquery, not a join, so that no planner reads the whole map for a batch.
	idOfItem = `(select id from @ids where map = $2 and head = substr(item, 1, 64))`
	// anyBetween asks whether the map has a head between $3 and $4, the least and the greatest of a batch. The keys of a
	// first load mostly come in order. It is then false, and the batch's keys need not be looked up one by one.
	anyBetween = `((select head from @ids where map = $2 and head >= $3 order by head limit 1) <= $4) is true`
	isNew      = `(not (` + anyBetween + `) or ` + idOfItem + ` is null)`
)

// mapNumber stands for a map in the index, which compares numbers much faster than names.
func mapNumber(name string) int64 {
	digest := sha256.Sum256([]byte(name))
	return int64(binary.BigEndian.Uint64(digest[:]))
}

func encodeKey(key string) []byte {
	if len(key) < headBytes {
		return append([]byte{shortKey}, key...)
	}
	digest := sha256.Sum256([]byte(key))
	return append(append([]byte{longKey}, digest[:]...), key...)
}

func decodeKey(item string) (string, error) {
	if key, ok := strings.CutPrefix(item, string(shortKey)); ok {
		return key, nil
	}
	if len(item) <= headBytes {
		return "", damaged(fmt.Errorf("the key %q is cut short", item))
	}
	return item[1+sha256.Size:], nil
}

func (s *store) IDs(ctx context.Context, name string, keys []string, floor int64) ([]int64, error) {
	known := make(map[string]int64, len(keys))
	wanted := make([]string, 0, len(keys))
	for _, key := range keys {
		if _, ok := known[key]; !ok {
			known[key] = 0
			wanted = append(wanted, key)
		}
	}
	// Keys that have ids cost no lock and no commit.
	for len(wanted) > 0 {
		fresh, err := s.seemNew(ctx, name, wanted)
		if err == nil && !fresh {
			wanted, err = s.noteKnown(ctx, name, wanted, known)
		}
		if err == nil {
			wanted, err = s.countOutIDs(ctx, name, wanted, max(floor, 0), known)
		}
		if err != nil {
			return nil, err
		}
	}
	ids := make([]int64, len(keys))
	for i, key := range keys {
		ids[i] = known[key]
	}
	return ids, nil
}

// seemNew looks up a few of many keys. If none has an id, looking up the others would most likely be wasted.
func (s *store) seemNew(ctx context.Context, name string, keys []string) (bool, error) {
	const sampled, worthwhile = 16, 1000
	if len(keys) < worthwhile {
		return false, nil
	}
	sample := make([]string, sampled)
	for i := range sample {
		sample[i] = keys[i*len(keys)/sampled]
	}
	missing, err := s.noteKnown(ctx, name, sample, map[string]int64{})
	return len(missing) == sampled, err
}

func itemsOf(keys []string) List {
	items := make(List, len(keys))
	for i, key := range keys {
		items[i] = encodeKey(key)
	}
	return items
}

// headsOf returns the least and the greatest head of some items.
func headsOf(items List) (least, greatest []byte) {
	least, greatest = slices.MinFunc(items, bytes.Compare), slices.MaxFunc(items, bytes.Compare)
	return least[:min(len(least), headBytes)], greatest[:min(len(greatest), headBytes)]
}

func (s *store) FindIDs(ctx context.Context, name string, keys []string) ([]int64, error) {
	ids := make([]int64, len(keys))
	if len(keys) == 0 {
		return ids, nil
	}
	items := itemsOf(keys)
	least, greatest := headsOf(items)
	err := s.read(ctx, s.sql(`select n, `+idOfItem+` from {list} where `+anyBetween, items, mapNumber(name), least, greatest).each(func(row Row) error {
		ids[row.Int(0)-1] = row.Int(1)
		return nil
	}))
	return ids, err
}

// noteKnown adds the keys that have ids to known, and returns the others.
func (s *store) noteKnown(ctx context.Context, name string, keys []string, known map[string]int64) ([]string, error) {
	ids, err := s.FindIDs(ctx, name, keys)
	var missing []string
	for i, key := range keys {
		if known[key] = ids[i]; ids[i] == 0 {
			missing = append(missing, key)
		}
	}
	return missing, err
}

func mapLock(name string) Lock { return Lock("ids " + name) }

// raiseLastID makes the map if it is new, and gives its last id, which is then at least floor.
func (s *store) raiseLastID(name string, floor int64) Statement {
	return s.sql(`
		insert into @id_maps as m (map, last_id, name) values ($1, $2, $3)
		on conflict (map) do update set last_id = case when m.last_id < $2 then $2 else m.last_id end
		returning last_id`, mapNumber(name), floor, name)
}

// GiveIDs inserts each run of evenly spaced ids with one statement, since PostgreSQL and SQLite share no way to pass a list of numbers.
func (s *store) GiveIDs(ctx context.Context, name string, keys []string, ids []int64) ([]int64, error) {
	if len(keys) != len(ids) || slices.ContainsFunc(ids, func(id int64) bool { return id <= 0 }) {
		return nil, fmt.Errorf("each key of the map `%s` needs one id above 0", name)
	}
	if len(keys) == 0 {
		return []int64{}, nil
	}
	items, number, lowest, given := itemsOf(keys), mapNumber(name), slices.Min(ids), 0
	statements := []Statement{s.raiseLastID(name, 0)}
	insert := s.sql(`
		insert into @ids (map, head, tail, id)
		select $2, substr(item, 1, 64), substr(item, 65), $5 + (n - 1) * $6
		from {list} where $7 > (select last_id from @id_maps where map = $2) and ` + isNew + ` returning 1`).each(func(Row) error {
		given++
		return nil
	})
	for start := 0; start < len(ids); {
		length, step := evenlySpaced(ids[start:])
		least, greatest := headsOf(items[start : start+length])
		insert.Args = []any{items[start : start+length], number, least, greatest, ids[start], step, lowest}
		statements = append(statements, insert)
		start += length
	}
	if err := s.write(ctx, mapLock(name), append(statements, s.raiseLastID(name, slices.Max(ids)))...); err != nil {
		return nil, err
	}
	if given == len(keys) {
		return slices.Clone(ids), nil
	}
	return s.FindIDs(ctx, name, keys)
}

// evenlySpaced returns how many of the first ids are one step apart, and that step.
func evenlySpaced(ids []int64) (length int, step int64) {
	if len(ids) == 1 {
		return 1, 0
	}
	length, step = 2, ids[1]-ids[0]
	for length < len(ids) && ids[length]-ids[length-1] == step {
		length++
	}
	return length, step
}

func (s *store) IDMaps(ctx context.Context) ([]string, error) {
	var names []string
	err := s.read(ctx, s.sql(`select name from @id_maps`).each(func(row Row) error {
		names = append(names, string(row.Bytes(0)))
		return nil
	}))
	slices.Sort(names)
	return names, err
}

// countOutIDs gives the keys the map's next ids, with no gaps, and adds them to known. If another worker has given
// some of them ids first, it still numbers the rest, and returns all the keys to be looked up.
func (s *store) countOutIDs(ctx context.Context, name string, keys []string, floor int64, known map[string]int64) ([]string, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	items, number := itemsOf(keys), mapNumber(name)
	least, greatest := headsOf(items)
	var before, after int64
	err := s.write(ctx, mapLock(name),
		s.raiseLastID(name, floor).into(&before),
		s.sql(`
			insert into @ids (map, head, tail, id)
			select $2, substr(item, 1, 64), substr(item, 65),
				(select last_id from @id_maps where map = $2) + row_number() over (order by n)
			from {list} where `+isNew, items, number, least, greatest),
		// If all keys were new, the last one has the id last_id + $4. Otherwise the highest id must be searched for.
		s.sql(`
			update @id_maps set last_id = case
				when (select id from @ids where map = $2 and head = substr($3, 1, 64)) - $4 = last_id then last_id + $4
				else (select max(id) from (select `+idOfItem+` as id from {list} union all
					select last_id from @id_maps where map = $2) given) end
			where map = $2 returning last_id`, items, number, items[len(items)-1], int64(len(items))).into(&after))
	if err != nil || after-before != int64(len(keys)) {
		return keys, err
	}
	for i, key := range keys {
		known[key] = before + 1 + int64(i)
	}
	return nil, nil
}

func (s *store) LastID(ctx context.Context, name string) (last int64, err error) {
	err = s.read(ctx, s.sql(`select last_id from @id_maps where map = $1`, mapNumber(name)).into(&last))
	return last, err
}

func (s *store) CountIDs(ctx context.Context, name string) (least, greatest, count int64, err error) {
	err = s.read(ctx, s.sql(`select min(id), max(id), count(*) from @ids where map = $1`, mapNumber(name)).each(func(row Row) error {
		least, greatest, count = row.Int(0), row.Int(1), row.Int(2)
		return nil
	}))
	return least, greatest, count, err
}

func (s *store) EachID(ctx context.Context, name string, visit func(key string, id int64) error) error {
	return s.read(ctx, s.sql(`select head, tail, id from @ids where map = $1 order by id`, mapNumber(name)).each(func(row Row) error {
		key, err := decodeKey(string(row.Bytes(0)) + string(row.Bytes(1)))
		if err != nil {
			return err
		}
		return visit(key, row.Int(2))
	}))
}
