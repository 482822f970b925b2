package main

// remodelWorkloads time what spans records or levels, each beside a copy of the rows and the SQL that does the same in the target.
func remodelWorkloads() []workload {
	forum := dataset{system: postgres, script: "forum.sql", rows: 1_000_000}
	return []workload{
		bySQL("dedupe", forum, `flows:
  - name: accounts
    from: source.accounts
    sink: target
    to: {accounts: {key: [email], dedupe: {order_by: [seen desc]}, columns: {email: lower(email), id: id, name: name}}}`,
			copiedTo("old", "id int, email text, name text, seen bigint", "accounts", byHalves),
			`CREATE TABLE accounts AS SELECT DISTINCT ON (lower(email)) lower(email) AS email, id, name FROM old ORDER BY lower(email), seen DESC, id;
			ALTER TABLE accounts ADD PRIMARY KEY (email); DROP TABLE old`,
			"TABLE accounts"),
		bySQL("on_orphan", forum, `flows:
  - {name: accounts, from: source.accounts, sink: target, to: {accounts: {key: [id], columns: "*"}}}
  - name: posts
    from: source.posts
    sink: target
    to: {posts: {key: [id], columns: {id: id, author: {expr: author, references: accounts, on_orphan: set_null}, title: title}}}`,
			copiedTo("accounts", "id int, email text, name text, seen bigint", "accounts", byHalves)+copiedTo("posts", "id int, author int, title text", "posts", byHalves),
			`ALTER TABLE accounts ADD PRIMARY KEY (id);
			UPDATE posts SET author = NULL WHERE NOT EXISTS (SELECT FROM accounts WHERE accounts.id = author);
			ALTER TABLE posts ADD PRIMARY KEY (id), ADD FOREIGN KEY (author) REFERENCES accounts`,
			"TABLE accounts", "TABLE posts"),
		bySQL("recurse", forum, `flows:
  - name: threads
    from: source.threads
    sink: target
    to:
      threads: {key: [id], columns: {id: id}}
      replies:
        parent: threads
        unnest: replies
        recurse: replies
        key: [thread, n]
        columns: {thread: $parent.id, n: "n::int", answers: $outer.n, depth: $depth, body: "body::text"}`,
			copiedTo("old", "id int, replies jsonb", "threads", "$((ROWS / 10))"),
			`CREATE TABLE threads AS SELECT id FROM old;
			CREATE TABLE replies AS WITH RECURSIVE tree AS (
				SELECT id, reply, NULL::int AS answers, 0::bigint AS depth FROM old, jsonb_array_elements(replies) reply UNION ALL
				SELECT id, below, (reply->'n')::int, depth + 1 FROM tree, jsonb_array_elements(reply->'replies') below)
			SELECT id AS thread, (reply->'n')::int AS n, answers, depth, reply->>'body' AS body FROM tree;
			ALTER TABLE threads ADD PRIMARY KEY (id);
			ALTER TABLE replies ADD PRIMARY KEY (thread, n), ADD FOREIGN KEY (thread) REFERENCES threads; DROP TABLE old`,
			"TABLE threads", "TABLE replies"),
	}
}

// copiedTo is a script that copies a table of the source, both halves at once, into a new one.
func copiedTo(table, columns, from, middle string) string {
	return `psql -c "CREATE TABLE ` + table + ` (` + columns + `)" "$TARGET_URL"; ` + halves(middle, copyIn(table), "TABLE "+from) + "; "
}

// bySQL is a job whose floor copies the rows, and then has the target's server reshape them.
func bySQL(name string, source dataset, flows, copies, sql string, checks ...string) workload {
	script := copies + `psql -v ON_ERROR_STOP=1 -c "` + sql + `" "$TARGET_URL"`
	return workload{name: name, source: source, target: postgres, flows: flows, peers: []contender{floorOf(script).then(analyze)}, expected: script, checks: checks}
}
