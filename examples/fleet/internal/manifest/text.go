package manifest

import (
	"bytes"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 4 << 20

// readText returns the file as UTF-8, with no byte-order mark.
func readText(r io.Reader) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxBytes {
		return nil, errorAt(lineAt(text, maxBytes), "the file is too large: it passes the limit of %d MiB here", maxBytes>>20)
	}

	// Windows PowerShell's ">" writes UTF-16. The validator is for JSON, whose parser would replace a bad byte silently.
	text, _, err = transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), text)
	if err != nil {
		return nil, errorAt(lineAt(text, len(text)), "the text is not UTF-8: save the file as UTF-8")
	}
	// A tool that adds a mark to a file which has one leaves two.
	return bytes.TrimLeft(text, "\uFEFF"), nil
}

// lineAt returns the number of the line that holds the byte at offset.
func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}
