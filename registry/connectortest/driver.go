package connectortest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-migrate/ferry/registry"
)

// Object is the one shape of data that the suite for drivers uses: the texts `id` and `text`.
type Object struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

// Service is an imitation of an API, empty, for one check to use. The suite serves it on loopback,
// behind a front that counts requests and spoils answers. It has one collection, `records`, whose
// identity is `id`, and which it gives at most ten to a page.
//
// Passing says that the driver agrees with the imitation. It is no proof against the real service.
type Service struct {
	Handler http.Handler
	// Options are those of a connection to the URL, with [Secret] as the credential.
	Options func(url string) map[string]any
	// OtherCredential acts as another account.
	OtherCredential string
	// Put adds objects, or replaces those with their ids. Get returns all, with any that was created twice.
	Put func(objects []Object)
	Get func() []Object
}

// Driver checks the pager and the sender of a connector that declares an API: all that the host
// relies on to send nothing unapproved, nothing twice, and never to take an error for an answer.
func Driver(t *testing.T, connector registry.DynConnector, newService func(*testing.T) Service) {
	t.Helper()
	checks, err := driverTrial(t, connector, newService(t)).driverChecks()
	if err != nil {
		t.Fatal(err)
	}
	runAll(t, checks, func(t *testing.T) *trial { return driverTrial(t, connector, newService(t)) })
}

func driverTrial(t *testing.T, connector registry.DynConnector, service Service) *trial {
	r := &responder{Service: service}
	front := httptest.NewServer(r)
	elsewhere := httptest.NewServer(http.HandlerFunc(r.noteStray))
	t.Cleanup(front.Close)
	t.Cleanup(elsewhere.Close)
	r.elsewhere = elsewhere.URL
	return &trial{connector: connector, System: System{Options: service.Options(front.URL)}, responder: r}
}

func (tr *trial) driverChecks() ([]check, error) {
	manifest := tr.connector.Manifest()
	if manifest.API == nil {
		return nil, errors.New("the manifest declares no API")
	}
	checks := []check{
		{"the declarations register", schemaIsAdmitted},
		{"the drivers are those declared", rolesAreExact},
		{"Close needs no other call, and can be repeated", closeStandsAlone},
		{"the credential stays in its origin", credentialStaysHome},
	}
	if manifest.Roles.Has(registry.RoleSource) {
		checks = append(checks, pagerChecks()...)
	}
	if !manifest.Roles.Has(registry.RoleSink) {
		return checks, nil
	}
	s, err := tr.sender(context.Background())
	if err != nil {
		return append(checks, check{"the sender maps `records`", func(context.Context, *trial) error { return err }}), nil
	}
	return append(checks, s.checks()...), nil
}

// responder is a proxy in front of a service. It counts requests, and can replace an answer with a fault.
type responder struct {
	Service
	// elsewhere is the URL of another origin.
	elsewhere string

	mu       sync.Mutex
	requests int
	fault    fault
	leaked   bool
}

// fault answers in the service's place, given what the service made of the request.
type fault func(w http.ResponseWriter, served *httptest.ResponseRecorder)

func (r *responder) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests++
	spoil := r.fault
	r.fault = nil
	r.mu.Unlock()
	if spoil == nil {
		r.Handler.ServeHTTP(w, request)
		return
	}
	served := httptest.NewRecorder()
	r.Handler.ServeHTTP(served, request)
	spoil(w, served)
}

func (r *responder) noteStray(_ http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leaked = r.leaked || strings.Contains(fmt.Sprint(request.Header, request.URL), Secret)
}

// count makes a call, with the first answer spoiled unless the fault is nil, and counts its requests.
func (r *responder) count(spoil fault, call func()) int {
	r.mu.Lock()
	r.requests, r.fault = 0, spoil
	r.mu.Unlock()
	call()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = nil
	return r.requests
}

// holds says how the service's objects differ from those wanted.
func (r *responder) holds(when string, want []Object) error {
	order := func(a, b Object) int { return strings.Compare(a.ID+"\x00"+a.Text, b.ID+"\x00"+b.Text) }
	got, want := slices.SortedFunc(slices.Values(r.Get()), order), slices.SortedFunc(slices.Values(want), order)
	if !slices.Equal(got, want) {
		return fmt.Errorf("%s, the service holds %.2000q, want %.2000q", when, got, want)
	}
	return nil
}

func dropped(http.ResponseWriter, *httptest.ResponseRecorder) { panic(http.ErrAbortHandler) }

// cutShort promises the whole answer, and gives all but its last byte.
func cutShort(w http.ResponseWriter, served *httptest.ResponseRecorder) {
	w.Header().Set("Content-Length", strconv.Itoa(served.Body.Len()+1))
	_, _ = w.Write(served.Body.Bytes())
}

func answering(status int, body string) fault {
	return func(w http.ResponseWriter, _ *httptest.ResponseRecorder) {
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}
}

func redirecting(status int, location string) fault {
	return func(w http.ResponseWriter, _ *httptest.ResponseRecorder) {
		w.Header().Set("Location", location)
		w.WriteHeader(status)
	}
}

// paddedTo gives the service's answer with spaces after it.
func paddedTo(size int) fault {
	return func(w http.ResponseWriter, served *httptest.ResponseRecorder) {
		maps.Copy(w.Header(), served.Header())
		w.Header().Del("Content-Length")
		_, _ = w.Write(append(served.Body.Bytes(), bytes.Repeat([]byte(" "), max(size-served.Body.Len(), 0))...))
	}
}

// objects have ids and texts that get mangled in paths, queries and bodies.
func objects(count int) []Object {
	ids := []string{"plain", "a/b", "../up", "100%", "%2F", "a b+c", "q?x=1&y#z", "línea 注文 🚢", `'"\`, "007"}
	all := make([]Object, count)
	for i, record := range records(1, int64(count)) {
		all[i] = Object{ID: ids[i%len(ids)] + strconv.Itoa(i), Text: record.Text}
	}
	return all
}

// drivers builds each of the connector's, as a new process would.
func (tr *trial) drivers() (drivers []registry.Driver, _ error) {
	connection, err := tr.build(tr.Options, tr.connector.Manifest().Roles)
	for _, driver := range []registry.Driver{connection.Pager, connection.Sender} {
		if driver != nil {
			drivers = append(drivers, driver)
		}
	}
	return drivers, during("Build", err)
}

func closeStandsAlone(ctx context.Context, tr *trial) error {
	kept := objects(3)
	tr.responder.Put(kept)
	drivers, err := tr.drivers()
	for _, driver := range drivers {
		err = errors.Join(err, during("Close", driver.Close(ctx)), during("a second Close", driver.Close(ctx)))
	}
	return errors.Join(err, tr.responder.holds("after Close", kept))
}

func credentialStaysHome(ctx context.Context, tr *trial) error {
	r, credential := tr.responder, registry.NewSecret(Secret)
	connection, err := tr.build(tr.Options, tr.connector.Manifest().Roles)
	if err != nil {
		return during("Build", err)
	}
	away := redirecting(http.StatusTemporaryRedirect, r.elsewhere)
	if connection.Pager != nil {
		r.count(away, func() { _, _ = connection.Pager.Page(ctx, credential, entityName, "") })
	}
	if connection.Sender != nil {
		r.count(away, func() { _, _ = connection.Sender.Account(ctx, credential) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leaked {
		return errors.New("the credential followed a redirect to another origin")
	}
	return nil
}
