// Package rest is a ferry connector for APIs that speak JSON over HTTP. It is written as a third party would write
// one, and imports only package registry.
//
// This file has the options. pages.go reads, as a [registry.Pager]. requests.go turns rows into requests and
// send.go sends them, as a [registry.Sender]. client.go has the HTTP that they share.
package rest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ferry-migrate/ferry/registry"
)

const (
	maxRequestBytes  = 1 << 20
	maxResponseBytes = 16 << 20
)

// Options are the keys of a connection with `type: rest`.
type Options struct {
	URL         string          `json:"url" jsonschema:"required" jsonschema_description:"The API's base, such as https://api.example.com/v1."`
	Token       registry.Secret `json:"token" jsonschema_description:"The credential, sent as a bearer token."`
	TokenHeader string          `json:"token_header" jsonschema_description:"Send the token as it is in this header, such as X-Api-Key."`
	AllowHTTP   bool            `json:"allow_http" jsonschema_description:"Allow a URL without TLS on another machine."`
	Account     *Account        `json:"account" jsonschema_description:"Where the API says whom the token acts as. Without it, each token counts as another account."`
	Success     *Success        `json:"success" jsonschema_description:"How an answer says that its request worked. It must be given."`

	Resources map[string]Resource `json:"resources" jsonschema:"required" jsonschema_description:"The entities and targets, by name."`

	Idempotency *Idempotency `json:"idempotency" jsonschema_description:"Set only if the API documents idempotency keys."`
	Lookup      *Lookup      `json:"lookup" jsonschema_description:"Set only if the API keeps a record of each request that it applied."`
	NotApplied  *[]int       `json:"not_applied" jsonschema_description:"The statuses with which the API documents that it did nothing, and wants the request later. Without it, 429."`

	Concurrency    int           `json:"concurrency" jsonschema:"default=8,minimum=1,maximum=1024" jsonschema_description:"The most sends at once."`
	RequestsPerSec int           `json:"requests_per_sec" jsonschema:"minimum=0" jsonschema_description:"The most requests in a second."`
	Timeout        time.Duration `json:"timeout" jsonschema:"default=30s" jsonschema_description:"How long one request may take."`
	MaxPages       int64         `json:"max_pages" jsonschema:"default=100000,minimum=1" jsonschema_description:"The most pages to read of one entity."`
	MaxBytes       int64         `json:"max_bytes" jsonschema:"default=4294967296,minimum=1" jsonschema_description:"The most bytes to read of one entity."`
}

// Account is where an API names the caller.
type Account struct {
	Path  string `json:"path" jsonschema:"required" jsonschema_description:"What to GET, such as /me."`
	Field string `json:"field" jsonschema:"default=id" jsonschema_description:"The member of the answer that names the account."`
}

// Idempotency is an API's promise to apply requests with one key only once.
type Idempotency struct {
	Header   string        `json:"header" jsonschema:"default=Idempotency-Key" jsonschema_description:"Carries the key."`
	Lifetime time.Duration `json:"lifetime" jsonschema:"required" jsonschema_description:"How long the API remembers a key, less a margin."`
}

// Lookup is an API's record of requests.
type Lookup struct {
	Header string `json:"header" jsonschema:"default=X-Request-Id" jsonschema_description:"Carries the request's id."`
	Path   string `json:"path" jsonschema:"required" jsonschema_description:"A GET of this, a slash and the id gives 200, and the id, only if the request was applied."`
}

