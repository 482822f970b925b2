package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// PlannedFlow is a flow as `plan` shows it.
type PlannedFlow struct {
	Name          string          `json:"name"`
	From          string          `json:"from"`
	EstimatedRows int64           `json:"estimated_rows"`
	Sink          string          `json:"sink"`
	Mode          core.Mode       `json:"mode"`
	Strategy      core.Strategy   `json:"strategy"`
	Fallback      string          `json:"fallback,omitempty"`
	After         []string        `json:"after,omitempty"`
	Pushed        []string        `json:"pushed_down,omitempty"`
	Kept          []string        `json:"filtered_by_ferry,omitempty"`
	Joins         []string        `json:"joins,omitempty"`
	Mixed         []MixedField    `json:"mixed_fields,omitempty"`
	Targets       []PlannedTarget `json:"targets"`
	// Following is set under --follow.
	Following *PlannedFollowing `json:"following,omitempty"`
}

// MixedField is a field in which several types were seen, with their counts.
type MixedField struct {
	Path string           `json:"path"`
	Seen map[string]int64 `json:"seen"`
}

// PlannedTarget is a target as `plan` shows it.
type PlannedTarget struct {
	Name    string          `json:"name"`
	Exists  bool            `json:"exists"`
	HadRows bool            `json:"has_rows"`
	Key     []string        `json:"key,omitempty"`
	Columns []PlannedColumn `json:"columns"`
	Before  []string        `json:"before,omitempty"`
	After   []string        `json:"after,omitempty"`
	Notes   []string        `json:"notes,omitempty"`
	// lost has the rules that the target loses. Notes has one for each, which the text groups.
	lost []plan.LostRule
}

// PlannedColumn is a target's column. Native means that it travels as the system's own bytes.
type PlannedColumn struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Native bool   `json:"native"`
}

// Planned describes a plan's flows, in their order.
func Planned(p *plan.Plan) []PlannedFlow {
	flows := make([]PlannedFlow, len(p.Flows))
	for i, flow := range p.Flows {
		mainSource := flow.MainSource()
		flows[i] = PlannedFlow{
			Name: flow.Name, From: mainSource.Connection + "." + mainSource.Entity.Name, EstimatedRows: mainSource.Entity.Rows,
			Sink: flow.Sink, Mode: flow.AskedMode(), Strategy: flow.Strategy, Fallback: flow.Fallback, After: flow.After,
			Mixed: mixedFields("", mainSource.Entity.Fields),
		}
		if p.Follow {
			flows[i].Following = plannedFollowing(flow)
		}
		flows[i].Pushed, flows[i].Kept = flow.Where()
		for j, join := range flow.Program.Joins() {
			method := "looked up"
			if join.Staged {
				method = "staged on disk"
			}
			flows[i].Joins = append(flows[i].Joins, fmt.Sprintf("%s (%s.%s) is %s: %s", join.Alias, join.Connection, join.Entity, method, join.Reason))
			read := slices.DeleteFunc(slices.Clone(flow.Sources[j+1].Entity.Fields), func(field core.Field) bool {
				return !slices.ContainsFunc(flow.Program.SelectionsOf(j+1), func(s core.Selection) bool { return len(s.Path) == 0 || s.Path[0] == field.Name })
			})
			flows[i].Mixed = append(flows[i].Mixed, mixedFields(join.Alias+".", read)...)
		}
		for _, target := range flow.Targets {
			flows[i].Targets = append(flows[i].Targets, plannedTarget(target, flow.LostRules))
		}
	}
	return flows
}

func plannedTarget(target core.TargetPlan, lost []plan.LostRule) PlannedTarget {
	planned := PlannedTarget{
		Name: target.Spec.Name, Exists: target.Exists, HadRows: target.HadRows, Key: target.Key,
		Before: target.Before, After: target.After, Notes: slices.Clone(target.Notes),
		lost: slices.DeleteFunc(slices.Clone(lost), func(rule plan.LostRule) bool { return rule.Target != target.Spec.Name }),
	}
	if (target.Spec.Mode == core.ModeReplace || target.Spec.Mode == core.ModeSync) && target.HadRows && target.Spec.Filtered {
		planned.Notes = append(planned.Notes, "all its old rows go, also those that `where:` leaves out")
	}
	for _, column := range target.Columns {
		typeName := cmp.Or(column.Declared, plan.TypeName(column.Type, column.Native))
		planned.Columns = append(planned.Columns, PlannedColumn{Name: column.Name, Type: typeName, Native: column.Native != nil})
	}
	return planned
}

