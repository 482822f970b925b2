package carry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferry-migrate/ferry/connector-postgres/internal/catalog"
	"github.com/ferry-migrate/ferry/connector-postgres/internal/session"
)

// largeObject is one without its bytes.
type largeObject struct {
	OID   uint32 `json:"oid"`
	Owner string `json:"owner"`
	// Comment is empty if it has none, as it is to the server.
	Comment string             `json:"comment"`
	Grants  []largeObjectGrant `json:"grants"`
}

type largeObjectGrant struct {
	Grantee   string `json:"grantee"`
	Privilege string `json:"privilege"`
	Grantable bool   `json:"grantable"`
}

const largeObjectsSQL = `SELECT json_build_object('oid', oid::int8, 'owner', pg_get_userbyid(lomowner), 'comment', obj_description(oid, 'pg_largeobject'),
	'grants', (SELECT json_agg(json_build_object('grantee', CASE WHEN grantee = 0 THEN 'public' ELSE pg_get_userbyid(grantee) END,
		'privilege', privilege_type, 'grantable', is_grantable)) FROM aclexplode(lomacl) WHERE grantee <> lomowner))
	FROM pg_largeobject_metadata `

func listLargeObjects(ctx context.Context, tx *session.Tx, after uint32) ([]largeObject, error) {
	return catalog.Query[largeObject](ctx, tx.Conn, largeObjectsSQL+"WHERE oid > $1::text::oid ORDER BY oid LIMIT "+strconv.Itoa(largeObjectsPerPage), after)
}

// mend returns the statements that give the target's copies of some large objects the source's comments, owners and grants.
// stale has the copies that those statements change.
func (l *largeObjects) mend(ctx context.Context, target *session.Tx, page []largeObject) (statements []string, stale []largeObject, _ error) {
	if len(page) == 0 {
		return nil, nil, nil
	}
	there, err := catalog.Query[largeObject](ctx, target.Conn, largeObjectsSQL+"WHERE oid = ANY ("+numbersSQL+") ORDER BY oid", numbersOf(page))
	for _, was := range there {
		if changes := l.describe(page[slices.IndexFunc(page, func(o largeObject) bool { return o.OID == was.OID })], was); changes != nil {
			statements, stale = append(statements, changes...), append(stale, was)
		}
	}
	return statements, stale, err
}

// describe returns the statements that give a large object the comment, owner and grants of o. was is what it has now.
func (l *largeObjects) describe(o, was largeObject) (statements []string) {
	name, owner := fmt.Sprint("LARGE OBJECT ", o.OID), was.Owner
	if o.Comment != was.Comment {
		statements = append(statements, "COMMENT ON "+name+" IS "+session.Literal(o.Comment))
	}
	if o.Owner != owner && slices.Contains(l.Owners, o.Owner) {
		owner, statements = o.Owner, append(statements, "ALTER "+name+" OWNER TO "+quote(o.Owner))
	}
	wanted := distinctGrants(o.Grants, func(grantee string) bool { return grantee != owner && slices.Contains(l.Grantees, grantee) })
	had := distinctGrants(was.Grants, func(grantee string) bool { return grantee != owner })
	if l.LeavesGrants || slices.Equal(wanted, had) {
		return statements
	}
	for _, g := range had {
		statements = append(statements, "REVOKE ALL ON "+name+" FROM "+quote(g.Grantee)+" CASCADE")
	}
	for _, g := range wanted {
		sql := "GRANT " + g.Privilege + " ON " + name + " TO " + quote(g.Grantee)
		if g.Grantable {
			sql += " WITH GRANT OPTION"
		}
		statements = append(statements, sql)
	}
	return statements
}

// distinctGrants returns the grants to some roles, in order. Where several grantors gave a role one privilege, it returns one grant.
func distinctGrants(grants []largeObjectGrant, to func(grantee string) bool) (distinct []largeObjectGrant) {
	for _, g := range slices.SortedFunc(slices.Values(grants), func(a, b largeObjectGrant) int {
		return cmp.Or(cmp.Compare(a.Grantee, b.Grantee), cmp.Compare(a.Privilege, b.Privilege))
	}) {
		if last := len(distinct) - 1; last >= 0 && distinct[last].Grantee == g.Grantee && distinct[last].Privilege == g.Privilege {
			distinct[last].Grantable = distinct[last].Grantable || g.Grantable
		} else if to(g.Grantee) {
			distinct = append(distinct, g)
		}
	}
	return distinct
}
