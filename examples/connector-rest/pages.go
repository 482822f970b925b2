package rest

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

// wholeRecord is the one field of a resource that declares none.
const wholeRecord = "record"

func (d *driver) Entity(name string) (registry.Entity, error) {
	r, err := d.resource(name)
	if err != nil {
		return registry.Entity{}, err
	}
	if len(r.columns) > 0 {
		return registry.Entity{}, registry.Refusal{{Subject: name, Message: fmt.Sprintf("`%s` can't be read, since it needs a row's `%s`", name, r.columns[0])}}
	}
	entity := registry.Entity{Name: name}
	for _, field := range slices.Sorted(maps.Keys(r.Fields)) {
		entity.Fields = append(entity.Fields, registry.Field{Name: field, Type: registry.Type{Kind: registry.Kind(r.Fields[field])}})
	}
	if len(r.Fields) == 0 {
		entity.Fields = []registry.Field{{Name: wholeRecord, Type: registry.Type{Kind: registry.KindJSON}}}
	}
	if r.Fields[r.Identity] != "" {
		entity.Key = []string{r.Identity}
	}
	return entity, nil
}

func (d *driver) Page(ctx context.Context, credential registry.Secret, entity, cursor string) (registry.Page, error) {
	r, err := d.resource(entity)
	if err != nil {
		return registry.Page{}, err
	}
	a, err := d.get(ctx, credential, d.pageAddress(r, cursor), r.Headers)
	if err != nil {
		return registry.Page{}, err
	}
	body, err := a.json()
	if err != nil {
		return registry.Page{}, err
	}
	page, records := registry.Page{Raw: a.body}, dig(body, r.Records)
	if records.Kind() != registry.JSONArray {
		return page, fmt.Errorf("the answer has no array of records at `%s`: %s", r.Records, describe(a.status, body, credential))
	}
	if member := r.signOfFailure(body, nil); member != "" {
		return page, fmt.Errorf("the answer's `%s` says that it failed: %s", member, describe(a.status, body, credential))
	}
	for record := range records.Elements() {
		if len(r.Fields) == 0 {
			record = slices.Concat(registry.JSON(`{"`+wholeRecord+`":`), record, registry.JSON("}"))
		}
		page.Records = append(page.Records, record)
	}
	if page.Total, err = r.total(body, cursor == ""); err != nil {
		return page, err
	}
	page.Next, err = d.next(r, a, body, cursor == "")
	return page, err
}

func (r *resource) pagesByParam() bool { return r.Cursor != nil && r.Cursor.Param != "" }

func (d *driver) pageAddress(r *resource, cursor string) string {
	switch first := d.base.String() + r.Path; {
	case cursor == "":
		return first
	case !r.pagesByParam():
		return cursor
	case r.query == "":
		return first + "?" + url.Values{r.Cursor.Param: {cursor}}.Encode()
	default:
		return first + "&" + url.Values{r.Cursor.Param: {cursor}}.Encode()
	}
}

// total allows for an API that counts only on the first page.
func (r *resource) total(body registry.JSON, first bool) (*int64, error) {
	value := dig(body, r.Total)
	if r.Total == "" || value.Kind() == registry.JSONNull && !first {
		return nil, nil
	}
	text, _ := scalar(value)
	total, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("the answer has no count at `%s`", r.Total)
	}
	return &total, nil
}

// next gives the next page's cursor: the API's own, or a URL in the API's origin.
func (d *driver) next(r *resource, a answer, body registry.JSON, first bool) (next string, err error) {
	if r.Cursor == nil {
		next, err = nextLink(strings.Join(a.header.Values("Link"), ","))
	} else if value := dig(body, r.Cursor.Next); value.Kind() != registry.JSONNull {
		var ok bool
		if next, ok = scalar(value); !ok || value.Kind() == registry.JSONBool {
			err = fmt.Errorf("the cursor at `%s` is a JSON %s, not a text or a number", r.Cursor.Next, value.Kind())
		}
	}
	if err == nil && next == "" {
		err = r.checkLast(a, body, first)
	}
	if err != nil || next == "" || r.pagesByParam() {
		return next, err
	}
	link, err := a.url.Parse(next)
	if err == nil {
		err = d.checkOrigin(link)
	}
	if err != nil {
		return "", fmt.Errorf("the next link: %w", err)
	}
	return link.String(), nil
}

// checkLast catches paging that is set up wrongly, which would make the first page look like the only one.
func (r *resource) checkLast(a answer, body registry.JSON, first bool) error {
	const mend = "; set `cursor:` as the API documents"
	if link, _ := nextLink(strings.Join(a.header.Values("Link"), ",")); link != "" {
		return fmt.Errorf("the answer has no cursor at `%s`, and has a next link in its Link header%s", r.Cursor.Next, mend)
	}
	// A cursor that is there, and null or empty, is the API's own word that nothing follows. Only a flag gainsays that.
	ended := r.Cursor != nil && dig(body, r.Cursor.Next) != nil || r.findMember(body, 3, flagsEnd) != ""
	member := r.findMember(body, 3, func(word string, value registry.JSON) bool {
		return flagsMore(word, value) || !ended && (pointsOn(word, value) || first && countsPages(word, value))
	})
	if member != "" {
		return fmt.Errorf("the answer leads to no next page, and its `%s` says that there is one%s", member, mend)
	}
	return nil
}
