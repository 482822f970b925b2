package carry

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/registry"
)

// This file plans the carry of a run that follows its source. cutover.go does what it puts off.

// cutover says which part of a last-phase step runs while the source's writes are stopped, and which part runs after the
// application has moved.
type cutover struct {
	// Armed means that the step's scripts run while writes are stopped. Off undoes them if the cutover is given up; it is empty if
	// they do following no harm.
	Armed bool   `json:"armed,omitempty"`
	Off   string `json:"off,omitempty"`
	// Validate is what is left to do for a constraint.
	Validate string `json:"validate,omitempty"`
}

// keyIndex is the key of a table whose index a step builds.
type keyIndex struct {
	Table   string   `json:"table"`
	Columns []string `json:"columns"`
}

// waitsForCutover reports whether an item would refuse a round's rows, or act on them.
func (it *item) waitsForCutover() bool {
	return slices.Contains([]string{"FK CONSTRAINT", "CHECK CONSTRAINT", "TRIGGER", "RULE"}, it.Type) && (it.object == nil || it.object.Name != viewRule)
}

// indexes reports whether an index or a constraint is over just these columns, in all rows.
func (it *item) indexes(columns []string) bool {
	tokens := it.tokens()
	var names []string
	for i := tokens.Index("(") + 1; i > 0 && tokens.At(i).Depth > 0; i++ {
		if tokens[i].Text != "," {
			names = append(names, tokens[i].Name())
		}
	}
	return len(columns) > 0 && slices.Equal(slices.Sorted(slices.Values(names)), slices.Sorted(slices.Values(columns))) && tokens.Index("WHERE") < 0
}

// splitAtCutover says of each step of the last phase what is done in the pause. Event triggers come after all of our own DDL.
func (p *planner) splitAtCutover(drafts []*draft) {
	for _, d := range drafts {
		if d.Phase == registry.PhaseKeys {
			table := p.tablesOf(d.items[0])[0]
			d.Key = &keyIndex{Table: table.Name.SQL(), Columns: p.flows[table.Root].Key}
		}
		if d.Phase != registry.PhaseVerified {
			continue
		}
		if d.Cutover = (&cutover{Armed: true}); len(d.items) == 0 {
			continue
		}
		switch it := d.items[0]; it.Type {
		case refresh, "EVENT TRIGGER":
			d.Cutover.Armed = false
		case forcedRowSecurity:
			d.Cutover.Off = strings.TrimSuffix(it.Statements[0], "FORCE ROW LEVEL SECURITY") + "NO FORCE ROW LEVEL SECURITY"
		case "TRIGGER", "RULE":
			if it.object != nil && it.tokens().Begins("CREATE") { // the others only enable a partition's copy
				d.Cutover.Off = "DROP " + it.Type + " IF EXISTS " + it.object.Identity
			}
		case "FK CONSTRAINT", "CHECK CONSTRAINT":
			p.splitConstraint(d, it)
		}
	}
}

func (p *planner) splitConstraint(d *draft, it *item) {
	sql, tokens := it.Statements[0], it.tokens()
	add := tokens.Index("ADD", "CONSTRAINT")
	alter, name := sql[:tokens.At(add).Start], tokens.At(add+2).Text
	d.Cutover.Off = alter + "DROP CONSTRAINT IF EXISTS " + name
	switch {
	case tokens.Index("NOT", "ENFORCED") >= 0: // the server checks no row as it adds this, and refuses to validate it
	case it.Type == "FK CONSTRAINT" && p.tablesOf(it)[0].Kind == catalog.PartitionedTable && p.targetSurvey.Version < 18:
		d.Cutover.Armed = false
		p.plan.Notes = append(p.plan.Notes, fmt.Sprintf("%s is added only after the application may move, and keeps writers out while it is checked: "+
			"before version 18 a partitioned table's foreign key can't be NOT VALID", it))
	case !strings.HasSuffix(sql, " NOT VALID"):
		d.Scripts[0].SQL[slices.Index(d.Scripts[0].SQL, sql)] += " NOT VALID"
		d.Cutover.Validate = alter + "VALIDATE CONSTRAINT " + name
	}
}

