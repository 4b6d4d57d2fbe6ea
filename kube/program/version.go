package program

import (
	"cmp"
	"runtime"
	"runtime/debug"
)

// Version describes the running program, like "v1.2.0 go1.26.0 linux/amd64". The
// go command takes the first part from the module's version, or the checkout's tag or commit.
func Version() string {
	var module string
	if info, ok := debug.ReadBuildInfo(); ok {
		module = info.Main.Version
	}
	return cmp.Or(module, "(devel)") + " " + runtime.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH
}
