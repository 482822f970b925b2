package carry

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/pgdump"
	"github.com/ferry-migrate/ferry/registry"
)

// item is an entry of the dump on its way to a step.
type item struct {
	pgdump.Entry
	// object is nil for a comment, a grant and the like.
	object *object
	needs  []*item
	// left says why it is left behind, if it is.
	left string
	// present means that the target has the object already. altered means that it won't be just as in the source.
	present, altered bool

	phase  registry.CarryPhase
	target string
}

// Types of entry that the dump doesn't have.
const (
	forcedRowSecurity = "FORCED ROW SECURITY"
	refresh           = "REFRESH"
	setting           = "SETTING"
)

// traits are what the code knows of a type of entry. Any other type is made before the load.
type traits struct {
	// kind is its kind in `leave_behind`, and step the kind of step that makes it.
	kind  registry.ObjectKind
	step  registry.StepKind
	phase registry.CarryPhase
}

var traitsOf = map[string]traits{
	"FUNCTION":          {kind: registry.Functions},
	"PROCEDURE":         {kind: registry.Functions},
	"AGGREGATE":         {kind: registry.Functions},
	"VIEW":              {kind: registry.Views},
	"MATERIALIZED VIEW": {kind: registry.Views},
	"DEFAULT":           {kind: registry.Defaults},
	"ACL":               {kind: registry.Grants, step: "grant"},
	// pg_dump has this after the rows, but the grants come before them.
	"ROW SECURITY": {kind: registry.RowSecurity},

	"INDEX":            {registry.Indexes, registry.StepIndex, registry.PhaseLoad},
	"INDEX ATTACH":     {"", "index partition", registry.PhaseLoad},
	"CONSTRAINT":       {registry.UniqueIndexes, registry.StepConstraint, registry.PhaseLoad},
	"STATISTICS":       {"", "statistics", registry.PhaseLoad},
	"CHECK CONSTRAINT": {registry.Checks, registry.StepConstraint, registry.PhaseAfter},
	"FK CONSTRAINT":    {registry.ForeignKeys, registry.StepForeignKey, registry.PhaseAfter},
	"TRIGGER":          {registry.Triggers, registry.StepTrigger, registry.PhaseAfter},
	"RULE":             {"", "rule", registry.PhaseAfter},
	"POLICY":           {registry.Policies, "policy", registry.PhaseAfter},

	forcedRowSecurity: {registry.RowSecurity, "forced row security", registry.PhaseVerified},
	refresh:           {"", "refresh", registry.PhaseVerified},
	"DEFAULT ACL":     {registry.Grants, "grant", registry.PhaseVerified},
	"EVENT TRIGGER":   {registry.Triggers, "event trigger", registry.PhaseVerified},
	setting:           {registry.Settings, "setting", registry.PhaseVerified},
}

func (it *item) kind() registry.ObjectKind {
	switch {
	case it.Type == "INDEX" && it.tokens().Begins("CREATE", "UNIQUE"):
		return registry.UniqueIndexes
	case it.Type == "CONSTRAINT" && it.tokens().Index("PRIMARY", "KEY") >= 0:
		return registry.PrimaryKeys
	}
	return traitsOf[it.Type].kind
}

// tokens are those of the first statement.
func (it *item) tokens() pgdump.Tokens {
	if len(it.Statements) == 0 {
		return nil
	}
	return pgdump.Scan(it.Statements[0])
}

// isRemark reports whether the item only says something about another.
func (it *item) isRemark() bool {
	return it.Type == "COMMENT" || it.Type == "SECURITY LABEL" || it.Type == "ACL"
}

// subject is the item that a remark is about, or else the item itself.
func (it *item) subject() *item {
	if it.object == nil && len(it.needs) > 0 {
		return it.needs[0]
	}
	return it
}

// name tells the item from the others of its type.
func (it *item) name() string {
	switch subject := it.subject(); {
	case it.object != nil:
		return it.object.Identity
	case subject.object == nil:
		return it.Title
	case it.Title == "":
		return subject.object.Identity
	default:
		return it.Title + " (" + subject.object.Identity + ")"
	}
}

func (it *item) String() string {
	switch {
	case it.object != nil:
		return it.object.String()
	case it.Type == "ACL":
		return "the grants on " + it.Title
	case it.isRemark():
		return "the " + strings.ToLower(it.Type) + " on " + it.Title
	case it.Type == "DEFAULT ACL":
		return "the " + strings.ToLower(it.Title)
	}
	return "the " + strings.ToLower(it.Type) + " `" + it.name() + "`"
}

// schema is the source's, as items in an order in which they can be made.
type schema struct {
	*survey
	items     []*item
	at        map[address]*item
	objects   map[address]*object
	relations map[uint32]relation
}

