package source

import (
	"bytes"
	"context"
	"fmt"
	"maps"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
	"github.com/ferry-migrate/ferry/registry"
)

// confirmed runs a read, and refuses if the entity was dropped, replaced or redefined since it was discovered. For a plain
// collection the server checks the UUID in each command. A view or a time series is looked up before and after the read.
func (s *Source) confirmed(ctx context.Context, entity registry.Entity, read func(Detail) error) error {
	detail, err := DetailOf(entity)
	if err != nil {
		return err
	}
	if detail.Kind == server.KindPlain {
		if err = read(detail); server.HasCode(err, server.CodeUUIDMismatch) {
			return changed(entity, "was dropped or replaced")
		}
		return err
	}
	if err := s.sameView(ctx, entity, detail.Collection); err != nil {
		return err
	}
	if err := read(detail); err != nil {
		return err
	}
	return s.sameView(ctx, entity, detail.Collection)
}

func (s *Source) sameView(ctx context.Context, entity registry.Entity, was server.Collection) error {
	catalog := server.Catalog{}
	for name := was.Name; catalog[name].Name == ""; {
		found, err := s.Catalog(ctx, name, "system.buckets."+name)
		if err != nil {
			return err
		}
		maps.Copy(catalog, found)
		if found[name].Kind != server.KindView {
			break
		}
		name = string(found[name].Option("viewOn").Text())
	}
	switch now := catalog[was.Name]; {
	case now.Kind != was.Kind:
		return changed(entity, "was dropped or replaced")
	case catalog.Identity(now) != entity.Identity:
		return changed(entity, "has had the collection under it dropped or replaced")
	case now.Kind == server.KindView && !bytes.Equal(now.Options, was.Options):
		return changed(entity, "was given another definition")
	}
	return nil
}

func changed(entity registry.Entity, change string) error {
	return registry.Refusal{{Subject: entity.Name, Message: fmt.Sprintf("`%s` %s since the run was planned", entity.Name, change), Help: "start a new run"}}
}
