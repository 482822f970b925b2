package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/ferry-migrate/ferry/registry"
)

const (
	oldestWireVersion = 17 // that of MongoDB 6.0
	majorityTimeout   = 30 * time.Second
)

// hello is what a server says of itself.
type hello struct {
	Primary     bool     `bson:"isWritablePrimary"`
	WireVersion int      `bson:"maxWireVersion"`
	Set         string   `bson:"setName"`
	Message     string   `bson:"msg"` // marks a router
	Hosts       []string `bson:"hosts"`
	Passives    []string `bson:"passives"`
	LastWrite   struct {
		Own      struct{ TS bson.Timestamp } `bson:"opTime"`
		Majority struct{ TS bson.Timestamp } `bson:"majorityOpTime"`
	} `bson:"lastWrite"`
	OperationTime bson.Timestamp `bson:"operationTime"`
	Election      bson.ObjectID  `bson:"electionId"`
	Topology      struct {
		Process bson.ObjectID `bson:"processId"`
	} `bson:"topologyVersion"`
}

func sayHello(ctx context.Context, client *mongo.Client) (reply hello, err error) {
	err = client.Database("admin").RunCommand(ctx, Command("hello", 1)).Decode(&reply)
	return reply, classify(ctx, err)
}

// greet refuses a server that is too old or is not the primary. It gives the session its write concern, its round-trip time, and
// an address that stays the same after an election.
func (db *Database) greet(ctx context.Context, s *session) error {
	reply, err := sayHello(ctx, s.client)
	switch {
	case err != nil:
		return err
	case reply.WireVersion < oldestWireVersion:
		return errors.New("the server is older than MongoDB 6")
	case !reply.Primary:
		return errors.New("the server is not the primary, so it may lack documents; name the primary, or leave out `directConnection`")
	}
	s.address = canonicalHosts(db.url.Hosts)
	if reply.Set != "" && !db.url.direct {
		s.address = reply.Set + "/" + canonicalHosts(slices.Concat(reply.Hosts, reply.Passives))
	}
	s.durable, s.router = reply.durableConcern(), reply.Message == "isdbgrid"
	asked := time.Now() // the first hello had to wait for the connection
	if _, err := sayHello(ctx, s.client); err != nil {
		return err
	}
	s.roundTrip = time.Since(asked)
	return awaitMajority(ctx, s.client, reply)
}

func (h hello) durableConcern() bson.D {
	if h.Set == "" && h.Message != "isdbgrid" {
		// Asked for a majority, a standalone server may answer before its journal is written, even with j.
		return Command("w", 1, "j", true)
	}
	// A write that no majority takes in two minutes fails, as transient, rather than hang.
	return Command("w", "majority", "j", true, "wtimeout", 120_000)
}

// awaitMajority waits until a majority of the replica set has every write so far. Ferry reads only what a majority has, so with
// the secondaries down both the copy and the count that checks it would miss documents.
func awaitMajority(ctx context.Context, client *mongo.Client, reply hello) (err error) {
	latest, deadline := reply.LastWrite.Own.TS, time.Now().Add(majorityTimeout)
	for err == nil && reply.LastWrite.Majority.TS.Before(latest) {
		if time.Now().After(deadline) {
			return errors.New("a majority of the replica set lacks its latest writes, so a read would miss them; check its secondaries")
		}
		time.Sleep(20 * time.Millisecond)
		reply, err = sayHello(ctx, client)
	}
	return err
}

// closedByServer reports whether a server took the connection, and then ended it.
func closedByServer(err error) bool {
	network, ok := errors.AsType[*net.OpError](err)
	return ok && network.Op != "dial" && !network.Timeout() || errors.Is(err, io.EOF)
}

func (db *Database) explainDial(err error) error {
	if registry.KindOf(err) == registry.Denied {
		return fmt.Errorf("check the user, the password and `authSource`: %w", err)
	}
	// The driver's own account is a dump of the topology.
	if selection, ok := errors.AsType[topology.ServerSelectionError](err); ok {
		err = fmt.Errorf("no primary answered at %s", strings.Join(db.url.Hosts, ","))
		for _, server := range selection.Desc.Servers {
			if server.LastError != nil {
				err = server.LastError
			}
		}
		if db.url.defaultTLS {
			err = fmt.Errorf("%w; a remote host gets verified TLS: add `tlsCAFile=` to the URL for a private CA, or `tls=false` to go without", err)
		} else if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
			err = fmt.Errorf("%w; add `tlsCAFile=` to the URL for a private CA, or `tlsInsecure=true` to go without verifying", err)
		} else if db.url.anonymousTLS && closedByServer(err) {
			err = fmt.Errorf("%w; if the server wants a client certificate, add `tlsCertificateKeyFile=` to the URL", err)
		}
	}
	return registry.Classify(registry.Unreachable, err)
}
