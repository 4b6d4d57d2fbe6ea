package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The operator is meant to be copied, so it may import nothing internal. Delete this file from a copy.
func TestACopyBuildsInAnotherModule(t *testing.T) {
	const (
		muster = "github.com/muster/muster"
		copied = "example.com/operator"
	)
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	if _, err := os.Stat(filepath.Join(root, "examples/operator/copy_test.go")); err != nil {
		t.Skip("this is a copy")
	}
	dir := t.TempDir()
	rewrite := func(from, to string, changes ...string) {
		text, err := os.ReadFile(from)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(to, []byte(strings.NewReplacer(changes...).Replace(string(text))), 0o600))
	}
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		if entry.IsDir() {
			return os.MkdirAll(filepath.Join(dir, path), 0o700)
		}
		rewrite(path, filepath.Join(dir, path), muster+"/examples/operator", copied)
		return nil
	}))
	// With Muster's own requirements, nothing needs downloading.
	header := "module " + copied + "\nrequire " + muster + " v0.0.0\nreplace " + muster + " => \"" + root + "\""
	rewrite(filepath.Join(root, "go.mod"), filepath.Join(dir, "go.mod"), "module "+muster, header)
	rewrite(filepath.Join(root, "go.sum"), filepath.Join(dir, "go.sum"))

	// This compiles the program and its tests, and saves the time of linking them.
	compile := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-export", "-test", "./...")
	compile.Dir = dir
	compile.Env = append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
