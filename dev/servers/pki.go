package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// The names of a PKI's files in a server's directory.
const (
	caFile     = "ca.pem"
	serverFile = "server.pem"
)

// PKI is a private certificate authority, with one certificate for servers and one for clients.
// The servers' is valid for [Host] only, so the name `localhost` fails verification.
type PKI struct {
	// CAFile holds the authority's certificate.
	CAFile string
	// ClientFile holds the client's certificate and then its key.
	ClientFile string

	ca, server string
}

// NewPKI makes an authority and writes the files that clients need into dir.
func NewPKI(dir string) (*PKI, error) {
	ca, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "ferry test CA"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	server, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: Host}, IPAddresses: []net.IP{net.ParseIP(Host)},
		// Members of a replica set are each other's clients.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca)
	if err != nil {
		return nil, err
	}
	client, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: Superuser}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, ca)
	if err != nil {
		return nil, err
	}
	p := &PKI{
		CAFile: filepath.Join(dir, caFile), ClientFile: filepath.Join(dir, "client.pem"),
		ca: ca.certificatePEM, server: server.certificatePEM + server.keyPEM,
	}
	return p, errors.Join(
		os.WriteFile(p.CAFile, []byte(p.ca), 0o644),
		os.WriteFile(p.ClientFile, []byte(client.certificatePEM+client.keyPEM), 0o600),
	)
}

func (p *PKI) serverFiles() map[string]string {
	return map[string]string{caFile: p.ca, serverFile: p.server}
}

type identity struct {
	template               *x509.Certificate
	key                    *ecdsa.PrivateKey
	certificatePEM, keyPEM string
}

// issue makes a key and its certificate, which a nil issuer makes self-signed.
func issue(template *x509.Certificate, issuer *identity) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	id := &identity{template: template, key: key}
	if issuer == nil {
		issuer = id
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	certificate, err := x509.CreateCertificate(rand.Reader, template, issuer.template, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	id.certificatePEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	id.keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}))
	return id, err
}
