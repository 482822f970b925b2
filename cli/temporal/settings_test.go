package temporal

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// frontend answers just enough to be connected to, and says what it was told.
type frontend struct {
	workflowservice.UnimplementedWorkflowServiceServer
	asked chan string
}

func (f frontend) DescribeNamespace(ctx context.Context, request *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	f.asked <- request.GetNamespace() + " " + strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), "")
	return &workflowservice.DescribeNamespaceResponse{}, nil
}

func (frontend) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func TestConnectsWithCertificatesAndAnAPIKey(t *testing.T) {
	service, asked := grpc.NewServer(), make(chan string, 10)
	workflowservice.RegisterWorkflowServiceServer(service, frontend{asked: asked})
	server := httptest.NewUnstartedServer(service)
	server.EnableHTTP2, server.TLS = true, &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	defer server.Close()

	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	certificate := write("CERTIFICATE", server.Certificate().Raw)
	s := settings{
		Address: server.Listener.Addr().String(), Namespace: "moves", Queue: defaultQueue, TLS: "auto",
		CA: certificate, Cert: certificate, Key: write("PRIVATE KEY", key), APIKey: "k3y",
	}
	connection, err := s.Connect(t.Context(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	connection.Close()
	if got := <-asked; got != "moves Bearer k3y" {
		t.Errorf("the server was told %q", got)
	}
	if slices.Contains(s.Args(), "k3y") || !slices.Contains(s.Secrets(), "k3y") {
		t.Errorf("the key is not kept secret: %v", s.Args())
	}
}

func TestTLSIsTheDefaultOffLoopback(t *testing.T) {
	for _, c := range []struct {
		address, flag string
		secure        bool
	}{
		{"temporal.example:7233", "auto", true},
		{"temporal.example:7233", "off", false},
		{"localhost:7233", "auto", false},
		{"[::1]:7233", "auto", false},
		{"127.0.0.1:7233", "on", true},
	} {
		config, err := (&settings{Address: c.address, TLS: c.flag}).tlsConfig()
		if err != nil || (config != nil) != c.secure || config != nil && config.InsecureSkipVerify {
			t.Errorf("%s with %s: got %v, %v", c.address, c.flag, config, err)
		}
	}
}
