package connect

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/apihost"
	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/core"
	"github.com/ferry-migrate/ferry/registry"
)

// host wraps an API connector's pager as a source and its sender as a sink. It also checks that the flows ask only
// for what the connector declares.
func (s *Set) host(cfg *config.Config, c *Connection) (problems diag.List) {
	operations := map[string]registry.Operation{}
	for _, flow := range cfg.Flows {
		if flow.Sink.Value != c.Name {
			continue
		}
		if c.Sender != nil {
			problems.Add(c.checkSends(flow)...)
		}
		for _, target := range flow.To {
			operations[target.Name.Value] = operationOf(target)
			if c.Sender != nil {
				problems.Add(c.checkMapping(target)...)
			} else if target.Operation.Value != "" {
				problems.Add(diag.New(diag.BadOperation, target.Operation.At, "`operation` is for a target in an API, and `%s` is a %s connection", c.Name, c.Manifest.Type).
					WithHelp("use the flow's `mode`"))
			}
		}
	}
	endpoints := c.APIEndpoints()
	if len(endpoints) == 0 {
		return problems
	}
	pacer := apihost.NewPacer(s.Hosts, c.Name, *c.Manifest.API, endpoints[0].Limits())
	if c.Pager != nil {
		c.Source = apihost.NewSource(pacer, c.Pager)
	}
	if c.Sender != nil {
		c.Sink = apihost.NewSink(pacer, c.Sender, operations)
	}
	return problems
}

// APIEndpoints returns the connection's sender and pager, or nothing if it is not to an API.
func (c *Connection) APIEndpoints() (endpoints []registry.Driver) {
	if c.Sender != nil {
		endpoints = append(endpoints, c.Sender)
	}
	if c.Pager != nil {
		endpoints = append(endpoints, c.Pager)
	}
	return endpoints
}

func operationOf(target *config.Target) registry.Operation {
	return cmp.Or(registry.Operation(target.Operation.Value), registry.Create)
}

// checkSends refuses what would need a rollback or a read-back.
func (c *Connection) checkSends(flow *config.Flow) (problems diag.List) {
	const whole = "an API can't take a record's requests all or none, so each record may give only one"
	if flow.Mode != core.ModeInsert && flow.Mode != core.ModeAppend {
		problems.Add(diag.New(diag.BadOperation, flow.ModeAt, "`%s` is an API, which can't %s", c.Name, flow.Mode).
			WithHelp("leave `mode` out, and give the target `operation: create`, `update` or `delete`"))
	}
	if len(flow.To) > 1 {
		problems.Add(diag.New(diag.BadOperation, flow.To[1].Name.At, whole).WithHelp("give each target a flow of its own, in order with `depends_on`"))
	} else if len(flow.To) == 1 && flow.To[0].Unnest != nil {
		problems.Add(diag.New(diag.BadOperation, flow.To[0].Name.At, whole).WithHelp("unnest into a table first, and send from that"))
	}
	if len(flow.Expect) > 0 {
		problems.Add(diag.New(diag.BadOperation, flow.Expect[0].Name.At, "`expect` is checked against what is read back, and `%s` is an API", c.Name))
	}
	return problems
}

func (c *Connection) checkMapping(target *config.Target) (problems diag.List) {
	name := target.Name
	mapping, err := c.Sender.Mapping(name.Value)
	if refusal, ok := errors.AsType[core.Refusal](err); ok {
		for _, problem := range refusal {
			problems.Add(diag.New(diag.BadOperation, name.At, "%s", problem.Message).WithHelp("%s", problem.Help).Suggesting(name.Value, problem.Candidates))
		}
		return problems
	}
	if err == nil {
		err = mapping.Check(*c.Manifest.API)
	}
	if err != nil {
		return diag.List{diag.New(diag.Bug, name.At, "the %s connector could not map `%s`: %v", c.Manifest.Type, name.Value, err)}
	}
	if operation := operationOf(target); !slices.Contains(mapping.Operations, operation) {
		help := "its operations are: " + strings.Trim(fmt.Sprint(mapping.Operations), "[]")
		if mapping.Identity == "" && operation != registry.Create {
			help += "; it has no identity by which to address an object"
		}
		return diag.List{diag.New(diag.BadOperation, cmp.Or(target.Operation.At, name.At), "`%s` in `%s` can't %s", name.Value, c.Name, operation).WithHelp("%s", help)}
	}
	return nil
}
