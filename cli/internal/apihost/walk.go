package apihost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Evidence describes a page as the API gave it.
type Evidence struct {
	Page    int    `json:"page"`
	Cursor  string `json:"cursor"`
	Next    string `json:"next"`
	Bytes   int64  `json:"bytes"`
	Digest  string `json:"sha256"`
	Records int64  `json:"records"`
	// Total is the last count of all records that the system gave, if it gave one.
	Total *int64 `json:"total,omitempty"`
	// Unseen names the fields that no record has had so far.
	Unseen []string `json:"unseen,omitempty"`
}

// walker goes through an entity's pages in order.
type walker struct {
	*Source
	entity         string
	last           Evidence
	bytes, records int64
	// cursors has the page that each cursor gave.
	cursors map[string]int
}

// walk visits the pages that come after before, and returns nil only once it has visited the last. A page that
// fails a check, such as of the API's total, is not visited.
func (s *Source) walk(ctx context.Context, entity core.Entity, before []Evidence, visit func(Evidence, []core.JSON) error) error {
	w := &walker{Source: s, entity: entity.Name, cursors: map[string]int{}}
	for _, field := range entity.Fields {
		w.last.Unseen = append(w.last.Unseen, field.Name)
	}
	for _, page := range before {
		w.pass(page)
	}
	for w.last.Page == 0 || w.last.Next != "" {
		evidence, records, err := w.next(ctx)
		if err != nil {
			return fmt.Errorf("page %d of `%s`: %w", w.last.Page+1, entity.Name, err)
		}
		if err := visit(evidence, records); err != nil {
			return err
		}
		w.pass(evidence)
	}
	return nil
}

func (w *walker) pass(page Evidence) {
	w.last, w.cursors[page.Cursor] = page, page.Page
	w.bytes += page.Bytes
	w.records += page.Records
}

func (w *walker) next(ctx context.Context) (Evidence, []core.JSON, error) {
	if int64(w.last.Page) >= w.limits.MaxPages {
		return Evidence{}, nil, fmt.Errorf("it is beyond the budget of %d pages", w.limits.MaxPages)
	}
	var page registry.Page
	err := w.ask(ctx, w.pager, fmt.Sprintf("reading page %d of `%s`", w.last.Page+1, w.entity), func(credential registry.Secret) (err error) {
		hide, show := placeholders(credential)
		page, err = w.pager.Page(ctx, credential, w.entity, show.Replace(w.last.Next))
		page.Next = hide.Replace(page.Next)
		return err
	})
	if err != nil {
		return Evidence{}, nil, err
	}
	e := Evidence{
		Page: w.last.Page + 1, Cursor: w.last.Next, Next: page.Next, Total: page.Total,
		Bytes: int64(len(page.Raw)), Digest: digestOf(page.Raw), Records: int64(len(page.Records)), Unseen: slices.Clone(w.last.Unseen),
	}
	if e.Total == nil {
		e.Total = w.last.Total
	}
	for i, record := range page.Records {
		if record.Kind() != core.JSONObject || !json.Valid(record) || !utf8.Valid(record) {
			return e, nil, fmt.Errorf("record %d is not a JSON object in UTF-8", i+1)
		}
		e.Unseen = slices.DeleteFunc(e.Unseen, func(name string) bool { return record.Member(name) != nil })
	}
	return e, page.Records, w.check(e)
}

// placeholders keep the credential out of stored cursors, since a next link may carry it.
func placeholders(credential registry.Secret) (hide, show *strings.Replacer) {
	const shortest = 8 // a shorter one could be there by chance, and change
	plain := credential.Expose()
	if len(plain) < shortest {
		return strings.NewReplacer(), strings.NewReplacer()
	}
	escaped := url.QueryEscape(plain)
	return strings.NewReplacer(escaped, "{escaped credential}", plain, "{credential}"), strings.NewReplacer("{escaped credential}", escaped, "{credential}", plain)
}

func (w *walker) check(e Evidence) error {
	switch earlier, repeats := w.cursors[e.Next]; {
	case !utf8.ValidString(e.Next):
		return errors.New("its next cursor is not valid UTF-8")
	case e.Next != "" && e.Next == e.Cursor:
		return errors.New("its next cursor is its own, so the pages would never end")
	case e.Next != "" && repeats:
		return fmt.Errorf("its next cursor is that of page %d, so the pages would never end", earlier)
	case w.bytes+e.Bytes > w.limits.MaxBytes:
		return fmt.Errorf("it is beyond the budget of %d bytes", w.limits.MaxBytes)
	case w.last.Total != nil && *e.Total != *w.last.Total:
		return fmt.Errorf("the system's count has gone from %d to %d, so the pages may have skipped records; start a new run", *w.last.Total, *e.Total)
	case e.Next == "" && e.Total != nil && *e.Total != w.records+e.Records:
		return fmt.Errorf("it is the last, and the pages held %d records where the system counts %d; if records changed meanwhile, start a new run", w.records+e.Records, *e.Total)
	default:
		return tooLarge("response", int(e.Bytes), w.api.MaxResponseBytes)
	}
}
