// Package notes is the smallest example of a connector. It reads folders of numbered text files.
package notes

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"unicode/utf8"

	"github.com/ferry-migrate/ferry/registry"
)

// Options are the keys of a connection with `type: notes`.
type Options struct {
	Root string `json:"root" jsonschema:"required" jsonschema_description:"Holds a folder for each entity."`
}

// Connector is the connector for `type: notes`.
type Connector struct{}

func (Connector) Manifest() registry.Manifest {
	return registry.Manifest{Type: "notes", Version: "0.1.0", Roles: registry.RoleSource}
}

func (Connector) Describe(options Options) string { return "notes in " + options.Root }

func (Connector) Build(bc registry.BuildContext, options Options, wants registry.Roles) (registry.Endpoints, error) {
	if !wants.Has(registry.RoleSource) {
		return registry.Endpoints{}, nil
	}
	if !filepath.IsAbs(options.Root) {
		options.Root = filepath.Join(bc.Dir, options.Root)
	}
	return registry.Endpoints{Source: source{options.Root}}, nil
}

type source struct{ root string }

func (s source) Locate(_ context.Context, name string) (string, error) {
	return filepath.Abs(filepath.Join(s.root, name))
}

func (s source) Discover(_ context.Context, requests []registry.EntityRequest) ([]registry.Entity, error) {
	var entities []registry.Entity
	var missing registry.Refusal
	for _, request := range requests {
		files, err := os.ReadDir(filepath.Join(s.root, request.Name))
		if errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, registry.Problem{Subject: request.Name, Message: "there is no folder `" + request.Name + "`"})
		} else if err != nil {
			return nil, err
		}
		entities = append(entities, registry.Entity{
			Name: request.Name, Rows: int64(len(files)), Key: []string{"id"},
			Fields: []registry.Field{
				{Name: "id", Type: registry.Type{Kind: registry.KindInt64}},
				{Name: "text", Type: registry.Type{Kind: registry.KindText}},
			},
		})
	}
	if missing != nil {
		return nil, missing
	}
	return entities, nil
}

// Partition returns the zero partition, which is the whole entity.
func (source) Partition(context.Context, registry.Entity, registry.PartitionGoal) ([]registry.Partition, error) {
	return []registry.Partition{{}}, nil
}

func (s source) Read(ctx context.Context, request registry.ReadRequest, emit func(registry.Batch) error) error {
	folder := filepath.Join(s.root, request.Entity.Name)
	files, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	batcher := registry.NewBatcher(registry.TypesOf(request.Selections), request.Limits, emit)
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(folder, file.Name()))
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		id, badName := strconv.ParseInt(file.Name(), 10, 64)
		for i, selection := range request.Selections {
			switch isID := selection.Path[0] == "id"; {
			case isID && badName != nil:
				batcher.Fail(i, badName, nil)
			case isID:
				batcher.Columns[i].Int(id)
			case !utf8.Valid(text):
				batcher.Fail(i, errors.New("the file is not valid UTF-8"), nil)
			default:
				batcher.Columns[i].Bytes(text)
			}
		}
		if err := batcher.EndRow(len(text)); err != nil {
			return err
		}
	}
	return batcher.Flush()
}
