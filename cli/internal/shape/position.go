package shape

import (
	"crypto/sha1"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/digest"
	"github.com/ferry-migrate/ferry/cli/internal/expr"
	"github.com/ferry-migrate/ferry/core"
)

// keyNamespace is the namespace of the version 5 UUIDs that `$key` gives. Those are stored in users' tables, so neither it nor
// the bytes that are hashed after it may ever change.
const keyNamespace = "\x6f\x1d\x53\xc2\x8a\x47\x4e\x0b\x9c\x35\xd7\x21\xe4\x68\xb0\x9a"

func positionIdentity(l *level) string { return fmt.Sprint(l.id, " $index") }
func keyIdentity(l *level) string      { return fmt.Sprint(l.id, " $key") }

// position is `$index`.
func (c *compiler) position(l *level) *value {
	return c.share(l, "$index", bigint, func(p *pass) (arrow.Array, error) {
		f, err := p.frame(l)
		if err != nil {
			return nil, err
		}
		out, first := core.NewBuilder(bigint), 0
		out.Grow(f.count, 0)
		for row, owner := range f.up {
			if owner != f.up[first] {
				first = row
			}
			out.Int(int64(row - first))
		}
		return out.Finish(), nil
	})
}

// rowKey is `$key`: a version 5 UUID of the record's key and the row's position at each level.
func (c *compiler) rowKey(s *scope, ref expr.Ref) *operand {
	if len(c.mainSource.entity.Key) == 0 {
		c.report(diag.New(diag.NameOutOfScope, ref.At, "`$key` is made from the source's key, and %s has none", c.mainSource.name).
			WithHelp("make one from the fields that identify a record, with `uuid_v5`"))
		return nil
	}
	var parts []*value
	for l := s.bare; l.parent != nil; l = l.parent {
		place := c.position
		if l.recurse != nil {
			place = c.treePath
		}
		parts = slices.Insert(parts, 0, c.lift(place(l), s.bare))
	}
	for i, chosen := range c.mainSource.keyPicks(true, c.site) {
		parts = slices.Insert(parts, i, c.lift(c.picked(c.root.level, c.mainSource, chosen), s.bare))
	}
	uuid := core.Type{Kind: core.KindUUID}
	op := computed(c.share(s.bare, "$key", uuid, func(p *pass) (arrow.Array, error) {
		columns, err := p.columns(parts)
		if err != nil {
			return nil, err
		}
		out, name := core.NewBuilder(uuid), []byte(keyNamespace)
		out.Grow(columns[0].Len(), 16*columns[0].Len())
		for row := range columns[0].Len() {
			name = name[:len(keyNamespace)]
			for i, column := range columns {
				name = digest.AppendCanonical(name, parts[i].typ, column, row)
			}
			sum := sha1.Sum(name)
			sum[6], sum[8] = sum[6]&0x0f|0x50, sum[8]&0x3f|0x80
			out.Bytes(sum[:16])
		}
		return out.Finish(), nil
	}), keyIdentity(s.bare))
	op.notNull = true
	return op
}

// identifies reports whether the operands with these bases are proven to be a unique key of a level's rows. They are if they
// hold `$key`, or the record's unique key. Below the record, they must identify the parent row and hold `$index` or the joined
// entity's key. That key is enough by itself if no joined row can match twice, and is of no use if the join is on an array.
func (c *compiler) identifies(l *level, bases []string) bool {
	switch {
	case slices.Contains(bases, keyIdentity(l)):
		return c.mainSource.entity.KeyUnique
	case l.parent == nil:
		return l.rel.keyIsAmong(l, bases)
	case l.join == nil || l.join.hasArrayKey() || !l.rel.keyIsAmong(l, bases):
		return slices.Contains(bases, positionIdentity(l)) && c.identifies(l.parent, bases)
	default:
		return l == l.join.level && l.join.plan.Counted || c.identifies(l.parent, bases)
	}
}
