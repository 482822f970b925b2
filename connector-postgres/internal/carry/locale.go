package carry

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/rules"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
	"github.com/ferry-migrate/ferry/registry"
)

// texts is how a database stores, sorts and cases text.
type texts struct {
	catalog.Locale
	encoding session.Encoding
}

func describeTexts(ctx context.Context, tx *session.Tx) (t texts, err error) {
	t.Locale, err = catalog.DescribeLocale(ctx, tx.Conn)
	t.encoding = session.EncodingOf(tx.PgConn())
	return t, err
}

func (t texts) options() string {
	return "ENCODING " + session.Literal(t.encoding.String()) + " " + t.Options
}

// reliance is a rule or a partition bound whose meaning depends on how the database's locale sorts text, or on its upper and lower
// case.
type reliance struct {
	what         string
	order, cases bool
}

// reliances lists those among the rules and partition keys that are carried.
func (p *planner) reliances() (all []reliance, err error) {
	left := map[string]bool{}
	for _, it := range p.items {
		if it.left != "" && it.object != nil {
			for _, name := range p.names(it.object) {
				left[name] = true
			}
		}
	}
	for _, r := range p.Relations {
		if p.carries(address{pgClass, r.OID}) {
			all = append(all, reliance{fmt.Sprintf("the partition bounds of `%s`", r.Name), r.OrderedBounds, r.CasedBounds})
		}
		spec := p.flows[r.OID]
		if spec == nil || spec.Source.Definition == nil {
			continue
		}
		var table rules.Table
		if err := json.Unmarshal(spec.Source.Definition, &table); err != nil {
			return nil, err
		}
		for _, rule := range table.Rules() {
			if !left[rule.Name] && !left[rule.Alias] {
				all = append(all, reliance{fmt.Sprintf("%s of `%s`", rule.Label, r.Name), table.DependsOnOrder(rule), table.DependsOnCase(rule)})
			}
		}
	}
	return all, nil
}

// checkLocale notes another locale in the verdict, and refuses one under which a rule would mean something else.
func (p *planner) checkLocale(ctx context.Context) error {
	from, to := p.survey.texts, p.targetSurvey.texts
	order, cases := from.Order != to.Order, from.Case != to.Case
	if !order && !cases && from.encoding == to.encoding {
		return nil
	}
	p.plan.Exceptions = append(p.plan.Exceptions, registry.Exception{
		Kind: "locale_differs", One: "the target has another locale", Detail: "the source has " + from.options() + ", and the target " + to.options(),
	})
	if p.covers(registry.Locale) || !p.Fresh {
		return nil
	}
	reliances, err := p.reliances()
	probed := false
	for _, r := range reliances {
		if r.cases && cases && !probed && err == nil {
			cases, err = p.casesDiffer(ctx)
			probed = true
		}
		if r.order && order || r.cases && cases {
			p.refuse(fmt.Sprintf("make the target with: CREATE DATABASE %s TEMPLATE template0 %s;\nor accept that, and %s", quote(p.targetSurvey.Database), from.options(), leaveHelp("locale")),
				"under the target's locale, %s would mean something else than in the source", r.what)
		}
	}
	return err
}

// casesDiffer is false if two locales of different names can be shown to case letters alike.
func (p *planner) casesDiffer(ctx context.Context) (bool, error) {
	var digests [2]string
	for i, db := range []*session.DB{p.source, p.target} {
		err := db.InTx(ctx, p.reading(""), func(tx *session.Tx) (err error) {
			digests[i], err = catalog.FingerprintCase(ctx, tx.Conn)
			return err
		})
		if err != nil {
			return false, err
		}
	}
	return digests[0] != digests[1] || digests[0] == "", nil
}

// fitRawBytes deals with the bytes in definitions that are no characters, which only a database of the same encoding takes.
func (p *planner) fitRawBytes() {
	var respelled []string
	for _, it := range p.kept() {
		if p.survey.texts.encoding == p.targetSurvey.texts.encoding || !slices.ContainsFunc(it.Statements, catalog.HasRawBytes) {
			continue
		}
		if it.Type == "COMMENT" {
			it.Statements, respelled = []string{catalog.ShowRawBytes(it.Statements[0])}, append(respelled, it.String())
			continue
		}
		for line := range strings.Lines(strings.Join(it.Statements, "\n")) {
			if catalog.HasRawBytes(line) {
				p.refuse("correct it in the source, or "+leaveHelp(p.leaveEntry(it)), "%s holds bytes that are no characters in %s: %s",
					catalog.ShowRawBytes(it.String()), p.targetSurvey.texts.encoding, strings.Trim(catalog.ShowRawBytes(line), " ,\n"))
			}
		}
		it.left = asked // the trial has nothing to add
	}
	p.plan.Except("comments_respelled", "comment has bytes spelled out", "comments have bytes spelled out", respelled)
}
