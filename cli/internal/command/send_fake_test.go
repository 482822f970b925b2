package command_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferry-migrate/ferry/cli/internal/command"
	"github.com/ferry-migrate/ferry/cli/internal/fleet"
	"github.com/ferry-migrate/ferry/registry"
	"github.com/ferry-migrate/ferry/state/sqlitestate"
)

const fakeLimit = 64

// fakeAPI is a connector, its drivers and its system in one. Its connection holds the state, so
// that a test can end a process between any two steps.
type fakeAPI struct {
	t     *testing.T
	dir   string
	store registry.StateStore

	// These are set between commands.
	rows        []string
	keyLifetime time.Duration
	concurrency int
	hook        func(call string) error
	response    []byte
	bend        func(*registry.Request)

	mu      sync.Mutex
	applied map[string]int
	keys    map[string]bool
	calls   map[string]int
}

func newFakeAPI(t *testing.T, rows int) *fakeAPI {
	f := &fakeAPI{t: t, dir: t.TempDir(), applied: map[string]int{}, keys: map[string]bool{}, calls: map[string]int{}}
	for id := range rows {
		f.rows = append(f.rows, fmt.Sprintf(`{"id":"%d"}`, id))
	}
	store, closeStore := sqlitestate.OpenFile(filepath.Join(f.dir, "state.db"))
	t.Cleanup(func() { _ = closeStore() })
	f.store = steppedStore{store, store.(registry.BookStore), f}
	for name, text := range map[string]string{
		"ferry.yaml":       "version: 1\nname: fake",
		"connections.yaml": "connections: [{name: api, type: fake}]",
		"runtime.yaml":     "runtime: {state: {backend: fake, connection: api}}",
		"flows/f.yaml":     `flows: [{name: f, from: api.in, sink: api, to: {out: {columns: "*"}}}]`,
	} {
		path := filepath.Join(f.dir, "ferry", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func (f *fakeAPI) try(ctx context.Context, args ...string) (exit int, output string) {
	var connectors registry.Registry
	var stdout, stderr bytes.Buffer
	connectors.Register(registry.WithState[struct{}, int, int](f, f))
	app := command.App{Name: "ferry", Version: "test", Connectors: &connectors, Fleet: func() fleet.Settings { return &idleFleet{} }}
	exit = command.Run(ctx, app, append([]string{"-c", filepath.Join(f.dir, "ferry")}, args...), &stdout, &stderr)
	return exit, stdout.String() + stderr.String()
}

func (f *fakeAPI) want(exit int, says string, args ...string) string {
	f.t.Helper()
	got, output := f.try(f.t.Context(), args...)
	if got != exit || !strings.Contains(output, says) {
		f.t.Fatalf("want exit %d and %q from %v, got %d:\n%s", exit, says, args, got, output)
	}
	return output
}

func wordAfter(word, output string) string {
	return regexp.MustCompile(`(?m)^` + word + ` (\w+)$`).FindStringSubmatch(output)[1]
}

func (f *fakeAPI) preview() string { return wordAfter("digest", f.want(0, "", "preview")) }

func (f *fakeAPI) wantEachAppliedOnce() {
	f.t.Helper()
	for _, row := range f.rows {
		if f.applied[row] != 1 {
			f.t.Errorf("%s was applied %d times", row, f.applied[row])
		}
	}
}

func (f *fakeAPI) step(call string) error {
	f.mu.Lock()
	f.calls[call]++
	f.mu.Unlock()
	if f.hook == nil {
		return nil
	}
	return f.hook(call)
}

// idleFleet is a scheduler that can be joined, and panics if it is given work.
type idleFleet struct {
	Spread bool
}

type idleClient struct{ fleet.Client }

func (idleClient) Close()            {}
func (*idleFleet) Secrets() []string { return nil }

func (f *idleFleet) Args() []string {
	if f.Spread {
		return []string{"--spread"}
	}
	return nil
}

func (*idleFleet) Connect(context.Context, *slog.Logger) (fleet.Client, error) {
	return idleClient{}, nil
}

type steppedStore struct {
	registry.StateStore
	registry.BookStore
	api *fakeAPI
}

func (s steppedStore) Swap(ctx context.Context, book registry.Book, changes []registry.Change) ([]bool, error) {
	if err := s.api.step("Swap"); err != nil {
		return nil, err
	}
	made, err := s.BookStore.Swap(ctx, book, changes)
	return made, errors.Join(err, s.api.step("after Swap"))
}

func (*fakeAPI) Manifest() registry.Manifest {
	return registry.Manifest{Type: "fake", Roles: registry.RoleBoth, API: &registry.API{
		Profile: 1, Operations: []registry.Operation{registry.Create}, MaxRequestBytes: fakeLimit, MaxResponseBytes: fakeLimit,
	}}
}

func (*fakeAPI) Describe(struct{}) string                               { return "a fake" }
func (*fakeAPI) Pool(registry.BuildContext, struct{}) (int, error)      { return 0, nil }
func (f *fakeAPI) Open(int) (registry.StateStore, registry.Ledger[int]) { return f.store, nil }

func (f *fakeAPI) Build(registry.BuildContext, struct{}, registry.Roles) (registry.Endpoints, error) {
	return registry.Endpoints{Pager: f, Sender: f}, nil
}

func (f *fakeAPI) BuildWithLedger(bc registry.BuildContext, options struct{}, wants registry.Roles, _ int, _ registry.Ledger[int]) (registry.Endpoints, error) {
	return f.Build(bc, options, wants)
}

func (*fakeAPI) Locate(_ context.Context, name string) (string, error) { return "fake/" + name, nil }
func (f *fakeAPI) Limits() registry.Limits                             { return registry.Limits{Concurrency: f.concurrency} }
func (*fakeAPI) Credential(context.Context) (registry.Secret, error)   { return registry.Secret{}, nil }
func (f *fakeAPI) Close(context.Context) error                         { return f.step("Close") }
func (*fakeAPI) Footprint(registry.Request) int                        { return 3 }

func (*fakeAPI) Entity(string) (registry.Entity, error) {
	return registry.Entity{Key: []string{"id"}, Fields: []registry.Field{{Name: "id", Type: registry.Type{Kind: registry.KindText}}}}, nil
}

// Page gives the rows in two halves.
func (f *fakeAPI) Page(_ context.Context, _ registry.Secret, _, cursor string) (page registry.Page, _ error) {
	rows := f.rows[len(f.rows)/2:]
	if cursor == "" {
		rows, page.Next = f.rows[:len(f.rows)/2], strconv.Itoa(len(f.rows)/2)
	}
	for _, row := range rows {
		page.Records = append(page.Records, registry.JSON(row))
	}
	return page, f.step("Page")
}

func (f *fakeAPI) Mapping(string) (registry.Mapping, error) {
	return registry.Mapping{Operations: []registry.Operation{registry.Create}, KeyLifetime: f.keyLifetime}, nil
}

func (f *fakeAPI) Account(context.Context, registry.Secret) (string, error) {
	return "me", f.step("Account")
}

func (f *fakeAPI) Request(row registry.Facts) (registry.Request, error) {
	request := registry.Request{Method: "POST", Body: row.Values}
	if f.bend != nil {
		f.bend(&request)
	}
	return request, f.step("Request")
}

func (*fakeAPI) Facts(target string, request registry.Request) (registry.Facts, error) {
	return registry.Facts{Operation: registry.Create, Target: target, Values: request.Body}, nil
}

func (f *fakeAPI) Send(_ context.Context, _ registry.Secret, send registry.Send) (registry.Response, error) {
	if err := f.step("Send"); err != nil {
		return registry.Response{}, err
	}
	f.mu.Lock()
	if f.keyLifetime == 0 || !f.keys[send.Key] {
		f.applied[string(send.Body)]++
	}
	f.keys[send.Key] = true
	f.mu.Unlock()
	return registry.Response{Body: f.response}, f.step("after Send")
}

func (f *fakeAPI) Project(registry.Send, registry.Response) (registry.Result, error) {
	return registry.Result{Outcome: registry.Applied}, f.step("Project")
}
