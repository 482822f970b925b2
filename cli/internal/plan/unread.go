package plan

import (
	"context"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
)

// mostUnread is how many of an entity's unread fields are named.
const mostUnread = 200

// Unread lists the fields of an entity that discovery saw and no flow reads.
type Unread struct {
	// From is the connection and the entity.
	From string `json:"from"`
	// Fields are paths, such as `items[].note`. More counts those that are not named.
	Fields []string `json:"fields"`
	More   int      `json:"more,omitempty"`
}

func (p *planner) listUnread(context.Context) { p.Unread = p.unread(p.cfg) }

// unread leaves out the entities of flows that are not in the plan, since what those read is not known.
func (p *Plan) unread(cfg *config.Config) (all []Unread) {
	var sources []Source
	readers := map[string][]shape.Reader{}
	for _, flow := range p.Flows {
		for i, source := range flow.Sources {
			if readers[source.Address] == nil {
				sources = append(sources, source)
			}
			readers[source.Address] = append(readers[source.Address], shape.Reader{Program: flow.Program, From: i})
		}
	}
	others := map[string]bool{}
	for _, flow := range cfg.Flows {
		for i := 0; i < len(flow.From) && p.Partial && p.Flow(flow.Name.Value) == nil; i++ {
			others[flow.From[i].Connection+"."+flow.From[i].Entity] = true
		}
	}
	for _, source := range sources {
		unknown := slices.ContainsFunc(readers[source.Address], func(r shape.Reader) bool { return r.Program == nil })
		from := source.Connection + "." + source.Entity.Name
		if unknown || others[from] {
			continue
		}
		if fields := shape.Unread(source.Entity, readers[source.Address]); len(fields) > 0 {
			named := min(len(fields), mostUnread)
			all = append(all, Unread{From: from, Fields: fields[:named], More: len(fields) - named})
		}
	}
	return all
}

// RewriteUnread passes each path through rewrite, since names may be data.
func RewriteUnread(all []Unread, rewrite func(string) string) []Unread {
	all = slices.Clone(all)
	for i, unread := range all {
		all[i].Fields = make([]string, len(unread.Fields))
		for f, path := range unread.Fields {
			all[i].Fields[f] = rewrite(path)
		}
	}
	return all
}