// newSchema links the entries of a survey to its objects and to each other. database is the name that settings are for.
func newSchema(surveyed *survey, database string) *schema {
	s := &schema{survey: surveyed, at: map[address]*item{}, objects: map[address]*object{}, relations: map[uint32]relation{}}
	mappings := map[string]*object{}
	for _, o := range s.Objects {
		if s.objects[o.address] = o; o.Type == "user mapping" {
			mappings[o.Identity] = o
		}
	}
	for _, r := range s.Relations {
		s.relations[r.OID] = r
	}
	numbered := map[int]*item{}
	for _, entry := range s.entries {
		it := &item{Entry: *entry, object: s.objects[address{entry.Class, entry.OID}]}
		switch {
		case it.Type == "DATABASE PROPERTIES":
			s.addSettings(entry, database)
			continue
		case it.Type == "DATABASE", it.isRemark() && strings.HasPrefix(it.Title, "DATABASE "): // the user has made the target's
			continue
		case it.Type == "USER MAPPING": // the dump doesn't say which row it is
			tokens := it.tokens()
			it.object = mappings[tokens.At(4).Text+" on server "+tokens.At(6).Text]
		case it.Type == "ROW SECURITY":
			it.Title = ""
		case it.Type == "SHELL TYPE":
			it.object = nil
		case it.Type == "DEFAULT ACL":
			tokens := it.tokens()
			it.Title = strings.Join(strings.Fields(it.Statements[0][len("ALTER "):tokens.At(max(tokens.Index("GRANT"), tokens.Index("REVOKE"))).Start]), " ") +
				strings.TrimPrefix(it.Title, "DEFAULT PRIVILEGES")
		}
		if s.items, numbered[it.ID] = append(s.items, it), it; it.object != nil {
			s.at[it.object.address] = it
		}
	}
	for _, it := range s.items {
		for _, id := range it.Needs {
			if needed := numbered[id]; needed != nil && !slices.Contains(it.needs, needed) {
				it.needs = append(it.needs, needed)
			}
		}
		// The dump's order of these varies with any change to the database, and the first is the item's subject.
		attached := slices.IndexFunc(it.needs, func(needed *item) bool { return needed.object != nil && needed.object.Name == it.Title })
		if strings.HasSuffix(it.Type, " ATTACH") && attached > 0 {
			it.needs[0], it.needs[attached] = it.needs[attached], it.needs[0]
		}
	}
	for _, it := range s.items {
		s.addFinalSteps(it)
	}
	return s
}

// addSettings makes an item of each setting. A read-only default is not one: it is how people stop writes to a source.
func (s *schema) addSettings(entry *pgdump.Entry, database string) {
	for _, sql := range entry.Statements {
		tokens := pgdump.Scan(sql)
		name := tokens.Index("DATABASE") + 1
		if tokens.At(name+1).Text != "SET" || tokens.At(name+2).Name() == "default_transaction_read_only" {
			continue
		}
		title := tokens.At(name + 2).Name()
		if tokens.Begins("ALTER", "ROLE") {
			title += " for " + tokens[2].Name()
		}
		renamed := sql[:tokens[name].Start] + quote(database) + sql[tokens[name].End():]
		s.items = append(s.items, &item{Entry: pgdump.Entry{Type: setting, Title: title, Statements: []string{renamed}}})
	}
}

// addFinalSteps adds what a table or a materialized view gets only once the rows are verified.
func (s *schema) addFinalSteps(it *item) {
	add := func(entryType string, statements ...string) {
		s.items = append(s.items, &item{Entry: pgdump.Entry{Type: entryType, Statements: statements}, needs: []*item{it}})
	}
	forces := func(sql string) bool {
		return strings.HasPrefix(sql, "ALTER TABLE ONLY ") && strings.HasSuffix(sql, " FORCE ROW LEVEL SECURITY")
	}
	if i := slices.IndexFunc(it.Statements, forces); i >= 0 {
		add(forcedRowSecurity, it.Statements[i])
		it.Statements = slices.DeleteFunc(slices.Clone(it.Statements), forces)
	}
	if view := s.relations[it.OID]; it.Type == "MATERIALIZED VIEW" && view.Populated {
		// As in the source, the view holds what its owner's policies show.
		add(refresh, "SET LOCAL row_security = on", "REFRESH MATERIALIZED VIEW "+view.Name.SQL())
	}
}

// names are the qualified names by which `leave_behind` knows an object, the fullest first.
func (s *schema) names(o *object) []string {
	switch {
	case o.Schema == "":
		return []string{cmp.Or(o.Name, o.Identity)}
	case o.Relation == 0 || o.address == address{pgClass, o.Relation}:
		return []string{o.Schema + "." + o.Name}
	}
	full := o.Schema + "." + s.relations[o.Relation].Name.Name + "." + o.Name
	if o.Type == "default value" { // its name is only that of its column
		return []string{full + ".default"}
	}
	return []string{full, o.Schema + "." + o.Name}
}

// leaveEntry is the entry of `leave_behind` that leaves an item behind.
func (s *schema) leaveEntry(it *item) string {
	switch subject := it.subject(); {
	case it.Type == setting:
		return it.Title
	case it.object == nil && it.kind() != "":
		return string(it.kind())
	case subject.object != nil:
		return s.names(subject.object)[0]
	}
	return ""
}

// kept returns the items that are not left behind.
func (s *schema) kept() []*item {
	return slices.DeleteFunc(slices.Clone(s.items), func(it *item) bool { return it.left != "" })
}

// carries reports whether an object that has an entry comes to the target.
func (s *schema) carries(at address) bool { return s.at[at] != nil && s.at[at].left == "" }
