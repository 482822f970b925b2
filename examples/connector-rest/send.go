package rest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

func (d *driver) Account(ctx context.Context, credential registry.Secret) (string, error) {
	if d.Options.Account == nil {
		return d.fingerprint(credential)
	}
	a, err := d.get(ctx, credential, d.base.String()+d.Options.Account.Path, nil)
	if err != nil {
		return "", err
	}
	body, err := a.json()
	if err != nil {
		return "", err
	}
	if account, _ := scalar(dig(body, d.Options.Account.Field)); account != "" {
		return account, nil
	}
	return "", fmt.Errorf("GET %s: the answer names no account at `%s`", a.url, d.Options.Account.Field)
}

// fingerprint names the account of a token, for the state and for reports. It uses a slow hash, so that the token
// is hard to guess from it.
func (d *driver) fingerprint(credential registry.Secret) (string, error) {
	token := credential.Expose()
	if token == "" {
		return "nobody", nil
	}
	if known, ok := d.fingerprints.Load(token); ok {
		return known.(string), nil
	}
	key, err := pbkdf2.Key(sha256.New, token, []byte("ferry rest account "+d.base.Host), 100_000, 16)
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("token %x", key[:6])
	d.fingerprints.Store(token, name)
	return name, nil
}

// Observe gives the object's ETag or, if the API has no strong one, the digest of the object.
func (d *driver) Observe(ctx context.Context, credential registry.Secret, request registry.Request) (string, error) {
	// An object's ETag may differ with its encoding, and If-Match is held to the plain one.
	header := map[string]string{"Accept-Encoding": "identity"}
	for name, value := range request.Header {
		header[name] = value
	}
	a, err := d.get(ctx, credential, request.Address, header, http.StatusNotFound, http.StatusGone)
	if err != nil || a.status != http.StatusOK {
		return "", err
	}
	if etag := a.header.Get("ETag"); isStrong(etag) {
		return etag, nil
	}
	return fmt.Sprintf("sha256 %x", sha256.Sum256(a.body)), nil
}

func isStrong(etag string) bool { return strings.HasPrefix(etag, `"`) }

func (d *driver) Send(ctx context.Context, credential registry.Secret, send registry.Send) (registry.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := d.newRequest(ctx, credential, send.Method, send.Address, send.Header, bytes.NewReader(send.Body))
	if err != nil {
		return registry.Response{}, fmt.Errorf("%w: %w", registry.ErrNotSent, err)
	}
	d.mark(request, send)

	response, err := d.transport.RoundTrip(request)
	if err != nil && !connected.Load() {
		return registry.Response{}, fmt.Errorf("%w: %w", registry.ErrNotSent, err)
	}
	if err != nil {
		return registry.Response{}, fmt.Errorf("no answer came: %w", err)
	}
	defer response.Body.Close()
	a, err := readAnswer(response)
	if err != nil {
		return registry.Response{}, fmt.Errorf("the answer, with status %d, was cut short: %w", a.status, err)
	}
	kept := map[string]string{}
	for _, name := range []string{"Retry-After", "Date", "Location"} {
		if value := a.header.Get(name); value != "" {
			kept[name] = value
		}
	}
	if token := credential.Expose(); token != "" && a.status >= 300 {
		a.body = bytes.ReplaceAll(a.body, []byte(token), []byte(credential.String())) // errors often quote it
	}
	return registry.Response{Status: a.status, Header: kept, Body: a.body}, nil
}

// mark adds the headers of a claim, and keeps net/http from repeating the request.
func (d *driver) mark(request *http.Request, send registry.Send) {
	if len(send.Body) > 0 {
		request.Header.Set("Content-Type", "application/json")
	}
	if isStrong(send.Version) {
		request.Header.Set("If-Match", send.Version)
	}
	if d.Idempotency != nil {
		request.Header.Set(d.Idempotency.Header, send.Key)
	}
	if d.Lookup != nil {
		request.Header.Set(d.Lookup.Header, send.Key)
	}
	// When a connection fails, net/http repeats a request that has one of these headers, spelled just so.
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values := request.Header[name]; values != nil {
			delete(request.Header, name)
			request.Header[strings.ToLower(name)] = values
		}
	}
	request.GetBody = nil
}

func (d *driver) Project(send registry.Send, response registry.Response) (registry.Result, error) {
	result := registry.Result{Outcome: d.outcome(send, response.Status)}
	var id string
	// A 204 can have no body to report a failure in.
	if result.Outcome == registry.Applied && response.Status != http.StatusNoContent && d.Success.check(response.Body) != nil {
		result.Outcome = registry.Unknown
	}
	if r := d.resources[send.Target]; r != nil && r.Identity != "" {
		if body, ok := asJSON(response.Body); ok {
			id, _ = scalar(body.Member(r.Identity))
		}
	}
	if result.Outcome != registry.Applied {
		// The server's own clock measures its date, which also keeps this a pure function.
		now, err := http.ParseTime(response.Header["Date"])
		if value := response.Header["Retry-After"]; err == nil || !strings.Contains(value, " ") {
			result.Wait = retryAfter(value, now).Round(time.Second)
		}
		result.Detail = describe(response.Status, response.Body, registry.Secret{})
		return result, nil
	}
	result.Detail, result.Object = describe(response.Status, nil, registry.Secret{}), cmp.Or(id, response.Header["Location"])
	return result, nil
}

// outcome goes by what RFC 9110 says of each status. A 5xx says nothing of what was done.
func (d *driver) outcome(send registry.Send, status int) registry.Outcome {
	if slices.Contains(*d.NotApplied, status) {
		return registry.NotApplied
	}
	switch status {
	case http.StatusOK, http.StatusCreated, http.StatusAccepted, http.StatusNoContent:
		return registry.Applied
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return registry.Rejected
	case http.StatusNotFound, http.StatusConflict, http.StatusGone, http.StatusPreconditionFailed, http.StatusRequestEntityTooLarge:
		// To a repeat, these may be the first send's doing, or say that it is still under way.
		if send.Repeat {
			return registry.Unknown
		}
		return registry.Rejected
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed,
		http.StatusProxyAuthRequired, http.StatusUnsupportedMediaType, http.StatusPreconditionRequired:
		return registry.Blocked
	default:
		return registry.Unknown
	}
}

func (d *driver) Identify(send registry.Send) string {
	if d.Lookup == nil {
		return ""
	}
	return send.Key
}

// LookUp never says "not applied": a request that the API has no record of may still be on its way.
func (d *driver) LookUp(ctx context.Context, credential registry.Secret, identity string) (registry.Result, error) {
	segment, err := escapeSegment(identity)
	if err != nil {
		return registry.Result{}, err
	}
	before, after := around(d.base.String() + d.Lookup.Path)
	a, err := d.get(ctx, credential, before+segment+after, nil, http.StatusNotFound)
	if err != nil || a.status != http.StatusOK {
		return registry.Result{}, err
	}
	if err := d.Success.check(a.body); err != nil {
		return registry.Result{}, fmt.Errorf("GET %s: %w", a.url, err)
	}
	// A page that a server gives for any path is no record.
	if !bytes.Contains(a.body, []byte(identity)) {
		return registry.Result{}, fmt.Errorf("GET %s: the answer does not name the request, so it is no record of it", a.url)
	}
	return registry.Result{Outcome: registry.Applied, Detail: "the API has a record of the request"}, nil
}
