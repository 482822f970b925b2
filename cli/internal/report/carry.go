package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/core"
)

// PlannedCarry is the move of a schema as `plan` shows it.
type PlannedCarry struct {
	From       string        `json:"from"`
	To         string        `json:"to"`
	Steps      []PlannedStep `json:"steps"`
	Notes      []string      `json:"notes,omitempty"`
	Exceptions []Exception   `json:"exceptions,omitempty"`
}

// PlannedStep is one of its steps.
type PlannedStep struct {
	Phase core.CarryPhase `json:"phase"`
	Kind  core.StepKind   `json:"kind"`
	Name  string          `json:"name"`
}

// PlannedCarries describes the schemas that a plan brings along.
func PlannedCarries(p *plan.Plan) (carries []PlannedCarry) {
	for _, c := range p.Carries {
		planned := PlannedCarry{From: c.From, To: c.To, Steps: []PlannedStep{}, Notes: c.Notes, Exceptions: addUp(c.Exceptions)}
		for _, step := range c.Steps {
			planned.Steps = append(planned.Steps, PlannedStep{step.Phase, step.Kind, step.Name})
		}
		carries = append(carries, planned)
	}
	return carries
}

// WriteCarries prints the steps of each schema, one by one or counted by kind, and what will differ from the source.
func WriteCarries(w io.Writer, p *plan.Plan, detailed bool) {
	line := LinePrinter(w)
	for _, c := range p.Carries {
		_, _ = fmt.Fprintln(w)
		line("carry %s to %s: %s", c.From, c.To, Plural(int64(len(c.Steps)), "step"))
		loaded, after, last := "as each table is loaded", "after the load", "once the rows are verified"
		if p.Follow {
			loaded, after, last = "once the run has caught up", "after that", "at cutover"
		}
		for _, phase := range []struct {
			phase core.CarryPhase
			when  string
		}{
			{core.PhaseBefore, "before the load"}, {core.PhaseKeys, "after the load"},
			{core.PhaseLoad, loaded}, {core.PhaseAfter, after}, {core.PhaseVerified, last},
		} {
			steps := slices.DeleteFunc(slices.Clone(c.Steps), func(step core.CarryStep) bool { return step.Phase != phase.phase })
			var kinds tally
			counts := map[core.StepKind]int{}
			for _, step := range steps {
				counts[step.Kind]++
			}
			for _, step := range steps {
				label := "× " + string(step.Kind)
				if counts[step.Kind] == 1 && step.Name != "" { // a kind such as "rows" says little by itself
					label += " (" + step.Name + ")"
				}
				kinds.add(label)
			}
			if len(steps) > 0 {
				line("  %s: %s", phase.when, kinds.join(", "))
			}
			for i := 0; i < len(steps) && detailed; i++ {
				line("    %s %s", steps[i].Kind, steps[i].Name)
				for text := range strings.Lines(strings.Join(steps[i].Shown, "\n")) {
					line("      %s", strings.TrimSuffix(text, "\n"))
				}
			}
		}
		for _, note := range c.Notes {
			line("  note: %s", note)
		}
		for _, e := range c.Exceptions {
			const most = 500
			detail := []rune(e.Detail)
			if len(detail) > most && !detailed {
				detail = append(detail[:most], '…')
			}
			line("  note: %s", string(detail))
		}
	}
}
