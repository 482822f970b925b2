package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
	"github.com/ferry-migrate/ferry/core"
)

type profileCommand struct {
	From     string   `env:"SOURCE_URL" placeholder:"URL" help:"The source, in place of the config's."`
	Include  []string `placeholder:"GLOB" sep:"none" help:"Take only the tables that match. Repeatable."`
	Exclude  []string `placeholder:"GLOB" sep:"none" help:"Leave out the tables that match. Repeatable."`
	Views    bool     `help:"Take views and foreign tables too."`
	Set      []string `placeholder:"KEY=VALUE" sep:"none" help:"With --from, set source.OPTION or runtime.KEY. Repeatable."`
	Sample   *int64   `placeholder:"N" help:"Read only the first N records of each table."`
	NoValues bool     `help:"Leave out ranges and commonest values, so that no record is quoted."`
	HTML     string   `name:"html" placeholder:"FILE" help:"Where the page goes (default profile.html in the work directory)."`
}

func (c *profileCommand) Run(ctx context.Context, s *session, parsed *kong.Context) error {
	var sample int64
	if c.Sample != nil {
		if sample = *c.Sample; sample < 1 {
			return usage(errors.New("--sample must be at least 1"))
		}
	}
	var err error
	if takesURL(s, parsed, c.From, "from", "set") {
		s.next = s.app.Name + " profile --help"
		err = s.openSource(c.From, c.Set)
	} else if err = s.validate(engine.Overrides{}); err == nil {
		s.next = s.app.Name + " profile --help"
	}
	if err != nil {
		return err
	}
	names, err := s.pickSources(ctx, scaffold.Filter{Include: c.Include, Exclude: c.Exclude, Views: c.Views, Verb: "profile"})
	if err != nil {
		return err
	}
	var profiles []profile.Named
	for _, source := range s.Connections.All {
		if len(names[source]) == 0 {
			continue
		}
		taken, err := s.Profile(ctx, source, names[source], sample)
		if err != nil {
			return err
		}
		if c.NoValues {
			taken.DropValues()
		}
		profiles = append(profiles, profile.Named{Connection: source.Name, Description: source.Description, Profile: taken})
	}
	// What took long to read is shown even if the page can't be written.
	page, unwritten := s.writeProfilePage(c.HTML, profiles)
	for i, p := range profiles {
		shown := struct {
			profile.Named
			Page string `json:"page,omitempty"`
		}{p, page}
		err := s.result("profile", shown, func(w io.Writer) {
			if p.WriteText(w, s.redactor, s.verbose); i < len(profiles)-1 {
				_, _ = fmt.Fprintln(w)
			} else if page != "" {
				_, _ = fmt.Fprintln(w, "page:", diag.Printable(shortPath(page)))
			}
		})
		if err != nil {
			return err
		}
	}
	return unwritten
}

// openSource builds the connection that --from names as a run would, from a config with nothing else.
func (s *session) openSource(from string, settings []string) error {
	s.redactor.Add(from)
	source, files, err := scaffold.NewSource(s.app.Connectors, from, settings)
	if err != nil {
		return usage(err)
	}
	s.provide(source.Variables())
	dir, err := os.MkdirTemp("", "ferry-profile-")
	if err != nil {
		return diag.NotWritten("a temporary directory", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	for name, content := range files {
		if err := createFile(filepath.Join(dir, name), []byte(content)); err != nil {
			return diag.NotWritten("a temporary directory", err)
		}
	}
	flow := &config.Flow{From: []config.From{{Connection: source.Name}}}
	if s.Config, err = s.connectWithoutFlows(dir, s.flags.Config, flow, source.Incomplete); err != nil {
		return err
	}
	s.valid = true
	s.tuneCollector()
	s.Connections.All[0].At = diag.Position{}
	return nil
}

// pickSources names the entities to profile in each connection that a flow reads.
func (s *session) pickSources(ctx context.Context, filter scaffold.Filter) (map[*connect.Connection][]string, error) {
	listed, all := map[*connect.Connection][]core.Listing{}, []core.Listing{}
	for _, source := range s.Connections.All {
		lister, ok := source.Source.(core.Lister)
		if !ok {
			if source.Source != nil {
				s.log.Info(fmt.Sprintf("leaving out `%s`: the %s connector can't list what a source holds", source.Name, source.Manifest.Type))
			}
			continue
		}
		listings, err := lister.List(ctx)
		if err != nil {
			return nil, diag.List{source.Explain(diag.PlanFailed, err)}
		}
		listed[source], all = listings, append(all, listings...)
	}
	if len(all) == 0 {
		return nil, diag.List{diag.New(diag.SourceRefused, diag.Position{}, "there is nothing to profile: no source lists a table or a collection").
			WithHelp("check the database's name, and that this user may see what it holds")}
	}
	picked, views, err := filter.Pick(all)
	if err != nil {
		return nil, usage(err)
	}
	if len(views) > 0 {
		s.log.Info("leaving out " + scaffold.CountKinds(views) + "; --views would profile them")
	}
	names := map[*connect.Connection][]string{}
	for source, listings := range listed {
		for _, listing := range listings {
			if slices.Contains(picked, listing) {
				names[source] = append(names[source], listing.Name)
			}
		}
	}
	return names, nil
}

// writeProfilePage returns the page's path. Like a report, it quotes records, and so is private to the user.
func (s *session) writeProfilePage(path string, profiles []profile.Named) (string, error) {
	if path == "" {
		dir, err := s.WorkDir.Make()
		if err != nil {
			return "", err
		}
		path = filepath.Join(dir, "profile.html")
	}
	page, err := profile.HTML(profiles, s.redactor)
	if err != nil {
		return "", err
	}
	if err := os.WriteFile(path, page, 0o600); err != nil {
		return "", diag.NotWritten("the page", err)
	}
	return absolute(path), nil
}
