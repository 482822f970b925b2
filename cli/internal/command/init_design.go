package command

import (
	"context"
	"errors"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/profile"
	"github.com/ferry-migrate/ferry/cli/internal/scaffold"
	"github.com/ferry-migrate/ferry/core"
)

// designFlags have `init` design its flows from a profile of the source.
type designFlags struct {
	Fit    bool    `help:"Map the source onto the tables that the target already has."`
	Names  *string `enum:"keep,snake" placeholder:"STYLE" help:"Normalize, with references, maps and trees, and spell names so: keep or snake."`
	IDs    *string `name:"ids" enum:"keep,bigint" placeholder:"TYPE" help:"Normalize, with references, maps and trees, and give keys this type: keep or bigint."`
	Sample int64   `placeholder:"N" help:"With --fit, --names or --ids, profile only this many records of each table."`
}

func (f designFlags) remodels() bool { return f.Names != nil || f.IDs != nil }

// apply checks the flags, and passes them on to the draft's.
func (f designFlags) apply(draft *draftFlags) error {
	switch {
	case f.Fit && f.remodels():
		return errors.New("--fit takes its names and ids from the target's tables, so leave out --names and --ids")
	case f.Sample < 0:
		return errors.New("--sample can't be negative")
	case f.Sample > 0 && !f.Fit && !f.remodels():
		return errors.New("--sample needs --fit, --names or --ids")
	}
	draft.design, draft.Normalize = f, draft.Normalize || f.Fit || f.remodels()
	return nil
}

func (s *session) designDraft(ctx context.Context, flags designFlags) error {
	d := s.draft
	switch {
	case flags.Fit:
		listings, tables, err := s.discoverTarget(ctx)
		if err != nil {
			return err
		}
		seen, err := s.profileDraft(ctx, flags.Sample)
		if err != nil {
			return err
		}
		if err := d.Fit(d.listings, d.entities, seen, listings, tables); err != nil {
			return diag.List{diag.New(diag.TargetRefused, diag.Position{}, "%v", err).WithHelp("check --to; without --fit, ferry creates the tables")}
		}
	case flags.remodels():
		seen, err := s.profileDraft(ctx, flags.Sample)
		if err != nil {
			return err
		}
		is := func(flag *string, value string) bool { return flag != nil && *flag == value }
		d.Remodel(d.listings, d.entities, seen, scaffold.Style{SnakeNames: is(flags.Names, "snake"), IntegerIDs: is(flags.IDs, "bigint")})
	}
	return nil
}

func (s *session) profileDraft(ctx context.Context, sample int64) (*profile.Profile, error) {
	var names []string
	for _, listing := range s.draft.listings {
		names = append(names, listing.Name)
	}
	s.Config = s.draft.trial // for its limits
	return s.Profile(ctx, s.Connections.Get(s.draft.Source.Name), names, sample)
}

// discoverTarget describes the tables that the target has, less those that this user may not read.
func (s *session) discoverTarget(ctx context.Context) ([]core.Listing, []core.Entity, error) {
	target := s.Connections.Get(s.draft.Target.Name)
	refuse := func(format string, args ...any) error {
		return diag.List{diag.New(diag.TargetRefused, diag.Position{}, format, args...).WithHelp("without --fit, ferry creates the tables")}
	}
	lister, ok := target.Source.(core.Lister)
	if !ok {
		return nil, nil, refuse("the %s connector can't list a target's tables", target.Manifest.Type)
	}
	listings, err := lister.List(ctx)
	for listings = slices.DeleteFunc(listings, func(listing core.Listing) bool { return listing.View }); err == nil && len(listings) > 0; {
		requests := make([]core.EntityRequest, len(listings))
		for i, listing := range listings {
			requests[i] = core.EntityRequest{Name: listing.Name, All: true}
		}
		var tables []core.Entity
		if tables, err = target.Source.Discover(ctx, requests); err == nil {
			if tables[0].Schemaless {
				return nil, nil, refuse("--fit needs tables with columns, and the target (%s) has collections", target.Description)
			}
			return listings, tables, nil
		}
		refusal, _ := errors.AsType[core.Refusal](err)
		for _, problem := range refusal {
			if i := slices.IndexFunc(listings, func(listing core.Listing) bool { return listing.Name == problem.Subject }); i >= 0 {
				s.log.Warn("leaving out the target's `" + problem.Subject + "`: " + problem.Message)
				listings, err = slices.Delete(listings, i, i+1), nil
			}
		}
	}
	if err != nil {
		return nil, nil, diag.List{target.Explain(diag.PlanFailed, err)}
	}
	return nil, nil, refuse("the target (%s) has no tables to fit", target.Description)
}
