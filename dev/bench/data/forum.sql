-- Accounts, of which a tenth share an email with another; posts, of which one in fifty has no account; and threads of five replies.
CREATE TABLE accounts AS
SELECT i AS id, md5((CASE WHEN i % 10 = 0 THEN i / 10 * 10 - 7 ELSE i END)::text) || '@example.com' AS email, 'Account ' || i AS name, i * 7919::bigint % 1000 AS seen
FROM generate_series(1, :rows) i;
CREATE TABLE posts AS
SELECT i AS id, (1 + i * 104729::bigint % (:rows + :rows / 50))::int AS author, 'Post ' || md5(i::text) AS title FROM generate_series(1, :rows) i;
CREATE TABLE threads AS
SELECT i AS id, format('[{"n": 1, "body": "%1$s", "replies": [{"n": 2, "body": "b", "replies": [{"n": 3, "body": "%1$s"}]}, {"n": 4, "body": "d"}]}, {"n": 5, "body": "e"}]',
       md5(i::text))::jsonb AS replies
FROM generate_series(1, :rows / 5) i;
ALTER TABLE accounts ADD PRIMARY KEY (id);
ALTER TABLE posts ADD PRIMARY KEY (id);
ALTER TABLE threads ADD PRIMARY KEY (id);
VACUUM (FREEZE, ANALYZE);
