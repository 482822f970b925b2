package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/ferry-migrate/ferry/dev/testkit"
)

// Each edit to what init writes is a decision that the data can't settle.
func TestInitFitsTheMongooseExample(t *testing.T) {
	t.Parallel()
	m := newMagazine(t, testkit.NewMongo(t), 1)
	dbMust(t, os.RemoveAll(filepath.Join(m.Dir, "ferry")))
	m.Setenv("SOURCE_URL", m.source.URL).Setenv("TARGET_URL", m.target.URL)
	m.Run("init", "--fit", "--set", "runtime.on_error=dead_letter", "--set", "runtime.max_errors=100000").WantExit(0).WantOutput("with 7 flows")
	initWant(t, m.Project, "no table was found for `sessions`", "that only case tells from another", "`deleted` (", "Should it read `metadata.contentType`?",
		"`strip_nul(body)`", "`upper(currency)`", "`where: $item.value::text <> ''`", "Should it read `firstName` or `lastName`?", "`email` is unique, and `users` fills it too")
	edit := func(file string, oldAndNew ...string) { initEdit(t, m.Project, file, oldAndNew...) }
	const item, column = "\n      - ", "\n          "
	join := func(entity, alias, rest string) string {
		return item + "{entity: source." + entity + ", as: " + alias + ", join: {cardinality: one, " + rest + "}}"
	}
	// An account is its email, whatever the case, so a reference finds that with a join.
	byEmail := func(reference, email, policy string) string {
		return `{expr: "id_for('User', coalesce(lower(trim(` + email + `)), ` + reference + `))", references: User, on_orphan: ` + policy + "}"
	}
	rejecting := func(reference string) string {
		return `{expr: "id_for('User', ` + reference + `)", references: User, on_orphan: reject}`
	}

	edit("users",
		"from: source.users", "from:"+item+"{entity: source.users}"+join("users", "inviter", "keys: {_id: invitedBy}")+join("users", "followed", "per: Follow, keys: {_id: $item}"),
		"columns:"+column+"id: id_for('User', _id)"+column+"# TODO: `email` has",
		`dedupe: {order_by: [2, "try_timestamp(lastLoginAt, 'iso', 'unix_ms', 'DD/MM/YYYY', 'javascript') desc nulls last"]}`+
			"\n        columns:"+column+"id: id_for('User', nullif(lower(trim(email)), ''))"+column+"# TODO: `email` has",
		"`where`."+column+"email: email", "`where`."+column+"email: lower(trim(email))",
		"name: name", "name: coalesce(name, nullif(concat_ws(' ', firstName, lastName), ''))",
		"upper(role)", "upper(nullif(role, 'user'))",
		"id_for('User', invitedBy)", byEmail("invitedBy", "inviter.email", "set_null"),
		"key: [followerId, followingId]", "key: [followerId, followingId]\n        dedupe: true",
		rejecting("$item"), byEmail("$item", "followed.email", "skip_row"),
		// The staff
		"columns:"+column+"id: id_for('User', _id)",
		"dedupe: {order_by: [1, lastLoginAt desc nulls last]}\n        columns:"+column+"id: id_for('User', lower(trim(email)))",
		"email: email", "email: lower(trim(email))",
		"# name:", "name: displayName",
		"# role:", "role: case when superuser is true then 'ADMIN' else 'EDITOR' end",
		"# verified:", "verified: true")

	const tags = "unnest: string_to_array(array_to_string(as_array(tags), ','), ',')\n        where: trim($item) <> ''"
	edit("posts",
		"from: [{entity: source.posts, as: record}]", "from:"+item+"{entity: source.posts, as: record}"+
			join("users", "reader", "keys: {_id: author}")+join("admins", "staff", "keys: {_id: author}")+join("users", "commenter", "per: Comment, keys: {_id: author}")+
			item+"{entity: source.posts, as: same_slug, join: {cardinality: many, keys: {slug: slug}}}",
		"sink: target", "sink: target\n    where: deleted is not true",
		"slug: slug\n", "slug: case when _id = min(same_slug._id) then slug else slug || '-' || _id end\n",
		"upper(status)", "coalesce(upper(status), case when published is true then 'PUBLISHED' end)",
		rejecting("author")+column+"# TODO", byEmail("author", "coalesce(reader.email, staff.email)", "set_null")+column+"# TODO",
		"Category, on_orphan: reject", "Category, on_orphan: set_null",
		"File, on_orphan: reject", "File, on_orphan: set_null",
		"publishedAt::timestamptz", "try_cast(publishedAt as timestamptz)",
		"unnest: as_array(tags)\n        key: [A, B]", tags+"\n        key: [A, B]\n        dedupe: true",
		`"id_for('Tag', $item)"`, `"id_for('Tag', lower(trim($item)))"`,
		"unnest: as_array(tags)", tags,
		"id_for('Tag', $item)", "id_for('Tag', lower(trim($item)))",
		"name: $item", "name: lower(trim($item))",
		rejecting("author"), byEmail("author", "commenter.email", "set_null"),
		"body: body", "body: strip_nul(body)",
		"unnest: entries(title)", "unnest: entries(as_object(title, 'en'))\n        where: $item.value::text <> ''",
		"record.body[", "as_object(record.body, 'en')[")

	edit("likes",
		"from: source.likes", "from:"+item+"{entity: source.likes}"+join("users", "liker", "keys: {_id: user}"),
		"key: [userId, postId]", "key: [userId, postId]\n        dedupe: {order_by: [_id]}",
		rejecting("user"), byEmail("user", "liker.email", "skip_row"),
		"Post, on_orphan: reject", "Post, on_orphan: skip_row")
	edit("payments",
		"from: source.payments", "from:"+item+"{entity: source.payments}"+join("users", "payer", "keys: {_id: user}"),
		rejecting("user"), byEmail("user", "payer.email", "reject"),
		"amount: amount", "amount: round(amount::numeric, 2)",
		"expr: currency", "expr: upper(currency)")
	edit("categories", "id_for('Category', parent)", `{expr: "id_for('Category', parent)", on_orphan: set_null}`)
	edit("fs_files", "expr: contentType", `expr: "coalesce(contentType, metadata.contentType)"`)

	m.Run("run").WantExit(0).WantOutput("verified, except")
	m.wantRows()
}
