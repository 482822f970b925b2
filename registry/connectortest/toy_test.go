package connectortest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

// toyService takes everything in the query: what to do, the id, the cursor and the request's key.
func toyService(*testing.T) Service {
	var mu sync.Mutex
	var all []Object
	keys := map[string]bool{}
	remove := func(id string) { all = slices.DeleteFunc(all, func(o Object) bool { return o.ID == id }) }
	handle := func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var object Object
		var answer any = "ok"
		_ = json.NewDecoder(r.Body).Decode(&object)
		query := r.URL.Query()
		switch do, id, key := query.Get("do"), query.Get("id"), query.Get("key"); {
		case do == "me":
			answer = len(r.Header.Get("Token"))
		case do == "page":
			from, _ := strconv.Atoi(id)
			answer = append([]Object{}, all[from:min(from+10, len(all))]...)
		case do == "get":
			answer = slices.DeleteFunc(append([]Object{}, all...), func(o Object) bool { return o.ID != id })
		case do == "find":
			answer = keys[id]
		case key == "" || !keys[key]:
			if keys[key] = true; do != "create" {
				remove(id)
			}
			if do != "delete" {
				all = append(all, object)
			}
		}
		_ = json.NewEncoder(w).Encode(answer)
	}
	return Service{
		Handler: http.HandlerFunc(handle), OtherCredential: "other",
		Options: func(url string) map[string]any { return map[string]any{"url": url, "token": Secret} },
		Put: func(objects []Object) {
			mu.Lock()
			defer mu.Unlock()
			for _, object := range objects {
				remove(object.ID)
				all = append(all, object)
			}
		},
		Get: func() []Object {
			mu.Lock()
			defer mu.Unlock()
			return slices.Clone(all)
		},
	}
}

type toyOptions struct {
	URL   string          `json:"url"`
	Token registry.Secret `json:"token"`
}

// toy is a driver for toyService, sound but for its flaw.
type toy struct {
	flaw string
	toyOptions
	client *http.Client
	closed bool
}

const toyLimit = 4096

func (d *toy) Manifest() registry.Manifest {
	api := &registry.API{
		Profile: 1, Operations: []registry.Operation{registry.Create, registry.Update, registry.Delete},
		Recovery: true, MaxRequestBytes: toyLimit, MaxResponseBytes: toyLimit,
	}
	switch d.flaw {
	case "declares upsert":
		api.Operations = append(api.Operations, "upsert")
	case "is for a later profile":
		api.Profile++
	case "declares no size limit":
		api.MaxRequestBytes = 0
	case "does not declare delete":
		api.Operations = api.Operations[:2]
	}
	return registry.Manifest{Type: "toy", Roles: registry.RoleBoth, API: api}
}

func (*toy) Describe(toyOptions) string { return "a toy" }

func (d *toy) Build(_ registry.BuildContext, options toyOptions, wants registry.Roles) (registry.Endpoints, error) {
	built := &toy{flaw: d.flaw, toyOptions: options, client: &http.Client{Transport: &http.Transport{}}}
	if d.flaw != "follows redirects" {
		built.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	endpoints := registry.Endpoints{Close: func() error { built.client.CloseIdleConnections(); return nil }}
	if wants.Has(registry.RoleSource) {
		endpoints.Pager = built
	}
	switch {
	case !wants.Has(registry.RoleSink):
	case d.flaw == "has no Observe":
		endpoints.Sender = struct {
			registry.Sender
			registry.Recoverer
		}{built, built}
	case d.flaw == "has half of recovery":
		endpoints.Sender = struct {
			registry.Sender
			registry.Observer
			identifier
		}{built, built, built}
	default:
		endpoints.Sender = built
	}
	return endpoints, nil
}

type identifier interface{ Identify(registry.Send) string }

func (d *toy) call(ctx context.Context, credential registry.Secret, address string, body []byte) (registry.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return registry.Response{}, err
	}
	if request.Header.Set("Token", credential.Expose()); d.flaw == "lets its client repeat" {
		request.Header.Set("Idempotency-Key", "1")
	}
	response, err := d.client.Do(request)
	if err != nil {
		return registry.Response{}, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); d.flaw == "ignores a cut answer" {
		err = nil
	}
	if limit := map[string]int{"reads one byte too many": 1, "reads one byte too few": -1}[d.flaw] + toyLimit; len(body) > limit {
		err = io.ErrShortBuffer
	}
	return registry.Response{Status: response.StatusCode, Body: body}, err
}

func (d *toy) address(do, id string) string {
	if d.flaw != "does not escape" {
		id = url.QueryEscape(id)
	}
	return d.URL + "?do=" + do + "&id=" + id
}

func (d *toy) get(ctx context.Context, credential registry.Secret, do, id string) ([]byte, error) {
	response, err := d.call(ctx, credential, d.address(do, id), nil)
	if err == nil && response.Status != http.StatusOK && d.flaw != "ignores the status of a read" {
		err = fmt.Errorf("status %d", response.Status)
	}
	return response.Body, err
}

