package changelog

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/registry"
)

// Changes implements [registry.Round].
func (r *round) Changes(ctx context.Context, emit func(registry.Changed) error) (registry.Position, error) {
	r.next.LSN = r.end
	c := r.newCollector(ctx, emit)
	if err := r.readLog(ctx, c); err != nil {
		return nil, err
	}
	if err := c.flush(); err != nil {
		return nil, err
	}
	for _, t := range r.tables {
		for i := 0; r.allDirty[t] && i < len(t.wanted); i++ {
			if err := emit(registry.Changed{Entry: t.wanted[i], Kind: registry.AllDirty}); err != nil {
				return nil, err
			}
		}
	}
	return json.Marshal(r.next)
}

// collector turns a round's changes into batches.
type collector struct {
	*round
	ctx  context.Context //nolint:containedctx // it lives for one call of Changes
	emit func(registry.Changed) error
	// binary means that the log's values are asked for in binary form.
	binary bool
	// tablesByLeaf maps the OID of a leaf to the followed tables that include its rows.
	tablesByLeaf map[uint32][]*table
	routes       map[*pglogrepl.RelationMessage][]route
	outputs      map[outputKey]*output
	// buffered is about how many bytes the outputs hold.
	buffered int
	// taken means that at least one change belonged to this round.
	taken bool

	tuples        tuples
	before, after [][]byte
}

// route says how a leaf's changes are passed on for one of the log's entries.
type route struct {
	table *table
	entry int
	level registry.CoverageLevel
	// places has, for each selection, its column's place in the leaf's tuples.
	places []int
	// added takes the new rows, and removed the old. For a table with a key they are the same.
	added, removed *output
}

func (r *round) newCollector(ctx context.Context, emit func(registry.Changed) error) *collector {
	c := &collector{
		round: r, ctx: ctx, emit: emit, binary: true,
		tablesByLeaf: map[uint32][]*table{}, routes: map[*pglogrepl.RelationMessage][]route{}, outputs: map[outputKey]*output{},
	}
	for _, t := range r.tables {
		if r.next.Tables[t.OID].Level == registry.NotLogged {
			continue
		}
		c.binary = c.binary && t.travelsInBinary(r.log)
		for _, leaf := range r.survey.Tables[t.OID].Leaves {
			c.tablesByLeaf[leaf.OID] = append(c.tablesByLeaf[leaf.OID], t)
		}
	}
	return c
}

// take passes on a change if its transaction is new in the round's snapshot. If the snapshot doesn't show it yet, take
// keeps the next position before it, and reports that it is deferred to a later round.
func (c *collector) take(ch change) (deferred bool, err error) {
	xid := c.now.widen(ch.xid)
	if !c.now.shows(xid) {
		c.next.LSN = min(c.next.LSN, ch.commit)
		return true, nil
	}
	if c.earlier.shows(xid) {
		return false, nil
	}
	c.taken = true
	routes, ok := c.routes[ch.relation]
	if !ok {
		routes = c.routesOf(ch.relation)
		c.routes[ch.relation] = routes
	}
	if ch.kind != pglogrepl.MessageTypeTruncate {
		if err := c.tuples.split(ch.tuples, len(ch.relation.Columns)); err != nil {
			return false, fmt.Errorf("reading a change to `%s`: %w", ch.relation.RelationName, err)
		}
	}
	for i := range routes {
		if route := &routes[i]; len(c.allDirty) == 0 || !c.allDirty[route.table] {
			if err := c.send(route, ch.kind); err != nil {
				return false, err
			}
		}
	}
	if c.buffered > bufferedBytes {
		return false, c.flush()
	}
	return false, nil
}

// routesOf finds each selected column in a leaf as it was at the time of a change. If the leaf then had other
// columns or another replica identity, its table is all dirty.
func (c *collector) routesOf(relation *pglogrepl.RelationMessage) (routes []route) {
	for _, t := range c.tablesByLeaf[relation.RelationID] {
		level := c.next.Tables[t.OID].Level
		for _, entry := range t.wanted {
			r := route{table: t, entry: entry, level: level}
			for _, selection := range c.log.Entries[entry].Selections {
				place := c.placeOf(t, t.Column(selection.Path[0]), relation)
				if place < 0 || level == registry.ByKey && relation.Columns[place].Flags&identityFlag == 0 {
					c.allDirty[t] = true
				}
				r.places = append(r.places, place)
			}
			if level == registry.ByKey {
				r.added = c.output(t, entry, registry.Dirty)
				r.removed = r.added
			} else {
				r.added, r.removed = c.output(t, entry, registry.Added), c.output(t, entry, registry.Removed)
			}
			routes = append(routes, r)
		}
	}
	return routes
}

// identityFlag marks a column of the replica identity.
const identityFlag = 1

func (c *collector) placeOf(t *table, column *catalog.Column, relation *pglogrepl.RelationMessage) int {
	name := column.Name
	for _, facts := range c.survey.Tables[t.OID].Columns {
		if facts.Name == column.Name && facts.Raw != nil {
			name = string(facts.Raw)
		}
	}
	return slices.IndexFunc(relation.Columns, func(sent *pglogrepl.RelationMessageColumn) bool {
		return sent.Name == name && sent.DataType == column.Type.OID && sent.TypeModifier == column.Type.Mod
	})
}

// send passes the change in c.tuples along a route.
func (c *collector) send(r *route, kind pglogrepl.MessageType) error {
	inserted := kind == pglogrepl.MessageTypeInsert
	if kind != pglogrepl.MessageTypeTruncate && !inserted && r.level == registry.ByInserts {
		return nil
	}
	var okBefore, okAfter bool
	if kind != pglogrepl.MessageTypeTruncate {
		c.before, okBefore = pick(c.before[:0], r.places, c.tuples.before, nil)
		c.after, okAfter = pick(c.after[:0], r.places, c.tuples.after, c.tuples.before)
	}
	hasBefore, hasAfter := len(c.before) > 0, len(c.after) > 0
	if !okBefore || !okAfter || r.level == registry.ByRows && !inserted && (!hasBefore || !c.tuples.whole) {
		c.allDirty[r.table] = true
		return nil
	}
	if hasBefore && (r.level != registry.ByKey || !slices.EqualFunc(c.before, c.after, bytes.Equal)) {
		if err := r.removed.add(c.before); err != nil {
			return err
		}
	}
	if hasAfter {
		return r.added.add(c.after)
	}
	return nil
}

// pick appends some of a tuple's values, unless it is empty. A value that is stored out of line, and that
// an update left alone, comes from the old tuple. pick reports false if that lacks it too.
func pick(picked [][]byte, places []int, tuple, old []value) ([][]byte, bool) {
	for i := 0; i < len(places) && len(tuple) > 0; i++ {
		v := tuple[places[i]]
		if v.form == pglogrepl.TupleDataTypeToast {
			if len(old) == 0 || old[places[i]].data == nil {
				return picked, false
			}
			v = old[places[i]]
		}
		picked = append(picked, v.data)
	}
	return picked, true
}
