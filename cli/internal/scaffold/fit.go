package scaffold

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/core"
)

// fitter pairs the places in a source with the tables that a target has. It goes by names first, then
// by foreign keys, and last by the fields that an entity and a table have in common.
type fitter struct {
	seen    *profile.Profile
	sources []*source
	tables  []*existingTable
}

// source is an entity, with the tables that it fills. Parents come before their children.
type source struct {
	listing core.Listing
	entity  core.Entity
	phrase  phrase
	records *rows
	feeds   []*feed
	// alias is set if an expression needs to name the record.
	alias string
	// aliases names the record and the joins.
	aliases *names
	// hasUnlisted means that its records may have other fields than were found.
	hasUnlisted bool
	// chunks is set if the source is a GridFS bucket's files, and is the collection that has their contents.
	chunks *source
}

// feed pairs one place in the source, such as a collection or an array in it, with the table that it fills.
type feed struct {
	source *source
	table  *existingTable
	rows   *rows
	// parent is set on a child, and toParent is the column that refers to it.
	parent   *feed
	toParent *existingColumn
	// label is set if the table gets one row for each different value, and is that value's column.
	label *existingColumn
	// pairs has the values that each column reads. There are several if a field seems to have been renamed over time, as with
	// `email` and `eMail`.
	pairs map[*existingColumn][]*value
	// rivals has, for a column that was left unpaired, the values that fitted it equally well.
	rivals map[*existingColumn][]*value
	notes  []string
}

// Fit designs flows into the tables that the target has. listings and entities describe the source, and
// targetListings and targets those tables.
func (p *Project) Fit(listings []core.Listing, entities []core.Entity, seen *profile.Profile, targetListings []core.Listing, targets []core.Entity) error {
	f := &fitter{seen: seen, tables: describeExisting(targetListings, targets)}
	for i, listing := range listings {
		name := listing.Target
		if !entities[i].Schemaless {
			name = name[strings.LastIndex(name, ".")+1:]
		}
		entity, profiled := entities[i], seen.Entities[i]
		f.sources = append(f.sources, &source{
			listing: listing, entity: entity, phrase: phraseOf(name), records: recordsOf(entity, profiled),
			aliases:     aliasesFor(entity, profiled),
			hasUnlisted: entity.Schemaless && (profiled.Sampled || profiled.Cut || slices.ContainsFunc(entity.Fields, func(field core.Field) bool { return field.Rest })),
		})
	}
	f.findBuckets()
	f.pairByName(phrase.is)
	f.pairByName(func(entity, table phrase) bool { return table.endsIn(entity) })
	f.pairAgain()
	f.pairByReferences()
	f.pairChildren()
	f.pairByFields()
	f.pairChildren()
	f.pairAgain()
	f.implyReferences()
	f.pairLookups()
	if p.designed, p.notes = f.flows(), f.leftOut(); len(p.designed) == 0 {
		return errors.New("--fit found no table in the target that is like one of the source's, by its name or its columns")
	}
	return nil
}

// reach returns an expression by which a child target can read one of the record's values. It gives the source an alias if it
// has none.
func (s *source) reach(v *value) string {
	if s.alias == "" {
		s.alias = s.aliases.generate("record")
	}
	return s.alias + "." + v.expr
}

// findBuckets takes GridFS's chunks out of the sources, since they are read through their files.
func (f *fitter) findBuckets() {
	for _, files := range slices.Clone(f.sources) {
		if bucket, found := strings.CutSuffix(files.listing.Name, ".files"); found && files.entity.Schemaless {
			files.chunks = find(f.sources, func(s *source) bool { return s.listing.Name == bucket+".chunks" })
			f.sources = slices.DeleteFunc(f.sources, func(s *source) bool { return s == files.chunks })
		}
	}
}

func (f *fitter) newFeed(s *source, t *existingTable, r *rows, parent *feed, toParent *existingColumn) *feed {
	fd := &feed{source: s, table: t, rows: r, parent: parent, toParent: toParent}
	f.pairColumns(fd)
	return fd
}

func (fd *feed) accept(notes ...string) {
	fd.source.feeds, fd.table.feeds, fd.notes = append(fd.source.feeds, fd), append(fd.table.feeds, fd), append(fd.notes, notes...)
	if fd.rows.from != nil {
		fd.rows.from.read = true
	}
	fd.markRead(true)
}

// pairAgain pairs the columns of every feed again. A foreign key can be paired by its values only once the table that it refers
// to has a feed.
func (f *fitter) pairAgain() {
	for _, s := range f.sources {
		for _, fd := range s.feeds {
			fd.markRead(false)
			f.pairColumns(fd)
			fd.markRead(true)
		}
	}
}

func (fd *feed) markRead(read bool) {
	for _, values := range fd.pairs {
		for _, v := range values {
			v.read = read || slices.ContainsFunc(fd.source.feeds, func(child *feed) bool { return child.rows.from == v })
		}
	}
}

