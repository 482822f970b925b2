package source

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/connector-mongo/internal/server"
)

// overlaps returns the addresses of all that a view reads, through other views too.
func (s *Source) overlaps(ctx context.Context, view server.Collection, catalog server.Catalog) (addresses []string, err error) {
	names := []string{view.Name}
	for i := 0; i < len(names); i++ {
		for _, name := range catalog[names[i]].Reads() {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names[1:] {
		if catalog[name].Kind == server.KindView { // it holds no documents
			continue
		}
		address, err := s.Locate(ctx, name)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}