// followLargeObjects plans for those that the source may get later. It reports whether they are copied.
func (p *planner) followLargeObjects(how *largeObjects, count int64) bool {
	masks := slices.ContainsFunc(p.request.Targets, func(spec registry.TargetSpec) bool { return spec.Filtered || !spec.Whole })
	othersThere := p.targetSurvey.LargeObjects && !how.Prune && p.request.Again == nil
	if p.NoLargeObjects = count == 0 && (othersThere || masks && !p.settings.AllLargeObjects); p.NoLargeObjects {
		return false
	}
	if othersThere {
		p.refuse("remove them there, or "+leaveHelp(string(registry.LargeObjects)), "the target has large objects of its own, which a cutover would replace with the source's")
	}
	how.Prune = true
	return true
}

// continuePlan keeps what must survive from the run's earlier plan. It refuses a table that the source has gained since, unless
// the target has it and a flow loads it.
func (p *planner) continuePlan() error {
	var before details
	if p.request.Again == nil || len(p.request.Again.Detail) == 0 {
		return nil
	}
	if err := json.Unmarshal(p.request.Again.Detail, &before); err != nil {
		return fmt.Errorf("reading a stored plan: %w", err)
	}
	for i, table := range p.details.ExtensionTables {
		p.details.ExtensionTables[i].Own = slices.ContainsFunc(before.ExtensionTables, func(was extensionTable) bool { return was.Own && was.Name == table.Name })
	}
	lacked := slices.DeleteFunc(p.kept(), func(it *item) bool {
		o := it.subject().object
		if o == nil || before.Digests[it.digestName()] != "" {
			return true
		}
		_, there := p.present[o.identity]
		return there
	})
	help := makingHelp(lacked)
	for _, r := range p.Relations {
		it := p.at[address{pgClass, r.OID}]
		if it == nil || it.left != "" || !r.Kind.IsTable() || slices.Contains(before.Tables, r.Name.SQL()) {
			continue
		}
		if slices.Contains(lacked, it) {
			p.refuse(help, "the target lacks the source's new table `%s`", r.Name)
			help = ""
		}
		if r.Root == r.OID && p.flows[r.OID] == nil {
			p.refuse("add a flow that copies it, or "+leaveHelp(p.leaveEntry(it)), "no flow loads the source's new table `%s`", r.Name)
		}
	}
	return nil
}

// makingHelp tells the user to make some items in the target.
func makingHelp(items []*item) string {
	if statements := shownStatements(items); statements != "" {
		return "in the target, run:\n" + statements
	}
	return "make the same change in the target"
}

// shownStatements gives the statements that make some items, but none that holds a secret. It is empty if there are too many.
func shownStatements(items []*item) string {
	const mostShown = 50
	var statements []string
	for _, it := range items {
		if !it.holdsSecrets() {
			statements = append(statements, it.Statements...)
		}
	}
	if len(statements) == 0 || len(statements) > mostShown {
		return ""
	}
	return strings.ToValidUTF8(strings.Join(statements, ";\n")+";", "?")
}

// dropOwn takes out of a survey the fences that ferry has put in the source, with their grants.
func (s *survey) dropOwn() {
	own, dropped := map[address]bool{}, map[int]bool{}
	s.Objects = slices.DeleteFunc(s.Objects, func(o *object) bool {
		named := strings.HasPrefix(o.Name, catalog.OwnPrefix) && (o.Type == "schema" || o.Type == "trigger")
		own[o.address] = named || strings.HasPrefix(o.Schema, catalog.OwnPrefix)
		return own[o.address]
	})
	s.entries = slices.DeleteFunc(s.entries, func(entry *pgdump.Entry) bool {
		dropped[entry.ID] = own[address{entry.Class, entry.OID}] || slices.ContainsFunc(entry.Needs, func(id int) bool { return dropped[id] })
		return dropped[entry.ID]
	})
}
