package manifest

import (
	"strings"
	"testing"
)

func BenchmarkLargeFiles(b *testing.B) {
	const group = "owner: a\nnodeGroups:\n  - name: a\n    extensions:\n      other:\n        list:"
	for name, text := range map[string]string{
		"a list of 4 MB":            group + " [" + strings.Repeat("a,", 2_000_000) + "a]\n",
		"a syntax error after 1 MB": group + "\n" + strings.Repeat("        - a\n", 85_000) + "  ]\n",
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, _ = Read(strings.NewReader(text), nil)
			}
		})
	}
}
