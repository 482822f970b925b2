package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/connect"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
	"github.com/ferry-migrate/ferry/core"
)

// draftFlags are what `init` and `copy` share.
type draftFlags struct {
	From       string   `env:"SOURCE_URL" placeholder:"URL" help:"The source."`
	To         string   `env:"TARGET_URL" placeholder:"URL" help:"The target."`
	Include    []string `placeholder:"GLOB" sep:"none" help:"Take only the tables that match. Repeatable."`
	Exclude    []string `placeholder:"GLOB" sep:"none" help:"Leave out the tables that match. Repeatable."`
	Views      bool     `help:"Take views and foreign tables too, as tables."`
	Normalize  bool     `help:"Turn subdocuments into columns, and arrays of documents into child tables."`
	TablesOnly bool     `help:"Create the tables with their keys and indexes, and not the whole schema."`
	Set        []string `placeholder:"KEY=VALUE" sep:"none" help:"Set source.OPTION, target.OPTION or runtime.KEY. Repeatable."`

	// live means that the source will be followed.
	live bool
	// checkTarget asks whether the target can be reached, for a command that would not otherwise find out.
	checkTarget bool
	// design has the flags that only `init` takes.
	design designFlags
}

// draft is a config generated from a live source.
type draft struct {
	*scaffold.Project
	listings []core.Listing
	entities []core.Entity
	live     bool
	// trial is the config before it has flows.
	trial *config.Config
	// targetProblem is a warning that the target could not be reached, if so.
	targetProblem *diag.Diagnostic
}

// known returns the entities that the draft has discovered, so that a plan need not infer their types again.
func (d *draft) known() map[string]map[string]core.Entity {
	if d == nil {
		return nil
	}
	entities := make(map[string]core.Entity, len(d.entities))
	for i, listing := range d.listings {
		entities[listing.Name] = d.entities[i]
	}
	return map[string]map[string]core.Entity{d.Source.Name: entities}
}

// exports says which variables another process needs to use the config.
func (d *draft) exports() string {
	var names []string
	for _, variable := range d.Variables() {
		names = append(names, fmt.Sprintf("%s (as %s)", variable.Name, variable.Origin))
	}
	last := len(names) - 1
	return "export " + strings.Join(names[:last], ", ") + " and " + names[last]
}

// placeless removes the file positions from diagnostics, for a generated config that the user can't open.
func placeless(err error) error {
	problems, ok := errors.AsType[diag.List](err)
	if !ok {
		return err
	}
	for i := range problems {
		problems[i].Position = diag.Position{}
	}
	return problems
}

// survey drafts a config for dir from the live source. It leaves nothing on disk.
func (s *session) survey(ctx context.Context, flags draftFlags, leaveBehind []string, dir string) error {
	s.redactor.Add(flags.From, flags.To)
	project, err := scaffold.NewProject(s.app.Connectors, flags.From, flags.To, flags.Set)
	if err != nil {
		return usage(err)
	}
	project.Normalize = flags.Normalize
	s.draft = &draft{Project: project, live: flags.live}
	s.provide(project.Variables())
	defer s.Engine.Close()
	if err := s.connectDraft(dir, flags.design.Fit); err != nil {
		return err
	}
	s.valid = true
	if target := s.Connections.Get(project.Target.Name); flags.checkTarget {
		var trying sync.WaitGroup
		defer trying.Wait()
		trying.Go(func() { s.draft.targetProblem = tryTarget(ctx, target) })
	}
	project.LeaveBehind = slices.Clone(leaveBehind)
	project.Carry = !flags.TablesOnly && !flags.Views && len(flags.Include) == 0 && project.CanCarry(s.Connections.Get(project.Target.Name).Sink)
	if err := s.discoverDraft(ctx, scaffold.Filter{Include: flags.Include, Exclude: flags.Exclude, Views: flags.Views}); err != nil {
		return placeless(err)
	}
	return placeless(s.designDraft(ctx, flags.design))
}

// provide sets the variables that a generated config reads, and gives the secret ones to the redactor.
func (s *session) provide(variables []scaffold.Variable) {
	values := map[string]string{}
	for _, variable := range variables {
		if values[variable.Name] = variable.Value; variable.Secret {
			s.redactor.Add(variable.Value)
		}
	}
	s.LookupEnv = func(name string) (string, bool) {
		if value, given := values[name]; given {
			return value, true
		}
		return os.LookupEnv(name)
	}
}