// Resource is a collection of the API's.
type Resource struct {
	Path     string            `json:"path" jsonschema:"required" jsonschema_description:"The collection's path, with any query. For a send, {name} stands for a column's value."`
	Identity string            `json:"identity" jsonschema_description:"The field that ends an object's path. Update and delete need it."`
	Update   string            `json:"update" jsonschema:"default=PATCH,enum=PATCH,enum=PUT,enum=POST" jsonschema_description:"The method of an update."`
	Headers  map[string]string `json:"headers" jsonschema_description:"More headers. For a send, {name} stands for a column's value."`

	Fields  map[string]string `json:"fields" jsonschema_description:"The fields to read, each boolean, bigint, double precision, numeric, text or jsonb. Without it, one jsonb field called record."`
	Records string            `json:"records" jsonschema_description:"The member of a page that holds its records, with dots between levels. Without it, the page is an array."`
	Paging  string            `json:"paging" jsonschema:"enum=link,enum=none" jsonschema_description:"link follows the Link header, and none says that one answer holds all records. To be read, a resource needs this or cursor."`
	Cursor  *Cursor           `json:"cursor" jsonschema_description:"Page by a cursor in the body."`
	Total   string            `json:"total" jsonschema_description:"The member of a page that counts all records, which is then checked."`
}

// Cursor is how one page leads to the next.
type Cursor struct {
	Next         string `json:"next" jsonschema:"required" jsonschema_description:"The member of a page that holds the next cursor: null or empty on the last."`
	Param        string `json:"param" jsonschema_description:"The query parameter that takes it. Without it, the cursor is a URL."`
	AbsentOnLast bool   `json:"absent_on_last" jsonschema_description:"The API leaves the member out of its last page. Otherwise a page without it is an error, unless total is checked."`
}

// Connector is the connector for `type: rest`.
type Connector struct{}

func (Connector) Manifest() registry.Manifest {
	return registry.Manifest{
		Type: "rest", Version: "0.1.0", Summary: "JSON over HTTP", Roles: registry.RoleBoth,
		API: &registry.API{
			Profile: 1, Operations: []registry.Operation{registry.Create, registry.Update, registry.Delete}, Recovery: true,
			MaxRequestBytes: maxRequestBytes, MaxResponseBytes: maxResponseBytes,
		},
	}
}

func (Connector) Describe(options Options) string {
	base, err := url.Parse(options.URL)
	if err != nil {
		return "an API"
	}
	return "the API at " + base.Scheme + "://" + base.Host + base.EscapedPath()
}

// DerivedSecrets finds a password in the URL, which Build refuses, so that the refusal doesn't show it.
func (Connector) DerivedSecrets(options Options) []string {
	if base, err := url.Parse(options.URL); err == nil {
		password, _ := base.User.Password()
		return []string{password}
	}
	return nil
}

func (Connector) Build(_ registry.BuildContext, options Options, wants registry.Roles) (registry.Endpoints, error) {
	d, problems := newDriver(options)
	if problems != nil {
		return registry.Endpoints{}, problems
	}
	endpoints := registry.Endpoints{Close: func() error { return d.Close(context.Background()) }}
	if wants.Has(registry.RoleSource) {
		endpoints.Pager = d
	}
	if wants.Has(registry.RoleSink) {
		endpoints.Sender = d
	}
	return endpoints, nil
}

// checker gathers what is wrong with the options.
type checker struct{ problems registry.OptionErrors }

func (c *checker) check(ok bool, message string, path ...string) {
	if !ok {
		c.problems = append(c.problems, registry.OptionError{Path: path, Message: message})
	}
}

func (c *checker) checkPath(path string, at ...string) {
	parsed, err := url.Parse("http://host" + path)
	c.check(err == nil && strings.HasPrefix(path, "/") && !strings.ContainsAny(path, "# ") && parsed.Host == "host",
		"a path must start with `/`, and be written as in a URL, with no `#` or space", at...)
}

// checkHeader checks a header's name and marks it as taken, so that no header is used for two things.
func (c *checker) checkHeader(name string, taken map[string]bool, at ...string) {
	c.check(isToken(name), "this is not a header's name", at...)
	c.check(!taken[strings.ToLower(name)], "this header has another job", at...)
	taken[strings.ToLower(name)] = true
}

