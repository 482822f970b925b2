package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// placeLoose decides which entity carries each loose sequence, which is one that no column's default names. If every
// table of the sequence's schema is read in full, the first of them carries it. If that schema has no tables, the same
// goes for the whole database. It returns a warning about the sequences of schemas that are only partly read, or nil.
func (s *Source) placeLoose(ctx context.Context, requests []registry.EntityRequest, relations []*catalog.Relation) (*registry.Problem, error) {
	var whole []*catalog.Relation
	var subject string
	for i, relation := range relations {
		if relation != nil && requests[i].All && !requests[i].IdentityOnly {
			whole, subject = append(whole, relation), cmp.Or(subject, requests[i].Name)
		}
	}
	if len(whole) == 0 {
		return nil, nil
	}
	var loose []catalog.Sequence
	err := s.db.InTx(ctx, session.Mode{ReadOnly: true}, func(tx *session.Tx) (err error) {
		loose, err = catalog.LooseSequences(ctx, tx.Conn)
		return err
	})
	if err != nil || len(loose) == 0 {
		return nil, err
	}
	listings, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	read, first, partial := map[session.Name]bool{}, map[string]*catalog.Relation{}, map[string]bool{}
	for _, relation := range slices.Backward(whole) {
		read[relation.Name], first[relation.Name.Schema] = true, relation
	}
	for _, listing := range listings {
		if name, _ := s.db.Resolve(listing.Name); !listing.View && !read[name] {
			partial[name.Schema] = true
		}
	}
	var names []string
	for _, sequence := range loose {
		switch schema := sequence.Name.Schema; {
		case first[schema] != nil && partial[schema]:
			names = append(names, sequence.Name.String())
		case first[schema] != nil:
			first[schema].LooseSequences = append(first[schema].LooseSequences, sequence)
		case len(partial) == 0:
			whole[0].LooseSequences = append(whole[0].LooseSequences, sequence)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	more := ""
	if len(names) > 1 {
		more = fmt.Sprintf(" and %d more", len(names)-1)
	}
	return &registry.Problem{
		Subject: subject,
		Kind:    registry.WarnSequenceLeft,
		Message: fmt.Sprintf("not carried: the sequence `%s`%s, which no column names", names[0], more),
		Help:    "such sequences come only with all the tables of their schema; if an application draws on them, set them yourself",
	}, nil
}
