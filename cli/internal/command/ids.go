package command

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferry-migrate/ferry/cli/internal/diag"
	"github.com/ferry-migrate/ferry/cli/internal/engine"
	"github.com/ferry-migrate/ferry/cli/internal/plan"
	"github.com/ferry-migrate/ferry/cli/internal/shape"
)

type idsCommand struct {
	Name string `arg:"" help:"The name given to id_for."`
}

func (c *idsCommand) Run(ctx context.Context, s *session) error {
	if err := s.validate(engine.Overrides{}); err != nil {
		return err
	}
	if !s.json {
		if err := c.refuseFormulas(ctx, s); err != nil {
			return err
		}
	}
	var pending bytes.Buffer
	table, found := csv.NewWriter(&pending), false
	flush := func() error {
		table.Flush()
		defer pending.Reset()
		return s.writeData(pending.Bytes())
	}
	_ = table.Write([]string{"key", "id"}) // a buffer takes anything
	err := s.Connections.Store.EachID(ctx, plan.StoredIDMap(s.Config.Name, c.Name), func(key string, id int64) error {
		found = true
		if s.json {
			return s.exportData(struct {
				Key string `json:"key"`
				ID  int64  `json:"id"`
			}{key, id})
		}
		if s.terminal {
			key = diag.Printable(key)
		}
		if _ = table.Write([]string{key, strconv.FormatInt(id, 10)}); pending.Len() > 0 {
			return flush()
		}
		return nil
	})
	switch {
	case err != nil:
		return s.Connections.ExplainStore(err)
	case !found:
		s.next = s.Spell("status")
		problem := diag.New(diag.Usage, diag.Position{}, "no run of this config has given ids to `%s`", c.Name)
		if known := shape.IDMapsIn(s.Config.Flows); len(known) > 0 && !slices.Contains(known, c.Name) {
			problem, s.next = problem.WithHelp("its maps are `%s`", strings.Join(known, "`, `")), s.Spell("ids", cmp.Or(diag.Nearest(c.Name, known), known[0]))
		}
		return diag.List{problem}
	case s.json:
		return nil
	default:
		return flush()
	}
}

var (
	// formula matches what a spreadsheet would compute, also where it takes `;` or a tab to end a cell.
	formula        = regexp.MustCompile(`(^|[;\t])[\s"]*[-=+@＝＋－＠]`)
	negativeNumber = regexp.MustCompile(`^-\d+(\.\d+)?$`)
)

// refuseFormulas reads the map before any of it is printed. To escape a formula would change the key.
func (c *idsCommand) refuseFormulas(ctx context.Context, s *session) error {
	var formulas, example int64
	err := s.Connections.Store.EachID(ctx, plan.StoredIDMap(s.Config.Name, c.Name), func(key string, id int64) error {
		if formula.MatchString(key) && !negativeNumber.MatchString(key) {
			formulas, example = formulas+1, id
		}
		return nil
	})
	if err != nil {
		return s.Connections.ExplainStore(err)
	}
	if formulas == 0 {
		return nil
	}
	s.next = s.Spell("ids", c.Name, "--format", "json")
	return diag.List{diag.New(diag.Usage, diag.Position{}, "a spreadsheet would run %d of the keys of `%s` as formulas, such as that of the id %d", formulas, c.Name, example).
		WithHelp("export the map with `--format json`, which is exact")}
}
