package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ferry-migrate/ferry/cli/internal/config"
	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
	"github.com/ferry-migrate/ferry/core"
)

// Tied returns the flows whose rows are settled together under a name, in the order of their names.
func (p *Plan) Tied(tie string) []*Flow {
	flows := p.flowsWhere(func(flow *Flow) bool { return flow.Tie == tie })
	slices.SortFunc(flows, func(a, b *Flow) int { return cmp.Compare(a.Name, b.Name) })
	return flows
}

// picksWinners reports whether a key of the flow's targets may go to one of several records.
func (f *Flow) picksWinners() bool {
	return f.Shared || slices.ContainsFunc(f.Config.To, func(to *config.Target) bool { return to.Dedupe != nil })
}

// policiesOf lists a flow's policies, for a resume to compare.
func policiesOf(flow *config.Flow) (policies []string) {
	for _, to := range flow.To {
		if to.Shared {
			policies = append(policies, to.Name.Value+" shared")
		}
		if to.Dedupe != nil {
			policies = append(policies, to.Name.Value+" dedupe")
		}
		for i, column := range to.Columns {
			if from, origin := shape.NulledOrigin(flow, to, &to.Columns[i]); origin != nil {
				policies = append(policies, fmt.Sprintf("%s.%s copies %s.%s", to.Name.Value, column.Name.Value, from.Name.Value, origin.Name.Value))
			}
			if column.Refers() {
				policies = append(policies, fmt.Sprintf("%s.%s %q %q", to.Name.Value, column.Name.Value, column.References.Value, column.OnOrphan.Value))
			}
		}
	}
	return policies
}

func (r *restorer) matchPolicies(context.Context) {
	for _, flow := range r.Flows {
		if !slices.Equal(flow.Policies, policiesOf(flow.Config)) {
			r.problems.Add(diag.New(diag.ConfigChanged, flow.Config.Name.At, "flow `%s` has another `references`, `on_orphan`, `dedupe` or shared target than the run began with", flow.Name).
				WithHelp("start a new run, with `--mode sync` if the targets have rows"))
		}
	}
}

// tie joins the flows that have policies with those that they refer to, and with all that change together with any of them.
func (p *planner) tie(context.Context) {
	join := func(flow, other *Flow) {
		if other.Tie == "" {
			other.Tie = other.Name
		}
		for _, member := range p.Tied(other.Tie) {
			member.Tie = flow.Tie
		}
	}
	for _, flow := range p.Flows {
		if flow.Tie == "" && len(flow.Policies) > 0 {
			flow.Tie = flow.Name
		}
		for _, partner := range p.Partners(flow)[1:] {
			join(flow, partner)
		}
		for _, link := range flow.Links {
			if link.Outside == nil && !p.waitsToReadBack(flow, link) {
				join(flow, p.Writer(flow.Sink, link.To))
			}
		}
	}
	for _, flow := range p.Flows {
		if flow.Tie != "" && flow.Group != "" {
			for _, other := range p.InGroup(flow.Group) {
				join(flow, other)
			}
		}
	}
	for _, flow := range p.Flows {
		p.planReadingBack(flow)
	}
	for _, flow := range p.Flows {
		if flow.Tie != "" {
			p.checkTied(flow)
			flow.findUniques()
		}
		p.waitForTies(flow)
	}
	if !p.problems.HasErrors() && !p.options.ReadOnly {
		p.sortFlows()
	}
}

// waitForTies makes a flow that waits for a tied one wait for them all, since the last to finish may mend the others' rows.
func (p *planner) waitForTies(flow *Flow) {
	for _, name := range flow.After {
		if tie := p.Flow(name).Tie; tie != "" && tie != flow.Tie {
			for _, member := range p.Tied(tie) {
				if !p.waits(member, flow, map[*Flow]bool{}) {
					flow.waitFor(member.Name)
				}
			}
		}
	}
}

// checkTied refuses a flow whose rows could not be settled before the load, or mended after it.
func (p *planner) checkTied(flow *Flow) {
	const why = "flow `%s` is tied to other records by `references`, `on_orphan`, `dedupe` or a shared target, "
	sink, mainSource := p.connections.Get(flow.Sink), flow.MainSource().Entity
	_, changes := sink.Sink.(core.Changer)
	switch {
	case len(p.ChangedFor(flow)) > 0 && !p.options.ReadOnly, flow.FedBy() != "":
		p.refusePolicy(flow.Config.Name.At, "run the flow that writes it first, and then the others, with --flow", why+"so it can't read what the run has yet to write", flow.Name)
	case len(mainSource.Key) == 0 && flow.picksWinners():
		p.refusePolicy(flow.Config.From[0].At, "read a source that has a key: a table with a primary key, or a collection or view whose `_id` does not repeat",
			"`%s` has no unique key, which flow `%s` needs to choose among records that give the same row", mainSource.Name, flow.Name)
	case p.options.ReadOnly:
	case !changes:
		p.refusePolicy(flow.Config.Sink.At, "filter the rows with `where:` and joins instead", why+"which the %s connector can't honour", flow.Name, sink.Manifest.Type)
	case flow.HoldsOthers() && p.Repairs(flow):
		p.checkAmongOthers(flow)
	}
	for t, to := range flow.Config.To {
		target := &flow.Targets[t]
		if flow.Mode == core.ModeUpsert && !p.options.ReadOnly && sharesChildren(flow, t) {
			p.refusePolicy(to.Name.At, "use `mode: sync`", "with `dedupe` or a shared target, an upsert can't tell which record's children to replace in `%s`", to.Name.Value)
		}
		if to.Dedupe != nil && len(target.Key) == 0 {
			p.refusePolicy(to.Dedupe.At, "add `key:`", "`%s` has no key to dedupe by", to.Name.Value)
		}
		if (to.Dedupe != nil || to.Shared) && slices.ContainsFunc(target.Columns, func(column core.Column) bool { return column.Loose && slices.Contains(target.Key, column.Name) }) {
			p.refusePolicy(to.Name.At, "use a key that compares exactly", "different texts can be equal in the key of `%s`, so ferry can't tell which rows share one", to.Name.Value)
		}
		for _, reference := range target.References {
			parent := flow.TargetIndex(reference.Target)
			if !reference.Enforced || parent < 0 || flow.Mode == core.ModeSync {
				continue
			}
			if flow.Config.To[parent].Dedupe != nil || flow.Linked(t, reference) && !ToOwnParent(target.Spec, reference) {
				p.refusePolicy(Place(flow, to.Name.Value, reference.Columns[0]), "use `mode: sync`",
					"the foreign key from `%s` to `%s` is enforced during the load, and a row could come before the one that it refers to", to.Name.Value, reference.Target)
			}
		}
	}
}
