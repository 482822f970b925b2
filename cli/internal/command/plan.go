package command

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/report"
	"github.com/ferry-migrate/ferry/core"
)

type paramFlags struct {
	Param map[string]string `placeholder:"NAME=VALUE" mapsep:"none" help:"Override one of the config's params. Repeatable."`
}

type validateCommand struct {
	paramFlags
}

func (c *validateCommand) Run(s *session) error {
	if err := s.validate(engine.Overrides{Params: c.Param}); err != nil {
		return err
	}
	valid := struct {
		Name        string `json:"name"`
		Connections int64  `json:"connections"`
		Flows       int64  `json:"flows"`
		Hash        string `json:"config_hash"`
	}{s.Config.Name, int64(len(s.Config.Connections)), int64(len(s.Config.Flows)), s.Config.Hash()}
	return s.result("valid", valid, func(w io.Writer) {
		_, _ = fmt.Fprintf(w, "the config is valid: %s, %s\n", report.Plural(valid.Connections, "connection"), report.Plural(valid.Flows, "flow"))
	})
}

type leaveFlags struct {
	LeaveBehind []string `placeholder:"KIND|GLOB" sep:"none" help:"Don't bring this to the target: a kind, such as indexes, or qualified names. Repeatable."`
}

type modeFlag struct {
	Mode *string `enum:"insert,append,upsert,replace,sync" placeholder:"MODE" help:"What every flow does about rows that a target has: insert (refuse), append, upsert, replace or sync."`
}

// mode is "" if the flag was not given.
func (f modeFlag) mode() core.Mode {
	if f.Mode == nil {
		return ""
	}
	return core.Mode(*f.Mode)
}

// planFlags are what `plan` and `run` share.
type planFlags struct {
	paramFlags
	leaveFlags
	Flow []string `placeholder:"NAME" sep:"none" help:"Take only this flow. Repeatable."`
	modeFlag
	Follow             bool `xor:"live" help:"Keep the target current after the load, until it is cut over."`
	AsOfStart          bool `xor:"live" help:"Verify against the snapshot that the run reads, not the source as it is at the end."`
	RequireExactlyOnce bool `help:"Refuse a flow whose rows and progress can't commit together."`
	ReuseIDs           bool `name:"reuse-ids" help:"Take the rows that have ids from an id_for map for ferry's own."`
}

func (f planFlags) overrides() engine.Overrides {
	return engine.Overrides{Params: f.Param, Mode: f.mode()}
}

// words spells the flags again.
func (f planFlags) words() (words []string) {
	for _, name := range slices.Sorted(maps.Keys(f.Param)) {
		words = append(words, "--param", name+"="+f.Param[name])
	}
	for _, flow := range f.Flow {
		words = append(words, "--flow", flow)
	}
	for _, entry := range f.LeaveBehind {
		words = append(words, "--leave-behind", entry)
	}
	if f.Mode != nil {
		words = append(words, "--mode", *f.Mode)
	}
	if f.Follow {
		words = append(words, "--follow")
	}
	if f.AsOfStart {
		words = append(words, "--as-of-start")
	}
	if f.RequireExactlyOnce {
		words = append(words, "--require-exactly-once")
	}
	if f.ReuseIDs {
		words = append(words, "--reuse-ids")
	}
	return words
}

// planOptions turns the flags into the engine's terms, and keeps them for the commands that are suggested.
func (s *session) planOptions(flags planFlags, noVerify bool) engine.PlanOptions {
	s.planArgs = flags.words()
	return engine.PlanOptions{
		Options:  plan.Options{Flows: flags.Flow, LeaveBehind: flags.LeaveBehind, RequireExactlyOnce: flags.RequireExactlyOnce, NoVerify: noVerify, AsOfStart: flags.AsOfStart, Follow: flags.Follow, Known: s.draft.known()},
		ReuseIDs: flags.ReuseIDs, Generated: s.draft != nil,
	}
}

// mostDetailedFlows is how many flows a plan may have, and still show them in full unasked.
const mostDetailedFlows = 5

type planCommand struct {
	planFlags
	Detail bool `help:"Show every flow's columns and DDL, however many flows there are."`
}

func (c *planCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(c.overrides()); err != nil {
		return err
	}
	p, err := s.Plan(ctx, s.planOptions(c.planFlags, true))
	if err != nil {
		return err
	}
	shown := struct {
		Name    string                `json:"name"`
		Hash    string                `json:"config_hash"`
		Flows   []report.PlannedFlow  `json:"flows"`
		Maps    []report.PlannedMap   `json:"id_maps,omitempty"`
		Carries []report.PlannedCarry `json:"carry,omitempty"`
		Unread  []plan.Unread         `json:"unread,omitempty"`
	}{p.Name, p.ConfigHash, report.Planned(p), report.PlannedMaps(p, s.Config.Runtime.State.Connection.Value, shortPath(s.Connections.StateFile)), report.PlannedCarries(p), p.Unread}
	return s.result("plan", shown, func(w io.Writer) {
		detailed := c.Detail || len(shown.Flows) <= max(mostDetailedFlows, len(c.Flow))
		report.WritePlan(w, p.Name, shown.Flows, detailed)
		report.WriteUnread(w, shown.Unread)
		report.WriteMaps(w, shown.Maps)
		report.WriteCarries(w, p, c.Detail)
		if !detailed {
			_, _ = fmt.Fprintln(w, "\nfor columns and DDL, add --flow NAME, or --detail for every flow")
		}
	})
}
