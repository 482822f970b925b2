package e2e

import "testing"

func TestTargetsThatShareASequenceGetTheirIDs(t *testing.T) {
	t.Parallel()
	f := newShapeFixture(t, `flows:
  - name: users
    from: legacy.users
    sink: warehouse
    to:
      users: {key: [id], columns: {id: "id_for('users', name)", name: name}}
      profiles: {key: [id], columns: {id: "id_for('users', name)"}}
`)
	f.db.Exec(`CREATE TABLE legacy.users (name text PRIMARY KEY); INSERT INTO legacy.users VALUES ('a'), ('b'); CREATE SEQUENCE ids;
		CREATE TABLE users (id bigint PRIMARY KEY DEFAULT nextval('ids'), name text); CREATE TABLE profiles (id bigint PRIMARY KEY DEFAULT nextval('ids'))`)
	f.Run("run").WantExit(0)
	f.db.Want("SELECT * FROM users JOIN profiles USING (id) ORDER BY 1", "1|a", "2|b")
}
