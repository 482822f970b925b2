package report

import "fmt"

// The graph has three columns of boxes: sources, flows and targets.
const (
	graphRow             = 30
	boxWidth, boxHeight  = 250, 22
	flowsAt, targetsAt   = 350, 700
	graphTop, graphSpace = 22, 6
)

type graph struct {
	Height int
	Boxes  []box
	// Edges and Waits are SVG paths: the way of the data, and which flow waits for which.
	Edges, Waits []string
}

type box struct {
	X, Y        int
	Label, Note string
	Class       string
}

func (r *Report) graph() graph {
	g, y := graph{}, graphTop
	flowAt := map[string]int{}
	for _, flow := range r.Flows {
		flowAt[flow.Name] = y
		class := [...]string{"idle", "good", "open", "open", "bad"}[flow.urgency()]
		g.Boxes = append(g.Boxes, box{flowsAt, y, flow.Name, string(flow.Mode) + " by " + strategyText(flow.Strategy, flow.Fallback), class})
		for i, from := range flow.From {
			g.Boxes = append(g.Boxes, box{0, y + i*graphRow, from, "", "end"})
			g.Edges = append(g.Edges, curve(boxWidth, y+i*graphRow, flowsAt, y))
		}
		for i, target := range flow.Targets {
			g.Boxes = append(g.Boxes, box{targetsAt, y + i*graphRow, flow.Sink + "." + target.Name, Plural(target.Rows, "row"), "end"})
			g.Edges = append(g.Edges, curve(flowsAt+boxWidth, y, targetsAt, y+i*graphRow))
		}
		for _, name := range flow.After {
			from, to := flowAt[name]+boxHeight-5, y+5
			bulge := min(20+(to-from)/10, flowsAt-boxWidth)
			g.Waits = append(g.Waits, fmt.Sprintf("M%d %dc%d 0 %d %d 0 %d", flowsAt, from, -bulge, -bulge, to-from, to-from))
		}
		y += graphRow * max(len(flow.From), len(flow.Targets))
	}
	g.Height = y + graphSpace
	return g
}

// curve joins the middles of two boxes' sides.
func curve(x1, y1, x2, y2 int) string {
	half := (x2 - x1) / 2
	return fmt.Sprintf("M%d %dc%d 0 %d %d %d %d", x1, y1+boxHeight/2, half, half, y2-y1, x2-x1, y2-y1)
}
