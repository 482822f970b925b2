package server

import (
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/ferry-migrate/ferry/registry"
)

func mustParse(t *testing.T, raw, dir string) URL {
	t.Helper()
	u, err := ParseURL(raw, dir)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestRemoteHostsGetVerifiedTLS(t *testing.T) {
	for address, want := range map[string]string{
		"localhost": "none", "127.0.0.2:1,[::1]:2": "none", "%2Ftmp%2Fmongodb.sock": "none", "localhost/?tls=true": "verified",
		"db.invalid": "verified", "localhost,db.invalid": "verified", "localhost.invalid": "verified", "192.0.2.1": "verified",
		"db.invalid?tls=false": "none", "db.invalid/?ssl=false": "none",
		"db.invalid/?tlsInsecure=true": "unverified", "db.invalid/?tlsInsecure=false": "verified",
	} {
		got := "none"
		if config := mustParse(t, "mongodb://"+address, "").clientOptions(0).TLSConfig; config != nil {
			got = map[bool]string{false: "verified", true: "unverified"}[config.InsecureSkipVerify]
		}
		if got != want {
			t.Errorf("%s: TLS is %s, want %s", address, got, want)
		}
	}
}

func TestReadsGoToThePrimaryWhateverTheURLSays(t *testing.T) {
	opts := mustParse(t, "mongodb://localhost/?readPreference=secondary&readConcernLevel=available&maxPoolSize=50", "").clientOptions(3)
	if opts.ReadPreference.Mode() != readpref.PrimaryMode || opts.ReadConcern.Level != "majority" || *opts.MaxPoolSize != 3 {
		t.Errorf("got %v, %v and a pool of %d", opts.ReadPreference, opts.ReadConcern, *opts.MaxPoolSize)
	}
}

func TestAnUntrustedCertificateSaysHowToGoOn(t *testing.T) {
	listener := httptest.NewUnstartedServer(nil)
	listener.Config.ErrorLog = log.New(io.Discard, "", 0)
	listener.StartTLS()
	defer listener.Close()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	dial := func(query string) string {
		u := mustParse(t, "mongodb://"+listener.Listener.Addr().String()+"/?serverSelectionTimeoutMS=700"+query, dir)
		u.defaultTLS = query == "" // as for a remote host
		db := Open(u, "shop", 1)
		defer db.Close()
		_, err := db.Locate(t.Context(), "c")
		if registry.KindOf(err) != registry.Unreachable {
			t.Fatalf("got %v", err)
		}
		return err.Error()
	}
	if message := dial(""); !strings.Contains(message, "certificate") || !strings.Contains(message, "`tls=false`") {
		t.Error(message)
	}
	// With the CA the handshake passes, and what fails is that this is no MongoDB.
	if message := dial("&tlsCAFile=ca.pem"); strings.Contains(message, "certificate") || strings.Contains(message, "ca.pem") {
		t.Error(message)
	}
}

func TestErrorKinds(t *testing.T) {
	for _, c := range []struct {
		err  error
		want registry.ErrorKind
	}{
		{driver.Error{Code: 43, Name: "CursorNotFound"}, registry.Transient},
		{mongo.CommandError{Code: 11602, Name: "InterruptedDueToReplStateChange"}, registry.Transient},
		{mongo.WriteError{Code: 10107}, registry.Transient},
		{mongo.WriteException{WriteConcernError: &mongo.WriteConcernError{Code: 91}}, registry.Transient},
		{driver.Error{Labels: []string{driver.NetworkError}, Wrapped: io.EOF}, registry.Transient},
		{topology.ServerSelectionError{}, registry.Unreachable},
		{driver.Error{Code: 13, Message: "Command find requires authentication"}, registry.Denied},
		{driver.Error{Code: 13, Message: "not authorized on shop"}, registry.Permanent},
		{errors.New("something else"), registry.Permanent},
	} {
		if got := registry.KindOf(classify(t.Context(), c.err)); got != c.want {
			t.Errorf("%#v: got kind %d, want %d", c.err, got, c.want)
		}
	}
}