func mixedFields(prefix string, fields []core.Field) (mixed []MixedField) {
	for _, field := range fields {
		path := prefix + field.Name
		for inner := &field; inner != nil; inner, path = inner.Elem, path+"[]" {
			if len(inner.Seen) > 1 {
				mixed = append(mixed, MixedField{Path: path, Seen: inner.Seen})
			}
			mixed = append(mixed, mixedFields(path+".", inner.Fields)...)
		}
	}
	return mixed
}

// strategyMeanings say why a partition that is repeated under each strategy is still written once.
var strategyMeanings = map[core.Strategy]string{
	core.TxnWithState:              "rows and progress commit in one transaction",
	core.DeletePartitionThenInsert: "a repeat finds or removes what an earlier attempt wrote",
	core.UpsertByKey:               "writing a row twice gives the same row",
	core.StagingSwap:               "rows are staged, and then swapped in",
	core.CompareThenWrite:          "only rows that differ are written",
	core.ClaimThenSend:             "each request is noted before it is sent",
}

func strategyText(strategy core.Strategy, fallback string) string {
	if fallback == "" {
		return string(strategy)
	}
	return fmt.Sprintf("%s (%s)", strategy, fallback)
}

// PlannedMap says where an id_for map is kept.
type PlannedMap struct {
	Name string `json:"name"`
	// Connection is empty if the state is in File.
	Connection string `json:"connection,omitempty"`
	File       string `json:"file,omitempty"`
	// OnTarget means that a flow writes to that connection.
	OnTarget bool `json:"on_target"`
}

// PlannedMaps describes a plan's id_for maps, which are with its state: in a connection, or else in a file.
func PlannedMaps(p *plan.Plan, connection, file string) (planned []PlannedMap) {
	for _, name := range slices.Sorted(maps.Keys(p.IDMaps)) {
		planned = append(planned, PlannedMap{Name: name, Connection: connection, File: file, OnTarget: len(p.Into(connection)) > 0})
	}
	return planned
}

// WriteMaps says where the maps are, since they hold their keys. They are all in one place.
func WriteMaps(w io.Writer, planned []PlannedMap) {
	if len(planned) == 0 {
		return
	}
	var names []string
	for _, m := range planned {
		names = append(names, m.Name)
	}
	place := "the file " + planned[0].File
	if planned[0].Connection != "" {
		place = "the database of `" + planned[0].Connection + "`"
	}
	if planned[0].OnTarget {
		place += ", beside the loaded rows"
	}
	line := LinePrinter(w)
	line("")
	line("id_for maps: %s", strings.Join(names, ", "))
	line("  they hold the source's keys unmasked, and are kept in %s", place)
}

// WritePlan prints a plan: a summary, the flows in their order, and then each flow in detail or
// only what is worth knowing about it.
func WritePlan(w io.Writer, name string, flows []PlannedFlow, detailed bool) {
	var records, targets int64
	var states, strategies, changes tally
	rows := [][]string{{"flow", "from", "records", "to"}}
	for _, flow := range flows {
		row := []string{flow.Name, flow.From, humanize.Comma(flow.EstimatedRows)}
		top := len(rows)
		for _, target := range flow.Targets {
			rows, row = append(rows, append(row, flow.Sink+"."+target.Name)), []string{"", "", ""}
			states.add(target.state())
		}
		if flow.Following != nil {
			changes.add(flow.Following.label())
			rows[0] = append(rows[0][:4], "changes")
			for i, label := top, flow.Following.label(); i < len(rows); i, label = i+1, "" {
				rows[i] = append(rows[i], label)
			}
		}
		records, targets = records+flow.EstimatedRows, targets+int64(len(flow.Targets))
		strategies.add(string(flow.Mode) + " by " + strategyText(flow.Strategy, flow.Fallback))
	}
	_, _ = fmt.Fprintf(w, "%s: %s, %s, about %s\n", diag.Printable(name), Plural(int64(len(flows)), "flow"), Plural(targets, "target"), Plural(records, "record"))
	if len(flows) == 0 {
		return
	}
	_, _ = fmt.Fprintf(w, "  targets: %s\n  flows: %s\n", states.join(", "), diag.Printable(strategies.join("; ")))
	for _, strategy := range slices.Sorted(maps.Keys(strategyMeanings)) {
		if slices.ContainsFunc(flows, func(flow PlannedFlow) bool { return flow.Strategy == strategy }) {
			_, _ = fmt.Fprintf(w, "    %s: %s\n", strategy, strategyMeanings[strategy])
		}
	}
	if changes.texts != nil {
		_, _ = fmt.Fprintf(w, "  changes: %s\n", changes.join("; "))
	}
	_, _ = fmt.Fprintln(w)
	WriteTable(w, rows)
	for _, flow := range flows {
		var body strings.Builder
		if detailed && len(strategies.texts) > 1 { // otherwise the summary has said it
			LinePrinter(&body)("  strategy: %s", strategyText(flow.Strategy, flow.Fallback))
		}
		if flow.write(&body, detailed); body.Len() > 0 {
			_, _ = fmt.Fprintf(w, "\nflow %s\n%s", diag.Printable(flow.Name), body.String())
		}
	}
	if !detailed {
		writeNotes(w, flows)
	}
}

