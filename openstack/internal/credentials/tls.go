package credentials

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"strings"
)

// tlsConfig returns nil if the settings ask for nothing but the defaults.
func (h host) tlsConfig(s *settings) *tls.Config {
	insecure := s.boolean("insecure")
	bundle := "cacert"
	if verify, isBool := parseBool(s.text("verify")); isBool {
		insecure = insecure || !verify
	} else if !s.has(bundle) {
		bundle = "verify" // Anything but a Boolean is the path of a bundle.
	}
	// The openstack command's HTTP library falls back on these.
	for _, name := range []string{"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"} {
		if path := h.env[name]; path != "" && !s.has(bundle) {
			s.values[bundle] = setting{textNode(path), "environment", name}
		}
	}
	if !insecure && !s.has(bundle, "cert") {
		return nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure}
	if !insecure && s.has(bundle) {
		config.RootCAs = h.roots(s, bundle)
	}
	if s.has("cert") {
		config.Certificates = []tls.Certificate{h.clientCertificate(s)}
	}
	return config
}

func parseBool(text string) (value, valid bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// roots reads a bundle, or a directory of them. They take the place of the system's.
func (h host) roots(s *settings, key string) *x509.CertPool {
	pool := x509.NewCertPool()
	found := false
	path := h.expandHome(s.expanded(key))
	if entries, err := h.readDir(path); err == nil {
		for _, entry := range entries {
			if data, err := h.readFile(filepath.Join(path, entry.Name())); err == nil && pool.AppendCertsFromPEM(data) {
				found = true
			}
		}
	} else {
		found = pool.AppendCertsFromPEM(h.readPEM(s, key))
	}
	if !found {
		s.refuse(key, "names no certificate in PEM form")
	}
	return pool
}

// clientCertificate looks for the key in the certificate's file unless it has one of its own.
func (h host) clientCertificate(s *settings) tls.Certificate {
	certPEM := h.readPEM(s, "cert")
	keyPEM := certPEM
	if s.has("key") {
		keyPEM = h.readPEM(s, "key")
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		s.refuse("cert", "and its key must be a matching pair in PEM form, with the key not encrypted: %w", err)
	}
	return pair
}

func (h host) readPEM(s *settings, key string) []byte {
	path := h.expandHome(s.expanded(key))
	data, err := h.readFile(path)
	switch {
	case err == nil:
	case key == "key" || len(path) > 255 || strings.Contains(path, "-----"):
		// People paste the key itself where its path belongs.
		s.refuse(key, "must be the path of a readable file: %w", withoutPath(err))
	default:
		s.refuse(key, "names %q: %w", path, withoutPath(err))
	}
	return data
}
