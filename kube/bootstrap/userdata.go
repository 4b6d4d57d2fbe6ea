package bootstrap

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"strings"

	"github.com/muster/muster/provider"
)

// scriptName sorts after "part-001" and "runcmd". cloud-init runs scripts in the order of
// their names, so the template's own commands can install what the join needs.
const scriptName = "zz-kubeadm-join"

// part is one part of a MIME archive.
type part struct {
	header textproto.MIMEHeader
	body   string
}

// templatePart returns the part that holds a template's user data, or nil if it has none.
func templatePart(data provider.UserData) (*part, error) {
	text := strings.TrimLeft(string(data), "\ufeff \t\r\n")
	if text == "" {
		return nil, nil
	}
	if strings.HasPrefix(text, "#") {
		// cloud-init tells the kind of a text/plain part by its first line.
		header := textproto.MIMEHeader{"Content-Type": {"text/plain; charset=utf-8"}, "Content-Transfer-Encoding": {"base64"}}
		return &part{header, base64.StdEncoding.EncodeToString([]byte(text))}, nil
	}
	message, err := mail.ReadMessage(strings.NewReader(text))
	if err != nil || message.Header.Get("Content-Type") == "" {
		return nil, provider.Invalid(string(provider.FieldUserData),
			"must be for cloud-init, to be combined with a kubeadm join: begin it with #cloud-config, #! or a MIME header")
	}
	body, err := io.ReadAll(message.Body)
	return &part{textproto.MIMEHeader(message.Header), string(body)}, err
}

// archive returns a MIME archive of the template's part, if any, and the script. The same
// input gives the same bytes, as a cloud's idempotency token requires of a repeated create.
func archive(own *part, script string) provider.UserData {
	var parts []part
	if own != nil {
		parts = append(parts, *own)
	}
	parts = append(parts, part{body: script, header: textproto.MIMEHeader{
		"Content-Type":        {"text/x-shellscript"},
		"Content-Disposition": {"attachment; filename=" + scriptName},
	}})
	// No part can hold a digest of itself.
	sum := sha256.Sum256([]byte(parts[0].body))
	boundary := fmt.Sprintf("muster-%x", sum[:8])

	var out strings.Builder
	fmt.Fprintf(&out, "Content-Type: multipart/mixed; boundary=%s\r\nMIME-Version: 1.0\r\n\r\n", boundary)
	// The boundary is valid and a Builder takes every write, so nothing below can fail.
	w := multipart.NewWriter(&out)
	_ = w.SetBoundary(boundary)
	for _, p := range parts {
		body, _ := w.CreatePart(p.header)
		_, _ = io.WriteString(body, p.body)
	}
	_ = w.Close()
	return provider.UserData(out.String())
}
