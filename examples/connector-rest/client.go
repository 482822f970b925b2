package rest

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/registry"
)

// driver is a connection's pager and sender.
type driver struct {
	Options
	base      *url.URL
	resources map[string]*resource
	transport *http.Transport
	// reader follows redirects within the origin. Sends go straight to the transport, and follow none.
	reader       *http.Client
	fingerprints sync.Map
}

var errOtherOrigin = errors.New("it leads to another origin, where the credential must not go")

func (d *driver) connect() {
	// HTTP/2's client repeats some requests by itself.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	d.transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, Protocols: &protocols, MaxIdleConnsPerHost: d.Concurrency + 1,
		// Shorter than servers' own, since a send on a connection that is being closed ends as unknown.
		IdleConnTimeout: time.Second,
	}
	d.reader = &http.Client{Transport: d.transport, Timeout: d.Timeout, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= 10 {
			return errTooManyRedirects
		}
		return d.checkOrigin(next.URL)
	}}
}

var errTooManyRedirects = errors.New("there are too many redirects")

func (d *driver) checkOrigin(u *url.URL) error {
	port := func(u *url.URL) string {
		return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	}
	if u.Scheme != d.base.Scheme || !strings.EqualFold(u.Hostname(), d.base.Hostname()) || port(u) != port(d.base) || u.User != nil {
		return fmt.Errorf("%s://%s: %w", u.Scheme, u.Host, errOtherOrigin)
	}
	return nil
}

func (d *driver) resource(name string) (*resource, error) {
	if r := d.resources[name]; r != nil {
		return r, nil
	}
	return nil, registry.Refusal{{
		Subject: name, Message: fmt.Sprintf("the connection has no resource `%s`", name),
		Help: "add it under `resources:`", Candidates: slices.Sorted(maps.Keys(d.resources)),
	}}
}

// Locate includes the headers, since one that names a tenant makes the target another.
func (d *driver) Locate(_ context.Context, name string) (string, error) {
	r, err := d.resource(name)
	if err != nil {
		return "", err
	}
	address := d.base.String() + r.Path
	for _, header := range slices.Sorted(maps.Keys(r.Headers)) {
		address += fmt.Sprintf(" [%s: %s]", header, r.Headers[header])
	}
	return address, nil
}

func (d *driver) Limits() registry.Limits {
	return registry.Limits{Concurrency: d.Concurrency, RequestsPerSec: d.RequestsPerSec, MaxPages: d.MaxPages, MaxBytes: d.MaxBytes}
}

func (d *driver) Credential(context.Context) (registry.Secret, error) { return d.Token, nil }

func (d *driver) Close(context.Context) error {
	d.transport.CloseIdleConnections()
	return nil
}

func (d *driver) newRequest(ctx context.Context, credential registry.Secret, method, address string, header map[string]string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, body)
	if err == nil {
		err = d.checkOrigin(request.URL)
	}
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	for name, value := range header {
		request.Header.Set(name, value)
	}
	if token := credential.Expose(); token != "" && d.TokenHeader != "" {
		request.Header.Set(d.TokenHeader, token)
	} else if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request, nil
}

var errTooLarge = fmt.Errorf("the response is larger than the limit of %d bytes", maxResponseBytes)

// answer is a whole response.
type answer struct {
	status int
	header http.Header
	body   registry.JSON
	url    *url.URL
}

func readAnswer(response *http.Response) (answer, error) {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes+1))
	if len(body) > maxResponseBytes {
		err = errTooLarge
	}
	return answer{response.StatusCode, response.Header, body, response.Request.URL}, err
}

// get gives an answer with the status 200 or one of the others named. Anything else is an error.
func (d *driver) get(ctx context.Context, credential registry.Secret, address string, header map[string]string, others ...int) (answer, error) {
	request, err := d.newRequest(ctx, credential, http.MethodGet, address, header, nil)
	if err != nil {
		return answer{}, err
	}
	response, err := d.reader.Do(request)
	if err != nil {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if untrusted {
			return answer{}, registry.Classify(registry.Denied, err)
		}
		if errors.Is(err, errOtherOrigin) || errors.Is(err, errTooManyRedirects) {
			return answer{}, err
		}
		return answer{}, registry.Classify(registry.Unreachable, err)
	}
	defer response.Body.Close()
	a, err := readAnswer(response)
	switch {
	case errors.Is(err, errTooLarge):
		return a, err
	case err != nil:
		return a, registry.Classify(registry.Transient, fmt.Errorf("GET %s: %w", address, err))
	case a.status == http.StatusOK || slices.Contains(others, a.status):
		return a, nil
	}
	err = fmt.Errorf("GET %s: %s", address, describe(a.status, a.body, credential))
	switch wait := retryAfter(a.header.Get("Retry-After"), time.Now()); {
	case a.status == http.StatusTooManyRequests || wait > 0:
		return a, registry.Classify(registry.Transient, &registry.Throttled{Wait: wait, Err: err})
	case a.status == http.StatusUnauthorized || a.status == http.StatusForbidden:
		return a, registry.Classify(registry.Denied, err)
	case a.status >= 500 || a.status == http.StatusRequestTimeout:
		return a, registry.Classify(registry.Transient, err)
	default:
		return a, err
	}
}

// json gives the body if it is one JSON value. A byte order mark is no part of it.
func (a answer) json() (registry.JSON, error) {
	body, ok := asJSON(a.body)
	if !ok {
		return nil, fmt.Errorf("GET %s: %w", a.url, errNotJSON)
	}
	return body, nil
}

var errNotJSON = errors.New("the answer is not JSON in UTF-8")

func asJSON(body []byte) (registry.JSON, bool) {
	value := registry.JSON(strings.TrimPrefix(string(body), "\ufeff"))
	return value, json.Valid(value) && utf8.Valid(value)
}

// describe gives a status with the start of its body. Half of a credential would not be recognised and
// masked later. So one that is known is masked before the cut, and the cut never falls inside a word.
func describe(status int, body []byte, credential registry.Secret) string {
	const longest = 200
	text := string(body)
	if token := credential.Expose(); token != "" {
		text = strings.ReplaceAll(text, token, credential.String())
	}
	if len(text) > longest {
		text = text[:strings.LastIndexAny(text[:longest], " \"\n")+1]
	}
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
	return strings.TrimSpace(fmt.Sprintf("%d %s %s", status, http.StatusText(status), text))
}

// retryAfter reads either form of the header: seconds, or a date.
func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(date.Sub(now), 0)
	}
	return 0
}
