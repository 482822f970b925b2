package catalog

import (
	"encoding/json"
	"sync"
)

// mostDecoded bounds the memory of a run with very many tables. It works on a few at a time, and decodes those again.
const mostDecoded = 500

// Decoded remembers what stored descriptions decode to, since one comes with every call about a
// table. The values are shared, so nobody may change them. The zero Decoded is ready for concurrent use.
type Decoded[T any] struct {
	mu     sync.Mutex
	values map[string]*T
}

// Of returns the value of some JSON.
func (d *Decoded[T]) Of(text []byte) (*T, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if value := d.values[string(text)]; value != nil {
		return value, nil
	}
	value := new(T)
	if err := json.Unmarshal(text, value); err != nil {
		return nil, err
	}
	if d.values == nil || len(d.values) == mostDecoded {
		d.values = map[string]*T{}
	}
	d.values[string(text)] = value
	return value, nil
}
