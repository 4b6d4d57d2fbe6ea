// Bench is the program behind hack/bench. It runs one workload on the OpenStack
// lab or on moto through fleet and through OpenTofu, each step in a new process and
// behind a proxy that counts requests, and holds fleet to its targets.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// step is one part of the workload, with fleet's targets for it.
type step struct {
	name string
	// size is the number of servers afterwards. Zero destroys everything.
	size int
	// fewer is how many times fewer requests fleet must make than OpenTofu, and
	// share the most of OpenTofu's time that it may take, unless it is zero.
	fewer, share float64
}

// memoryShare is the most of OpenTofu's peak memory that fleet may use.
const memoryShare = 1.0 / 3

// measurement is the cost of one step.
type measurement struct {
	began    time.Time
	took     time.Duration
	requests []request
	// peakMiB is the memory of all the tool's processes, and largestMiB that of the largest.
	peakMiB, largestMiB float64
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		fleetPath = flag.String("fleet", "fleet", "the fleet program")
		tofuPath  = flag.String("tofu", "", "the OpenTofu program; without it only fleet is measured")
		plugins   = flag.String("plugins", "", "the directory that holds OpenTofu's provider")
		onAWS     = flag.Bool("aws", false, "run on moto, and not on the OpenStack lab")
		kinds     = flag.Bool("v", false, "list the requests by kind")
		each      = flag.Bool("vv", false, "list each request")
	)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var c cloud
	if *onAWS {
		c, err = aws(ctx)
	} else {
		c, err = openStack(dir)
	}
	if err != nil {
		return err
	}
	defer c.close()

	name := "bench-" + strings.ToLower(rand.Text()[:6])
	tools := []tool{fleet(c, *fleetPath, dir, name)}
	if *tofuPath != "" {
		peer, err := openTofu(ctx, c, *tofuPath, *plugins, dir, name+"-tofu")
		if err != nil {
			return err
		}
		tools = append(tools, peer)
	}
	var results [][]measurement
	for _, t := range tools {
		measurements, err := t.measure(ctx, c)
		if err != nil {
			return err
		}
		results = append(results, measurements)
		for i, m := range measurements {
			if *kinds || *each {
				fmt.Printf("%s, %s:\n%s\n", t.name, c.steps[i].name, listRequests(m, *each))
			}
		}
	}
	if len(results) == 1 {
		fmt.Print(alone(c.steps, results[0]))
		return nil
	}
	table, misses := compare(c.steps, results[0], results[1])
	fmt.Print(table)
	if len(misses) > 0 {
		return errors.New("missed: " + strings.Join(misses, "; "))
	}
	return nil
}
