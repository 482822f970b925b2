package e2e

import (
	"io"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/ferry-migrate/ferry/dev/servers"
	"github.com/ferry-migrate/ferry/dev/testkit"
)

const dbPassword = `k7$w@/:?#[%41 '"\&=+é`

func dbCloseAtEnd(t *testing.T, server io.Closer) {
	t.Cleanup(func() { dbMust(t, server.Close()) })
}

// dbWithSettings changes pairs of a URL's settings, and takes out those given no value.
func dbWithSettings(t *testing.T, address string, pairs ...string) string {
	return dbEditURL(t, address, func(u *url.URL) {
		query := u.Query()
		for i := 0; i < len(pairs); i += 2 {
			if query.Del(pairs[i]); pairs[i+1] != "" {
				query.Set(pairs[i], pairs[i+1])
			}
		}
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	})
}

func dbWithWrongPassword(t *testing.T, address string) string {
	return dbEditURL(t, address, func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), dbPassword+"x") })
}

// dbWithCertificates copies the client's files into the config directory.
func dbWithCertificates(t *testing.T, project *testkit.Project, pki *servers.PKI) *testkit.Project {
	for name, path := range map[string]string{"tls/our ca.pem": pki.CAFile, "tls/client.pem": pki.ClientFile} {
		text, err := os.ReadFile(path)
		dbMust(t, err)
		project.Write(map[string]string{name: string(text)})
	}
	return project
}

// dbWantNoConnection checks the error of a job that can't connect, and that it keeps the password to itself.
func dbWantNoConnection(t *testing.T, job dbJob, texts ...string) {
	t.Helper()
	result := job.project(t, dbCopy("t")).Run("run", "-v").WantExit(5).WantOutput(texts...)
	if strings.Contains(result.Stdout+result.Stderr, "k7$w") || strings.Contains(result.Stdout+result.Stderr, "k7%24w") {
		t.Errorf("the password shows in %v", result)
	}
}

func TestPostgresOverTLSWithAClientCertificateAndAnOddPassword(t *testing.T) {
	t.Parallel()
	pki, err := servers.NewPKI(t.TempDir())
	dbMust(t, err)
	server, err := servers.StartPostgres(t.Context(), servers.PostgresOptions{TLS: pki, ClientCertificates: true, Password: dbPassword})
	dbMust(t, err)
	dbCloseAtEnd(t, server)
	from, to := testkit.NewPostgresOn(t, server.URL), testkit.NewPostgresOn(t, server.URL)
	from.Exec("CREATE TABLE t AS SELECT generate_series(1, 5) id")

	untrusted := dbWithSettings(t, to.URL, "sslrootcert", "")
	dbWantNoConnection(t, dbJob{from: from.URL, to: untrusted}, "sslrootcert=FILE", "sslmode=require")
	dbWantNoConnection(t, dbJob{from: from.URL, to: untrusted, runtime: dbSinksState}, "sslrootcert=FILE", "sslmode=require")
	dbWantNoConnection(t, dbJob{from: strings.Replace(from.URL, servers.Host, "localhost", 1), to: to.URL}, "certificate")
	dbWantNoConnection(t, dbJob{from: dbWithSettings(t, from.URL, "sslcert", "", "sslkey", ""), to: to.URL}, "client certificate")
	dbWantNoConnection(t, dbJob{from: dbWithWrongPassword(t, from.URL), to: to.URL}, "password authentication failed")

	_, port, _ := strings.Cut(server.Address(), ":")
	job := dbJob{
		from: dbWithSettings(t, from.URL, "sslrootcert", "tls/our ca.pem", "sslcert", "tls/client.pem", "sslkey", "tls/client.pem"),
		to: "host=" + servers.Host + " port=" + port + " user=postgres dbname=" + to.Name +
			" sslmode=verify-full sslrootcert = 'tls/our ca.pem' sslcert=tls/client.pem sslkey=tls/client.pem",
		toOptions: `password: "${PASSWORD}"`, runtime: dbSinksState,
	}
	project := dbWithCertificates(t, job.project(t, dbCopy("t")), pki).Setenv("PASSWORD", dbPassword)
	project.Run("run").WantExit(0)
	testkit.EqualTables(t, from, to, "t")
}

func TestMongoOverTLSWithAClientCertificateAndAnOddPassword(t *testing.T) {
	t.Parallel()
	pki, err := servers.NewPKI(t.TempDir())
	dbMust(t, err)
	server := dbStartMongo(t, servers.MongoOptions{TLS: pki, ClientCertificates: true, Password: dbPassword})
	from, to := testkit.NewMongoOn(t, server.URL), testkit.NewMongoOn(t, server.URL)
	from.Insert("t", dbNumbered(5, `{"_id":%d}`)...)

	const wait, soon = "serverSelectionTimeoutMS", "1500"
	dbWantNoConnection(t, dbJob{from: dbWithSettings(t, from.URL, "tlsCAFile", "", wait, soon), to: to.URL}, "certificate", "tlsCAFile=")
	dbWantNoConnection(t, dbJob{from: dbWithSettings(t, from.URL, "tlsCertificateKeyFile", "", wait, soon), to: to.URL}, "tlsCertificateKeyFile=")
	dbWantNoConnection(t, dbJob{from: from.URL, to: dbWithWrongPassword(t, to.URL)}, "the password")

	job := dbJob{from: from.URL, to: dbWithSettings(t, to.URL, "tlsCAFile", "tls/our ca.pem", "tlsCertificateKeyFile", "tls/client.pem")}
	dbWithCertificates(t, job.project(t, dbCopy("t")), pki).Run("run").WantExit(0)
	testkit.EqualCollections(t, from, to, "t")
}

