package command

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
)

type schemaCommand struct {
	Out       string `xor:"what" placeholder:"DIR" help:"Write a file for each schema into this directory."`
	Reference bool   `xor:"what" help:"Print the config reference for this binary's connectors, as Markdown."`
}

func (c *schemaCommand) Run(s *session) error {
	if c.Reference {
		reference := struct {
			Markdown string `json:"markdown"`
		}{config.Reference(s.app.Connectors)}
		return s.result("reference", reference, func(w io.Writer) { _, _ = io.WriteString(w, reference.Markdown) })
	}
	schemas := config.Schemas(s.app.Connectors)
	if c.Out != "" {
		return s.writeSchemas(c.Out, schemas)
	}
	byFile := map[string]json.RawMessage{}
	for name, schema := range schemas {
		byFile[name] = schema
	}
	if s.json {
		return s.export(byFile)
	}
	indented, err := json.MarshalIndent(byFile, "", "  ")
	if err != nil {
		return err
	}
	return s.result("", nil, func(w io.Writer) { _, _ = fmt.Fprintf(w, "%s\n", indented) })
}

func (s *session) writeSchemas(dir string, schemas map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return diag.NotWritten("the schemas", err)
	}
	for _, name := range slices.Sorted(maps.Keys(schemas)) {
		written := struct {
			File string `json:"file"`
		}{filepath.Join(dir, name)}
		if err := os.WriteFile(written.File, schemas[name], 0o666); err != nil {
			return diag.NotWritten("a schema", err)
		}
		if err := s.result("file", written, func(w io.Writer) { _, _ = fmt.Fprintln(w, "wrote", diag.Printable(written.File)) }); err != nil {
			return err
		}
	}
	return nil
}
