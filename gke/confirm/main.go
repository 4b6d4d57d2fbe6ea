// Confirm checks, on a project of yours, what Muster's Google providers assume
// and have seen only on an emulator. It makes a few small machines, which cost
// money, and deletes them again.
//
//	go run ./gke/confirm gce://PROJECT/REGION
//	go run ./gke/confirm gke://PROJECT/LOCATION/CLUSTER
//
// It uses Application Default Credentials, and touches only what has the owner
// "muster-confirm". If it was killed, -clean deletes what it left.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	var s settings
	flag.StringVar(&s.subnet, "subnet", "default", "the subnet for Compute Engine's machines")
	flag.BoolVar(&s.onlyClean, "clean", false, "only delete what an earlier run left")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: confirm [flags] gce://PROJECT/REGION | gke://PROJECT/LOCATION/CLUSTER")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	s.url = flag.Arg(0)
	s.kubectl = runKubectl

	// The first signal starts the cleaning up, and a second ends the program.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := run(ctx, s, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "confirm:", err)
		os.Exit(1)
	}
}