// pairByName gives each entity the free table that is named like it. Of several, it takes the one with the most columns in common.
func (f *fitter) pairByName(alike func(entity, table phrase) bool) {
	for _, s := range f.sources {
		var best *feed
		for _, t := range f.tables {
			named := alike(s.phrase, t.phrase) || s.chunks != nil && alike(phraseOf("files"), t.phrase)
			if len(s.feeds) > 0 || len(t.feeds) > 0 || !named {
				continue
			}
			// A name that only ends alike, as "blog_post" and "posts" do, needs a column in common too.
			fd := f.newFeed(s, t, s.records, nil, nil)
			if (s.phrase.is(t.phrase) || fd.distinctivePairs() > 0) && (best == nil || len(fd.pairs) > len(best.pairs)) {
				best = fd
			}
		}
		switch {
		case best == nil:
		case s.phrase.is(best.table.phrase) || best.coverage() >= 0.5:
			best.accept()
		default:
			best.acceptGuess("their names end alike")
		}
	}
}

// pairByReferences finds that `members` fills `users` if `posts.author` refers to the one, and `author_id` to the other.
func (f *fitter) pairByReferences() {
	for _, from := range f.sources {
		for _, fd := range from.feeds {
			for _, c := range fd.table.columns {
				for _, s := range f.sources {
					if c.refersTo == nil || !c.refersTo.takesMore() || len(fd.pairs[c]) == 0 || len(s.feeds) > 0 || !f.refers(fd.pairs[c][0], s) {
						continue
					}
					if referred := f.newFeed(s, c.refersTo, s.records, nil, nil); len(referred.pairs) > 0 {
						referred.acceptGuess(fmt.Sprintf("`%s.%s` refers to it", from.listing.Name, fd.pairs[c][0].Path))
					}
				}
			}
		}
	}
}

func (f *fitter) refers(v *value, to *source) bool {
	return slices.ContainsFunc(v.references(f.seen), func(r profile.Reference) bool { return r.To == to.listing.Name })
}

// pairByFields finds tables for the entities that are left. Such a table may have another flow already.
func (f *fitter) pairByFields() {
	for _, s := range f.sources {
		var best *feed
		for _, t := range f.tables {
			if len(s.feeds) > 0 || !t.takesMore() || len(t.feeds) > 0 && t.feeds[0].parent != nil {
				continue
			}
			named := s.phrase.holds(t.phrase) || slices.ContainsFunc(t.feeds, func(other *feed) bool { return s.phrase.holds(other.source.phrase) })
			if !named && s.chunks == nil && !t.sharesWords(s.records) {
				continue
			}
			fd := f.newFeed(s, t, s.records, nil, nil)
			isBucket := s.chunks != nil && fd.contents() != nil && len(fd.pairs) > 0
			alike := fd.distinctivePairs() >= 2 && (fd.coverage() >= 0.6 || fd.isComplete() && 2*len(fd.pairs) >= len(s.entity.Fields))
			if (isBucket || named && len(fd.pairs) > 0 || alike) && (best == nil || fd.coverage() > best.coverage()) {
				best = fd
			}
		}
		if best != nil {
			best.acceptGuess("their fields are alike")
		}
	}
}

// sharesWords is a quick test of whether two of the table's columns may be named like fields.
func (t *existingTable) sharesWords(r *rows) bool {
	shared := 0
	for _, c := range t.columns {
		if c != t.id() && !c.isCreation() && !c.isUpdate() && slices.ContainsFunc(r.values, func(v *value) bool {
			return slices.ContainsFunc(v.phrase.bare(), func(word string) bool { return slices.Contains(c.phrase, word) })
		}) {
			shared++
		}
	}
	return shared >= 2
}

// acceptGuess accepts a feed whose entity and table are not named alike, with a TODO that gives the reason.
func (fd *feed) acceptGuess(reason string) {
	note := todo("`%s` is paired with `%s` because %s. If that is wrong, delete this flow.", fd.source.listing.Name, fd.table.name, reason)
	if others := fd.table.feeds; len(others) > 0 {
		note += fmt.Sprintf(" `%s` fills that table too, and of two records with one key the second is rejected.", others[0].source.listing.Name)
	}
	fd.accept(note)
}

// leftOut names the entities and tables that have no flow.
func (f *fitter) leftOut() (notes []string) {
	for _, s := range f.sources {
		if len(s.feeds) == 0 {
			notes = append(notes, todo("no table was found for `%s` (%s), so it is not moved.", s.listing.Name, count(s.records.count, "record")))
		} else if s.chunks != nil && s.feeds[0].contents() == nil {
			notes = append(notes, todo("no column was found for the contents of the files in `%s`, so they are not moved.", s.listing.Name))
		}
	}
	var unfilled []string
	for _, t := range f.tables {
		if len(t.feeds) == 0 {
			unfilled = append(unfilled, t.name)
		}
	}
	if len(unfilled) > 0 {
		notes = append(notes, todo("no flow fills %s. Write one for any table that should get rows.", listed(unfilled)))
	}
	return notes
}
