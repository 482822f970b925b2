// Package fakeapi imitates a JSON API for tests, and logs every request. It has any collection that
// is asked for, and creates an object as often as it is told to, so that a double shows.
//
//	GET /me                     {"id": …}: the account, which is what comes before the token's first dash
//	GET /requests/ID            200 if a request with that X-Request-Id was applied
//	GET /C?cursor=              ten objects, as {"data": […], "next": …, "total": …}
//	GET /C?style=link           ten objects, as an array with a Link header
//	POST /C                     these three honour Idempotency-Key and If-Match
//	GET, PATCH, DELETE /C/ID
package fakeapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const pageSize = 10

// Object is a JSON object.
type Object map[string]json.RawMessage

// ID is the object's `id` as text.
func (o Object) ID() string {
	var text string
	if json.Unmarshal(o["id"], &text) != nil {
		return string(o["id"])
	}
	return text
}

func (o Object) etag() string {
	encoded, _ := json.Marshal(o)
	return fmt.Sprintf(`"%x"`, sha256.Sum256(encoded))
}

// Request is an entry of the log.
type Request struct {
	Method, URI, Body string
	Header            http.Header
}

// Interceptor stands before the API. It calls serve to have the request carried out and answered.
type Interceptor func(w http.ResponseWriter, request Request, serve func(http.ResponseWriter))

// API is an [http.Handler]. The zero value is empty and ready to use.
type API struct {
	mu          sync.Mutex
	collections map[string][]Object
	answers     map[string]reply // by idempotency key
	applied     map[string]bool  // by request id
	log         []Request
	intercept   Interceptor
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

func answer(status int, value any) reply {
	body, _ := json.Marshal(value)
	return reply{status, http.Header{"Content-Type": {"application/json"}}, body}
}

func (a *API) lock() (unlock func()) {
	a.mu.Lock()
	if a.collections == nil {
		a.collections, a.answers, a.applied = map[string][]Object{}, map[string]reply{}, map[string]bool{}
	}
	return a.mu.Unlock
}

// Intercept sets the interceptor, or with nil removes it.
func (a *API) Intercept(intercept Interceptor) {
	defer a.lock()()
	a.intercept = intercept
}

// Log returns the requests so far.
func (a *API) Log() []Request {
	defer a.lock()()
	return slices.Clone(a.log)
}

// Objects returns a collection, in the order of creation.
func (a *API) Objects(collection string) []Object {
	defer a.lock()()
	return slices.Clone(a.collections[collection])
}

// Put adds objects, given as JSON, or replaces those with their ids.
func (a *API) Put(collection string, objects ...string) {
	defer a.lock()()
	for _, text := range objects {
		var object Object
		if err := json.Unmarshal([]byte(text), &object); err != nil {
			panic(err)
		}
		if i := a.find(collection, object.ID()); i >= 0 {
			a.collections[collection][i] = object
		} else {
			a.collections[collection] = append(a.collections[collection], object)
		}
	}
}

func (a *API) find(collection, id string) int {
	return slices.IndexFunc(a.collections[collection], func(o Object) bool { return o.ID() == id })
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	request := Request{r.Method, r.RequestURI, string(body), r.Header}
	unlock := a.lock()
	a.log = append(a.log, request)
	intercept := a.intercept
	unlock()

	serve := func(w http.ResponseWriter) {
		reply := a.serve(r, body)
		maps.Copy(w.Header(), reply.header)
		w.WriteHeader(reply.status)
		_, _ = w.Write(reply.body)
	}
	if intercept == nil {
		serve(w)
	} else {
		intercept(w, request, serve)
	}
}

func (a *API) serve(r *http.Request, body []byte) reply {
	defer a.lock()()
	token := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	collection, escaped, isObject := strings.Cut(r.URL.EscapedPath()[1:], "/")
	id, _ := url.PathUnescape(escaped)
	switch {
	case token == "":
		return answer(http.StatusUnauthorized, "no token")
	case strings.Contains(escaped, "/"), collection == "requests" && !a.applied[id]:
		return answer(http.StatusNotFound, "no such thing")
	case collection == "me":
		return answer(http.StatusOK, map[string]string{"id": strings.Split(token, "-")[0]})
	case collection == "requests":
		return answer(http.StatusOK, map[string]string{"request": id})
	case r.Method != http.MethodGet:
		key := r.Header.Get("Idempotency-Key")
		if _, known := a.answers[key]; key == "" || !known {
			a.answers[key] = a.change(r, collection, id, body)
		}
		return a.answers[key]
	case !isObject:
		return a.page(collection, r.URL.Query())
	default:
		i := a.find(collection, id)
		if i < 0 {
			return answer(http.StatusNotFound, "no such object")
		}
		found := answer(http.StatusOK, a.collections[collection][i])
		found.header.Set("ETag", a.collections[collection][i].etag())
		return found
	}
}

func (a *API) change(r *http.Request, collection, id string, body []byte) reply {
	var values Object
	if r.Method != http.MethodDelete && json.Unmarshal(body, &values) != nil {
		return answer(http.StatusBadRequest, "the body is no object")
	}
	objects, status, i := a.collections[collection], http.StatusOK, -1
	if r.Method != http.MethodPost {
		i = a.find(collection, id)
	}
	switch match := r.Header.Get("If-Match"); {
	case r.Method == http.MethodPost:
		objects, status = append(objects, values), http.StatusCreated
	case i < 0:
		return answer(http.StatusNotFound, "no such object")
	case match != "" && match != objects[i].etag():
		return answer(http.StatusPreconditionFailed, "the object has changed")
	case r.Method == http.MethodDelete:
		objects = slices.Delete(objects, i, i+1)
	default:
		objects[i] = maps.Clone(objects[i])
		maps.Copy(objects[i], values)
	}
	a.collections[collection], a.applied[r.Header.Get("X-Request-Id")] = objects, true
	return answer(status, values)
}

func (a *API) page(collection string, query url.Values) reply {
	all := a.collections[collection]
	from, _ := strconv.Atoi(query.Get("cursor"))
	from = min(max(from, 0), len(all))
	data, next := append([]Object{}, all[from:min(from+pageSize, len(all))]...), ""
	if from+pageSize < len(all) {
		next = strconv.Itoa(from + pageSize)
	}
	if query.Get("style") != "link" {
		return answer(http.StatusOK, map[string]any{"data": data, "next": next, "total": len(all)})
	}
	page := answer(http.StatusOK, data)
	if next != "" {
		page.header.Set("Link", `<?style=link>; rel="first", <?style=link&cursor=`+next+`>; rel="next"`)
	}
	return page
}
