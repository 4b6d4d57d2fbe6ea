package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These cases only parse, so nothing listens on the addresses in them.
func TestParse(t *testing.T) {
	const (
		base = "--cloud mock --owner demo "
		tls  = " --tls-cert c --tls-key k --client-ca a"
	)
	for args, want := range map[string]string{
		base:                                     "",
		base + "--listen [::1]:8086":             "",
		base + "--listen localhost:8086":         "",
		base + "--listen :8086" + tls:            "",
		base + "--listen :8086 --insecure":       "",
		base + "--listen :8086":                  "is not a loopback address",
		base + "--listen 0.0.0.0:8086":           "is not a loopback address",
		base + "--listen [::]:8086":              "is not a loopback address",
		base + "--listen 192.0.2.1:8086":         "is not a loopback address",
		base + "--listen localhost.example:8086": "is not a loopback address",
		base + "--listen 8086":                   "--listen: ",
		base + "--health-listen 8087":            "--health-listen: ",
		base + "--tls-cert c --tls-key k":        "needs all of",
		base + "--client-ca a":                   "needs all of",
		base + "--insecure" + tls:                "contradicts",
		base + "--reserved cpu=100m,memory=1Gi":  "",
		base + "--reserved cpu":                  `"cpu" is not like`,
		base + "--reserved cpu=-1":               `"cpu=-1" is not like`,
		base + "extra":                           `unexpected argument "extra"`,
		"--owner demo":                           "--cloud is required",
		"--cloud mock":                           "--owner is required",
		"--cloud nimbus://x --owner demo":        "invalid --cloud",
	} {
		t.Run(args, func(t *testing.T) {
			_, err := parse(strings.Fields(args), io.Discard)
			if want == "" {
				require.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, want)
			}
		})
	}
}
