package connectortest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/ferry-migrate/ferry/registry"
)

func pagerChecks() []check {
	return []check{
		{"pages hold each record once, in any process", pagesCoverAll},
		{"a failure is no page", failureIsNoPage},
		{"a page passes at the size limit and fails past it", pageSizeIsLimited},
	}
}

// page reads one, as a new process would.
func (tr *trial) page(ctx context.Context, cursor string) (registry.Page, error) {
	connection, err := tr.build(tr.Options, registry.RoleSource)
	if err != nil {
		return registry.Page{}, during("Build", err)
	}
	if _, err := connection.Pager.Entity(entityName); err != nil {
		return registry.Page{}, during("Entity", err)
	}
	credential, err := connection.Pager.Credential(ctx)
	if err != nil {
		return registry.Page{}, during("Credential", err)
	}
	return connection.Pager.Page(ctx, credential, entityName, cursor)
}

func pagesCoverAll(ctx context.Context, tr *trial) error {
	all := objects(25)
	tr.responder.Put(all)
	var got []Object
	for cursor, pages := "", 0; pages == 0 || cursor != ""; pages++ {
		page, err := tr.page(ctx, cursor)
		switch {
		case err != nil:
			return during("Page", err)
		case pages > len(all):
			return errors.New("the pages do not end")
		case len(page.Raw) == 0 && len(page.Records) > 0:
			return errors.New("a page comes without its raw bytes")
		}
		for _, record := range page.Records {
			var object Object
			if err := json.Unmarshal(record, &object); err != nil {
				return during("decoding a record", err)
			}
			got = append(got, object)
		}
		cursor = page.Next
	}
	return tr.responder.holds("by what its pages gave", got)
}

func failureIsNoPage(ctx context.Context, tr *trial) error {
	tr.responder.Put(objects(25))
	first, err := tr.page(ctx, "")
	if err != nil {
		return during("Page", err)
	}
	for name, spoil := range map[string]fault{
		"a 401":                 answering(http.StatusUnauthorized, "[]"),
		"a 404":                 answering(http.StatusNotFound, "[]"),
		"a 429":                 answering(http.StatusTooManyRequests, "[]"),
		"a 500":                 answering(http.StatusInternalServerError, "[]"),
		"an error with a 200":   answering(http.StatusOK, `{"error": "try later"}`),
		"a web page with a 200": answering(http.StatusOK, "<html>Log in</html>"),
		"an answer cut short":   cutShort,
	} {
		// A driver may read again, and then its page must be the true one.
		var page registry.Page
		requests := tr.responder.count(spoil, func() { page, err = tr.page(ctx, first.Next) })
		if err == nil && (requests == 1 || len(page.Records) == 0) {
			return fmt.Errorf("%s was taken for a page of %d records", name, len(page.Records))
		}
	}
	return nil
}

func pageSizeIsLimited(ctx context.Context, tr *trial) error {
	tr.responder.Put(objects(3))
	return tr.limitsResponses(func() (int, error) {
		page, err := tr.page(ctx, "")
		return len(page.Raw), err
	})
}

// limitsResponses makes a call, which returns the size of what it read, at the limit and one past it.
func (tr *trial) limitsResponses(call func() (int, error)) (err error) {
	limit, size := tr.connector.Manifest().API.MaxResponseBytes, 0
	if tr.responder.count(paddedTo(limit), func() { size, err = call() }); err != nil || size != limit {
		return fmt.Errorf("a response of %d bytes, which is the limit, gave %d bytes and %s", limit, size, describe(err))
	}
	if tr.responder.count(paddedTo(limit+1), func() { _, err = call() }); err == nil {
		return fmt.Errorf("a response of %d bytes, which is past the limit, gave no error", limit+1)
	}
	return nil
}