func TestWrittenDocumentsOutlastACrashOfAStandaloneServer(t *testing.T) {
	t.Parallel()
	server := dbStartMongo(t, servers.MongoOptions{Args: []string{"--journalCommitInterval", "500"}})
	from, to := testkit.NewMongo(t), testkit.NewMongoOn(t, server.URL)
	from.Insert("t", dbNumbered(5, `{"_id":%d}`)...)
	dbJob{from: from.URL, to: to.URL}.project(t, dbCopy("t")).Run("run", "--no-verify").WantExit(0)
	dbMust(t, server.Members[0].Kill())
	dbMust(t, server.Members[0].Restart(t.Context()))
	testkit.EqualCollections(t, from, to, "t")
}

func TestATransactionPoolerCarriesSourceSinkAndState(t *testing.T) {
	t.Parallel()
	from, to := dbPostgres(t, dbLibrary+dbLibraryRows), testkit.NewPostgres(t)
	pooled := func(db *testkit.Postgres) string {
		// Taking turns gives each transaction another server connection than the last.
		pooler, err := servers.StartPgBouncer(t.Context(), db.URL, map[string]string{"server_round_robin": "1", "default_pool_size": "6"})
		dbMust(t, err)
		dbCloseAtEnd(t, pooler)
		return pooler.URL
	}
	job := dbJob{from: pooled(from), to: pooled(to), runtime: "partition_rows: 8, workers: 3, " + dbSinksState}
	job.run(t, dbLibraryFlows("insert")...)
	job.run(t, dbCopies("upsert", "book", "loan")...)
	job.runtime = "partition_rows: 8, workers: 3"
	job.run(t, dbLibraryFlows("replace")...)
	dbWantLibrary(t, from, to)

	const leftovers = `SELECT concat_ws(' ', (SELECT string_agg(name, ' ') FROM pg_settings WHERE source = 'session' AND setting <> reset_val AND name <> 'application_name'),
		(SELECT string_agg(name, ' ') FROM pg_prepared_statements), (SELECT string_agg(relname, ' ') FROM pg_class WHERE relpersistence = 't'),
		(SELECT string_agg(mode, ' ') FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))`
	for _, address := range []string{job.from, job.to} {
		for range 6 { // each holds one of the pool's connections
			conn, err := pgconn.Connect(t.Context(), address)
			dbMust(t, err)
			defer conn.Close(t.Context())
			results, err := conn.Exec(t.Context(), "BEGIN; "+leftovers).ReadAll()
			dbMust(t, err)
			if left := results[1].Rows[0][0]; len(left) > 0 {
				t.Errorf("another client finds %s", left)
			}
		}
	}
}

func TestARunOutlastsAChangeOfPrimary(t *testing.T) {
	t.Parallel()
	set := dbStartMongo(t, servers.MongoOptions{Members: 3, CacheGB: 0.25})
	source := testkit.NewMongoOn(t, set.URL)
	source.Insert("t", dbNumbered(600, `{"_id":%d,"v":"v%[1]d"}`)...)
	rows := dbPostgres(t, "CREATE TABLE t (_id int PRIMARY KEY, v text); INSERT INTO t SELECT g, 'v' || g FROM generate_series(1, 600) g")

	stepDown := func(*servers.Server) error {
		return source.Database.Client().Database("admin").RunCommand(t.Context(), bson.D{{Key: "replSetStepDown", Value: 11}}).Err()
	}
	for _, depose := range []func(*servers.Server) error{stepDown, (*servers.Server).Kill} {
		const slowly = "batch_rows: 10, partition_rows: 100, workers: 1, source_rows_per_sec: 200"
		tables, documents := testkit.NewPostgres(t), testkit.NewMongoOn(t, set.URL)
		old, err := set.Primary(t.Context())
		dbMust(t, err)
		reading := dbJob{from: source.URL, to: tables.URL, runtime: slowly}.project(t, dbCopy("t")).Start("run")
		writing := dbJob{from: rows.URL, to: documents.URL, runtime: slowly}.project(t, dbCopy("t")).Start("run")
		reading.Await("the first rows", func() bool { return dbRows(t, tables, "t") > 0 })
		writing.Await("the first documents", func() bool { return len(dbDocuments(t, documents, "t")) > 0 })
		dbMust(t, depose(old))

		reading.Wait().WantExit(0)
		writing.Wait().WantExit(0)
		testkit.EqualTables(t, rows, tables, "t")
		testkit.EqualCollections(t, source, documents, "t")
		if now, err := set.Primary(t.Context()); err != nil || now == old {
			t.Fatalf("the primary did not change: %v", err)
		}
	}
}
