package apihost

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// Source is a [core.Source] over a connector's pager. In a run it reads each page once and stores it, and a
// partition is a range of stored pages. So a resume, a count and a verification never depend on the API giving the
// same pages twice.
type Source struct {
	*Pacer
	pager registry.Pager
	// walking has a mutex for each entity, so that flows which share one read it once.
	walking sync.Map
}

// NewSource does no I/O.
func NewSource(pacer *Pacer, pager registry.Pager) *Source {
	return &Source{Pacer: pacer, pager: pager}
}

// pageRange is a partition's bounds.
type pageRange struct {
	Book core.Book `json:"book"`
	From int       `json:"from"`
	To   int       `json:"to"`
}

// In an entity's book, the keys of all records sort before those of all evidence, so the evidence can be scanned
// alone.
func recordsKey(page int) core.EntryKey  { return numbered(core.EntryKey{1}, page) }
func evidenceKey(page int) core.EntryKey { return numbered(core.EntryKey{2}, page) }

func (s *Source) pagesOf(entity string) book {
	return book{core.Book{Run: s.env.Run, Name: fmt.Sprintf("pages %q %q", s.name, entity)}, s.env}
}

func (s *Source) Locate(ctx context.Context, name string) (string, error) {
	return s.pager.Locate(ctx, name)
}

func (s *Source) Discover(_ context.Context, requests []core.EntityRequest) ([]core.Entity, error) {
	entities := make([]core.Entity, len(requests))
	var problems core.Refusal
	for i, request := range requests {
		declared, err := s.pager.Entity(request.Name)
		if refusal, ok := errors.AsType[core.Refusal](err); ok {
			problems = append(problems, refusal...)
		} else if err != nil {
			return nil, err
		}
		// Pages may shift as they are read, so no key is taken to be unique, nor any field to be there.
		entities[i] = core.Entity{Name: request.Name, Key: declared.Key}
		for _, field := range declared.Fields {
			if !isPaged(field.Type.Kind) {
				problems = append(problems, core.Problem{Subject: request.Name, Message: fmt.Sprintf("the field `%s` is %s, which a page can't hold", field.Name, field.Type)})
			}
			entities[i].Fields = append(entities[i].Fields, core.Field{Name: field.Name, Type: core.Type{Kind: field.Type.Kind}})
		}
	}
	if problems != nil {
		return nil, problems
	}
	return entities, nil
}

// Partition reads and stores whatever pages the run lacks. Outside a run it does nothing.
func (s *Source) Partition(ctx context.Context, entity core.Entity, goal core.PartitionGoal) ([]core.Partition, error) {
	if s.env.Run == "" {
		return []core.Partition{{}}, nil
	}
	pages, err := s.checkpoint(ctx, entity)
	if err != nil {
		return nil, err
	}
	var parts []core.Partition
	var rows, size int64
	bounds := pageRange{Book: s.pagesOf(entity.Name).Book, From: 1}
	for i, page := range pages {
		if rows, size = rows+page.Records, size+page.Bytes; rows >= goal.Rows || size >= goal.Bytes || i == len(pages)-1 {
			bounds.To = page.Page
			encoded, _ := json.Marshal(bounds)
			parts, rows, size, bounds.From = append(parts, core.Partition{Bounds: encoded, Rows: rows}), 0, 0, page.Page+1
		}
	}
	return parts, nil
}

// checkpoint reads and stores the pages after the last stored one, and returns the evidence of all pages.
func (s *Source) checkpoint(ctx context.Context, entity core.Entity) ([]Evidence, error) {
	lock, _ := s.walking.LoadOrStore(entity.Name, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()

	pages, err := s.Evidence(ctx, entity.Name)
	if err != nil {
		return nil, err
	}
	err = s.walk(ctx, entity, pages, func(evidence Evidence, records []core.JSON) error {
		var stored bytes.Buffer
		for _, record := range records {
			stored.Write(record)
			stored.WriteByte('\n')
		}
		made, err := s.pagesOf(entity.Name).swap(ctx, s.sealed(rawChange(recordsKey(evidence.Page), 0, stored.Bytes())), s.sealed(change(evidenceKey(evidence.Page), 0, evidence)))
		if err == nil && !made[0] {
			return core.Classify(core.Transient, errEntryChanged)
		}
		pages = append(pages, evidence)
		return err
	})
	return pages, err
}

// sealed encrypts a page or its evidence if the run asks for that, so that it can't be read in a target's database.
func (s *Source) sealed(c core.Change) core.Change {
	if s.env.SealPages {
		c.Value = []byte(s.env.Key.Seal(string(c.Value)))
	}
	return c
}

func (s *Source) open(entry *core.Entry) error {
	opened, ok := s.env.Key.Open(string(entry.Value))
	if entry.Value = []byte(opened); !ok {
		return errors.New("the stored pages are sealed with another secret; use the run's work directory, or its FERRY_SECRET")
	}
	return nil
}

// Evidence lists the pages of an entity that the run has stored.
func (s *Source) Evidence(ctx context.Context, entity string) (pages []Evidence, err error) {
	err = s.pagesOf(entity).scan(ctx, evidenceKey(0), func(entries []core.Entry) error {
		for _, stored := range entries {
			if err := s.open(&stored); err != nil {
				return err
			}
			page, err := decode[Evidence](stored)
			if err != nil {
				return err
			}
			pages = append(pages, page)
		}
		return nil
	})
	return pages, err
}

// Count counts the records in the pages.
func (s *Source) Count(ctx context.Context, entity core.Entity) (count int64, err error) {
	add := func(page Evidence, _ []core.JSON) error {
		count += page.Records
		return nil
	}
	if s.env.Run == "" {
		err = s.walk(ctx, entity, nil, add)
		return count, err
	}
	pages, err := s.checkpoint(ctx, entity)
	for _, page := range pages {
		count += page.Records
	}
	return count, err
}

func (s *Source) Read(ctx context.Context, request core.ReadRequest, emit func(core.Batch) error) (err error) {
	decoder := newDecoder(request, emit)
	if len(request.Partition.Bounds) > 0 {
		err = s.readStored(ctx, request.Partition.Bounds, decoder)
	} else {
		err = s.walk(ctx, request.Entity, nil, func(_ Evidence, records []core.JSON) error {
			for _, record := range records {
				if err := decoder.add(record); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return decoder.Flush()
}

func (s *Source) readStored(ctx context.Context, bounds json.RawMessage, decoder *decoder) error {
	var pages pageRange
	if err := json.Unmarshal(bounds, &pages); err != nil {
		return err
	}
	for page := pages.From; page <= pages.To; page++ {
		entries, err := book{pages.Book, s.env}.get(ctx, recordsKey(page))
		if err != nil {
			return err
		}
		if entries[0].Stamp == 0 {
			return fmt.Errorf("the stored state is damaged: page %d is missing", page)
		}
		if err := s.open(&entries[0]); err != nil {
			return err
		}
		for record, rest := core.JSON(entries[0].Value).Next(); record != nil; record, rest = rest.Next() {
			if err := decoder.add(record); err != nil {
				return err
			}
		}
	}
	return nil
}
