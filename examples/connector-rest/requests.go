package rest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/ferry-migrate/ferry/registry"
)

func (d *driver) Mapping(target string) (registry.Mapping, error) {
	r, err := d.resource(target)
	if err != nil {
		return registry.Mapping{}, err
	}
	mapping := registry.Mapping{Operations: []registry.Operation{registry.Create}, Identity: r.Identity, Columns: r.columns, Scope: r.path.columns}
	if r.Identity != "" {
		mapping.Operations = append(mapping.Operations, registry.Update)
	}
	// A delete has only its identity to fill a path with.
	if r.Identity != "" && len(r.columns) == 0 {
		mapping.Operations = append(mapping.Operations, registry.Delete)
	}
	if d.Idempotency != nil {
		// A repeat must arrive while the key is still remembered.
		mapping.KeyLifetime = d.Idempotency.Lifetime - d.Timeout
	}
	return mapping, nil
}

// collection gives the address of a row's collection, without the query, and the row's headers.
func (d *driver) collection(r *resource, values registry.JSON) (address string, header map[string]string, err error) {
	path, err := r.path.fill(values, escapeSegment)
	if err != nil {
		return "", nil, err
	}
	if len(r.headers) > 0 {
		header = map[string]string{}
	}
	for name, value := range r.headers {
		if header[name], err = value.fill(values, keepInHeader); err != nil {
			return "", nil, err
		}
	}
	return d.base.String() + path, header, nil
}

// around gives what stands before and after the identity in an object's address. If a collection's
// path ends in a slash, so does the object's.
func around(collection string) (before, after string) {
	if strings.HasSuffix(collection, "/") {
		return collection, "/"
	}
	return collection + "/", ""
}

func (d *driver) Request(row registry.Facts) (registry.Request, error) {
	r, err := d.resource(row.Target)
	if err != nil {
		return registry.Request{}, err
	}
	request := registry.Request{Body: row.Values}
	if request.Address, request.Header, err = d.collection(r, row.Values); err != nil {
		return request, err
	}
	switch row.Operation {
	case registry.Create:
		request.Method, request.Address = http.MethodPost, request.Address+r.query
		return request, nil
	case registry.Update:
		request.Method = r.Update
	default:
		request.Method = http.MethodDelete
	}
	segment, err := escapeSegment(row.Selector)
	if err != nil {
		return request, fmt.Errorf("`%s`: %w", r.Identity, err)
	}
	before, after := around(request.Address)
	request.Address = before + segment + after + r.query
	return request, nil
}

func (d *driver) Facts(target string, request registry.Request) (registry.Facts, error) {
	r, err := d.resource(target)
	if err != nil {
		return registry.Facts{}, err
	}
	facts := registry.Facts{Target: target, Values: request.Body}
	collection, header, err := d.collection(r, request.Body)
	if err != nil {
		return facts, err
	}
	address, queried := strings.CutSuffix(request.Address, r.query)
	before, after := around(collection)
	segment, inside := strings.CutPrefix(address, before)
	segment, closed := strings.CutSuffix(segment, after)
	switch {
	case !queried || !maps.Equal(header, request.Header):
		return facts, errors.New("its query or headers are not the resource's")
	case address == collection && request.Method == http.MethodPost:
		facts.Operation = registry.Create
		return facts, nil
	case !inside || !closed || segment == "" || strings.ContainsAny(segment, "/?#"):
		return facts, errors.New("its address is not that of one of the resource's objects")
	case request.Method == r.Update:
		facts.Operation = registry.Update
	case request.Method == http.MethodDelete:
		facts.Operation = registry.Delete
	}
	facts.Selector, err = url.PathUnescape(segment)
	return facts, err
}

// Footprint counts what the request addresses. What an API does in turn, such as cascading a delete, can't be known.
func (*driver) Footprint(registry.Request) int { return 1 }