// writeNotes says each note once, with the targets that it is about.
func writeNotes(w io.Writer, flows []PlannedFlow) {
	about := map[string][]string{}
	for _, flow := range flows {
		for _, target := range flow.Targets {
			for _, note := range target.briefNotes() {
				about[note] = append(about[note], target.Name)
			}
		}
	}
	for i, note := range slices.Sorted(maps.Keys(about)) {
		if i == 0 {
			_, _ = fmt.Fprintln(w, "\nnotes")
		}
		targets := about[note][0]
		if others := len(about[note]) - 1; others > 0 {
			targets += " and " + humanize.Comma(int64(others)) + " more"
		}
		_, _ = fmt.Fprintln(w, " ", diag.Printable(note+" ("+targets+")"))
	}
}

// tally counts texts, and keeps them in the order in which they first came.
type tally struct {
	texts  []string
	counts []int64
}

func (c *tally) add(text string) {
	if i := slices.Index(c.texts, text); i >= 0 {
		c.counts[i]++
	} else {
		c.texts, c.counts = append(c.texts, text), append(c.counts, 1)
	}
}

func (c *tally) join(separator string) string {
	parts := make([]string, len(c.texts))
	for i, text := range c.texts {
		parts[i] = humanize.Comma(c.counts[i]) + " " + text
	}
	return strings.Join(parts, separator)
}

func (t PlannedTarget) state() string {
	switch {
	case t.HadRows:
		return "with rows"
	case t.Exists:
		return "empty"
	default:
		return "new"
	}
}

func (f PlannedFlow) write(w io.Writer, detailed bool) {
	line := LinePrinter(w)
	if f.Following != nil && (detailed || f.Following.Coverage != core.ByKey) {
		line("  %s: %s", f.Following.label(), f.Following.Reason)
	}
	if len(f.After) > 0 {
		line("  after: %s", strings.Join(f.After, ", "))
	}
	for _, condition := range f.Pushed {
		line("  where, in the source: %s", condition)
	}
	for _, condition := range f.Kept {
		line("  where, in ferry: %s", condition)
	}
	for _, join := range f.Joins {
		line("  join: %s", join)
	}
	for _, field := range f.Mixed {
		var seen []string
		for _, name := range slices.Sorted(maps.Keys(field.Seen)) {
			seen = append(seen, name+" "+humanize.Comma(field.Seen[name]))
		}
		line("  mixed: %s (%s)", field.Path, strings.Join(seen, ", "))
	}
	if !detailed {
		return
	}
	for _, target := range f.Targets {
		line("  target %s (%s)", target.Name, target.state())
		if target.Exists || len(target.Before) == 0 { // otherwise the DDL shows them
			var columns [][]string
			for _, column := range target.Columns {
				columns = append(columns, []string{"    " + column.Name, column.Type})
			}
			WriteTable(w, columns)
		}
		for i, statements := range [][]string{target.Before, target.After} {
			if len(statements) > 0 {
				line("    -- %s the load", [...]string{"before", "after"}[i])
			}
			for text := range strings.Lines(strings.Join(statements, "\n")) {
				line("    %s", strings.TrimSuffix(text, "\n"))
			}
		}
		target.writeNotes(w)
	}
}