func (d *toy) Locate(context.Context, string) (string, error)      { return d.URL, nil }
func (*toy) Limits() registry.Limits                               { return registry.Limits{} }
func (d *toy) Credential(context.Context) (registry.Secret, error) { return d.Token, nil }
func (*toy) Entity(name string) (registry.Entity, error)           { return registry.Entity{Name: name}, nil }
func (*toy) Identify(send registry.Send) string                    { return send.Key }

func (d *toy) Close(context.Context) error {
	if d.closed && d.flaw == "closes only once" {
		return io.ErrClosedPipe
	}
	d.closed = true
	return nil
}

func (d *toy) Page(ctx context.Context, credential registry.Secret, _, cursor string) (page registry.Page, err error) {
	if page.Raw, err = d.get(ctx, credential, "page", cursor); err != nil {
		return page, err
	}
	if registry.JSON(page.Raw).Kind() != registry.JSONArray && d.flaw != "takes any JSON for a page" {
		return page, io.ErrUnexpectedEOF
	}
	page.Records = slices.Collect(registry.JSON(page.Raw).Elements())
	if from, _ := strconv.Atoi(cursor); len(page.Records) == 10 && (d.flaw != "stops after two pages" || from == 0) {
		page.Next = strconv.Itoa(from + 10)
	}
	return page, nil
}

func (*toy) Mapping(string) (registry.Mapping, error) {
	return registry.Mapping{Operations: []registry.Operation{registry.Create, registry.Update, registry.Delete}, Identity: "id", KeyLifetime: time.Hour}, nil
}

func (d *toy) Account(ctx context.Context, credential registry.Secret) (string, error) {
	switch d.flaw {
	case "ignores the credential that it is given":
		credential = d.Token
	case "names the account by its token":
		return credential.Expose(), nil
	}
	account, err := d.get(ctx, credential, "me", "")
	return string(account), err
}

func (d *toy) Request(row registry.Facts) (registry.Request, error) {
	request := registry.Request{Method: http.MethodPost, Address: d.address(string(row.Operation), row.Selector), Body: row.Values}
	switch d.flaw {
	case "calls the service to build":
		_, _ = d.get(context.Background(), d.Token, "me", "")
	case "puts a nonce in the request":
		request.Address += "&nonce=" + rand.Text()
	case "puts the token in the request":
		request.Header = map[string]string{"Token": d.Token.Expose()}
	}
	return request, nil
}

func (*toy) Facts(target string, request registry.Request) (registry.Facts, error) {
	_, rawQuery, _ := strings.Cut(request.Address, "?")
	query, _ := url.ParseQuery(rawQuery)
	return registry.Facts{Operation: registry.Operation(query.Get("do")), Target: target, Selector: query.Get("id"), Values: request.Body}, nil
}

func (d *toy) Footprint(registry.Request) int {
	if d.flaw == "has no footprint" {
		return 0
	}
	return 1
}

func (d *toy) Send(ctx context.Context, credential registry.Secret, send registry.Send) (registry.Response, error) {
	switch d.flaw {
	case "forgets the key":
		send.Key = ""
	case "sends only ASCII":
		send.Body = bytes.ReplaceAll(send.Body, []byte("í"), []byte("i"))
	}
	response, err := d.call(ctx, credential, send.Address+"&key="+send.Key, send.Body)
	switch {
	case response.Status == http.StatusTooManyRequests && d.flaw == "retries a 429":
		return d.call(ctx, credential, send.Address, send.Body)
	case err != nil && d.flaw == "calls every error not sent":
		return response, registry.ErrNotSent
	}
	return response, err
}

func (d *toy) Project(_ registry.Send, response registry.Response) (registry.Result, error) {
	switch {
	case response.Status == http.StatusOK:
		return registry.Result{Outcome: registry.Applied}, nil
	case response.Status >= 500 && d.flaw == "takes a 500 for not applied":
		return registry.Result{Outcome: registry.NotApplied}, nil
	case response.Status == http.StatusTooManyRequests && d.flaw == "rejects a row for a rate limit":
		return registry.Result{Outcome: registry.Rejected}, nil
	default:
		return registry.Result{}, nil
	}
}

func (d *toy) Observe(ctx context.Context, credential registry.Secret, request registry.Request) (string, error) {
	facts, _ := d.Facts("", request)
	found, err := d.get(ctx, credential, "get", facts.Selector)
	if d.flaw == "has one version for all" {
		return "1", err
	}
	return strings.Trim(string(found), "[]\n"), err
}

func (d *toy) LookUp(ctx context.Context, credential registry.Secret, identity string) (registry.Result, error) {
	found, err := d.get(ctx, credential, "find", identity)
	if string(found) == "true\n" || d.flaw == "finds every request" {
		return registry.Result{Outcome: registry.Applied}, err
	}
	return registry.Result{}, err
}