// connectDraft builds the draft's connections as a run would, from a config with no flows yet.
// With readTarget, the target is a source too, if its connector can be one.
func (s *session) connectDraft(dir string, readTarget bool) error {
	trial, err := os.MkdirTemp("", "ferry-draft-")
	if err != nil {
		return diag.NotWritten("a temporary directory", err)
	}
	defer func() { _ = os.RemoveAll(trial) }()
	if err := s.writeDraft(trial); err != nil {
		return err
	}
	flow := &config.Flow{From: []config.From{{Connection: s.draft.Source.Name}}, Sink: config.Name{Value: s.draft.Target.Name}}
	if readTarget {
		flow.From = append(flow.From, config.From{Connection: s.draft.Target.Name})
	}
	s.draft.trial, err = s.connectWithoutFlows(trial, dir, flow, errors.Join(s.draft.Source.Incomplete, s.draft.Target.Incomplete))
	return err
}

// connectWithoutFlows loads a generated config from the temporary directory trial, as if it were in dir. The config
// has no flows yet, so flow says which connections to build. incomplete, if set, says what their URLs lack, and is
// reported in place of the config's errors.
func (s *session) connectWithoutFlows(trial, dir string, flow *config.Flow, incomplete error) (*config.Config, error) {
	cfg, problems := config.Load(trial, config.Options{Registry: s.app.Connectors, LookupEnv: s.LookupEnv, Redactor: s.redactor})
	cfg.Dir, cfg.Flows = dir, []*config.Flow{flow}
	var unbuilt diag.List
	s.Connections, unbuilt = connect.Build(cfg, s.app.Connectors, s.workDir(), s.redactor)
	if problems.Add(unbuilt...); !problems.HasErrors() {
		return cfg, nil
	}
	if incomplete != nil {
		return nil, usage(incomplete)
	}
	problems = slices.DeleteFunc(problems, func(d diag.Diagnostic) bool { return d.Code == diag.NoFlows }) // they come later
	for i, problem := range problems {
		if problem.Severity == diag.Error && problem.Code != diag.Bug {
			problems[i].Code = diag.Usage
		}
	}
	return nil, placeless(problems)
}

func (s *session) discoverDraft(ctx context.Context, filter scaffold.Filter) error {
	defer s.Progress.Start("discovering and inferring types", "", 0).End()
	source := s.Connections.Get(s.draft.Source.Name)
	lister, ok := source.Source.(core.Lister)
	if !ok {
		return diag.List{diag.New(diag.SourceRefused, diag.Position{}, "the %s connector can't list what a source holds", source.Manifest.Type).
			WithHelp("write the flows by hand")}
	}
	listings, err := lister.List(ctx)
	if err != nil {
		return diag.List{source.Explain(diag.PlanFailed, err)}
	}
	if len(listings) == 0 {
		return diag.List{diag.New(diag.SourceRefused, diag.Position{}, "there is nothing to copy: the source (%s) has no tables or collections", source.Description).
			WithHelp("check the database's name in --from, and that this user may see what it holds")}
	}
	var views []core.Listing
	if s.draft.listings, views, err = filter.Pick(listings); err != nil {
		return usage(err)
	}
	if s.draft.Carry {
		s.draft.listings = s.draft.LeaveUnpicked(listings, s.draft.listings, views)
	} else if len(views) > 0 {
		s.log.Info("leaving out " + scaffold.CountKinds(views) + "; --views would copy their rows")
	}
	requests := make([]core.EntityRequest, len(s.draft.listings))
	for i, listing := range s.draft.listings {
		requests[i] = core.EntityRequest{Name: listing.Name, All: true, Live: s.draft.live}
	}
	if s.draft.entities, err = source.Source.Discover(ctx, requests); err == nil {
		return nil
	}
	refusal, ok := errors.AsType[core.Refusal](err)
	if !ok {
		return diag.List{source.Explain(diag.PlanFailed, err)}
	}
	var problems diag.List
	for _, problem := range refusal {
		problem.Help = strings.TrimPrefix(problem.Help+"\n--exclude leaves a table out, and --set source.OPTION=VALUE sets an option", "\n")
		problems.Add(plan.Diagnose(diag.SourceRefused, diag.Position{}, problem))
	}
	return problems
}

// writeDraft writes the draft's files, or none of them, and overwrites nothing.
func (s *session) writeDraft(dir string) error {
	var written []string
	for name, content := range s.draft.Files(s.app.Connectors, s.draft.listings, s.draft.entities) {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err := createFile(path, content); err != nil {
			for _, path := range append(written, filepath.Join(dir, "flows"), filepath.Join(dir, "schemas")) {
				_ = os.Remove(path)
			}
			return diag.NotWritten("the config", err)
		}
		written = append(written, path)
	}
	return nil
}

func createFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