func newDriver(options Options) (*driver, registry.OptionErrors) {
	var c checker
	d := &driver{Options: options, resources: map[string]*resource{}}
	d.base = c.checkURL(options)
	c.check(options.Timeout > 0, "the timeout must be above zero", "timeout")
	c.check(isHeaderValue(options.Token.Expose()), "the token has a control character, or a space at one end", "token")
	c.checkSuccess(options.Success)

	taken := map[string]bool{"host": true, "content-type": true, "content-length": true, "transfer-encoding": true, "connection": true, "if-match": true}
	c.checkHeader(cmp.Or(options.TokenHeader, "Authorization"), taken, "token_header")
	if options.Idempotency != nil {
		c.checkHeader(options.Idempotency.Header, taken, "idempotency", "header")
		c.check(options.Idempotency.Lifetime > options.Timeout, "the lifetime must be longer than the timeout", "idempotency", "lifetime")
	}
	if options.Lookup != nil {
		c.checkHeader(options.Lookup.Header, taken, "lookup", "header")
		c.checkPath(options.Lookup.Path, "lookup", "path")
	}
	if options.Account != nil {
		c.checkPath(options.Account.Path, "account", "path")
	}
	if d.NotApplied == nil {
		d.NotApplied = &[]int{429}
	}
	c.check(!slices.ContainsFunc(*d.NotApplied, func(status int) bool { return status < 400 || status > 599 }), "a status must be from 400 to 599", "not_applied")
	for _, name := range slices.Sorted(maps.Keys(options.Resources)) {
		d.resources[name] = c.checkResource(name, options.Resources[name], maps.Clone(taken))
	}
	if c.problems != nil {
		return nil, c.problems
	}
	d.connect()
	return d, nil
}

func (c *checker) checkURL(options Options) *url.URL {
	base, err := url.Parse(strings.TrimRight(options.URL, "/"))
	if err != nil || base.Hostname() == "" || base.Scheme != "https" && base.Scheme != "http" {
		c.check(false, "the URL must start with https:// or http://, and have a host", "url")
		return nil
	}
	c.check(base.User == nil && !strings.ContainsAny(options.URL, "?#"), "the URL may have no login, query or fragment; a credential goes in `token`", "url")
	local := base.Hostname() == "localhost" || net.ParseIP(base.Hostname()).IsLoopback()
	c.check(base.Scheme == "https" || local || options.AllowHTTP, "the token and the rows would travel unencrypted; use https, or set `allow_http: true`", "url")
	base.Host = strings.ToLower(base.Host)
	return base
}

// resource is a [Resource] with its templates parsed.
type resource struct {
	Resource
	path    template
	query   string // with its question mark
	headers map[string]template
	columns []string
}

func (c *checker) checkResource(name string, options Resource, taken map[string]bool) *resource {
	r := &resource{Resource: options, headers: map[string]template{}}
	path, query, hasQuery := strings.Cut(options.Path, "?")
	if hasQuery {
		r.query = "?" + query
	}
	var err error
	if r.path, err = parsePath(path); err != nil {
		c.check(false, err.Error(), "resources", name, "path")
	}
	c.checkPath(strings.Join(r.path.texts, "x")+r.query, "resources", name, "path")
	c.check(!strings.ContainsAny(query, "{}"), "a column can't stand in the query", "resources", name, "path")
	c.check(options.Paging == "" || options.Cursor == nil, "give either `paging` or `cursor`", "resources", name, "paging")
	r.columns = slices.Clone(r.path.columns)
	for _, header := range slices.Sorted(maps.Keys(options.Headers)) {
		c.checkHeader(header, taken, "resources", name, "headers", header)
		if r.headers[header], err = parseTemplate(options.Headers[header]); err != nil {
			c.check(false, err.Error(), "resources", name, "headers", header)
		}
		c.check(isHeaderValue(options.Headers[header]), "the value has a control character, or a space at one end", "resources", name, "headers", header)
		r.columns = append(r.columns, r.headers[header].columns...)
	}
	for _, field := range slices.Sorted(maps.Keys(options.Fields)) {
		kinds := []string{"boolean", "bigint", "double precision", "numeric", "text", "jsonb"}
		c.check(slices.Contains(kinds, options.Fields[field]), fmt.Sprintf("the type must be one of %s; cast it further in the flow", strings.Join(kinds, ", ")),
			"resources", name, "fields", field)
	}
	return r
}
