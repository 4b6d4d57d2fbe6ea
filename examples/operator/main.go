// Command operator manages NodeGroup and LoadBalancer custom resources on any cloud.
//
//	kubectl apply -f deploy/crds
//	operator --cloud mock --owner demo --leader-elect=false --node-hooks=false
//	kubectl apply -f sample.yaml
//
// Its reconciler is meant to be copied: see docs/writing-a-controller.md.
package main

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.22.0 object crd paths=./... output:crd:dir=deploy/crds

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/kube/program"
)

type settings struct {
	cloud, owner                  string
	nodeHooks                     bool
	parallelWrites                int
	resync                        time.Duration
	leaderElect                   bool
	leaseNamespace                string
	metricsAddress, healthAddress string
	shared                        program.Flags
	version                       bool
}

func (s *settings) register(flags *flag.FlagSet) {
	flags.StringVar(&s.cloud, "cloud", "", "required: "+cloudurl.Usage)
	flags.StringVar(&s.owner, "owner", "", "required: marks what the operator creates; no other cluster may use the same")
	flags.BoolVar(&s.nodeHooks, "node-hooks", true, "members are Nodes of this cluster: wait for new ones, drain old ones, and repair by their readiness")
	flags.IntVar(&s.parallelWrites, "parallel-writes", 10, "the most writes to the cloud in flight")
	flags.DurationVar(&s.resync, "resync", time.Minute, "how often a resource is compared with the cloud")
	flags.BoolVar(&s.leaderElect, "leader-elect", true, "work only while holding the owner's Lease")
	flags.StringVar(&s.leaseNamespace, "leader-election-namespace", "", "the Lease's namespace (default: the Pod's)")
	flags.StringVar(&s.metricsAddress, "metrics-bind-address", "127.0.0.1:8080", "where to serve Prometheus metrics, or 0 for nowhere")
	flags.StringVar(&s.healthAddress, "health-probe-bind-address", "0", "where to serve /healthz and /readyz, or 0 for nowhere")
	flags.BoolVar(&s.version, "version", false, "print the version")
	s.shared.Register(flags)
}

func (s *settings) check(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q", args[0])
	case s.cloud == "":
		return errors.New("--cloud is required")
	case s.owner == "":
		return errors.New("--owner is required")
	case s.resync < time.Second:
		return errors.New("--resync must be at least 1s")
	}
	return nil
}

func main() {
	var s settings
	s.register(flag.CommandLine)
	flag.Parse()
	if s.version {
		fmt.Println("muster operator", program.Version())
		return
	}
	if err := s.check(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(2)
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	logger.Info("starting", "version", program.Version())
	if err := run(ctrl.SetupSignalHandler(), s); err != nil {
		fmt.Fprintln(os.Stderr, "operator:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	store, err := s.shared.Store(config)
	if err != nil {
		return fmt.Errorf("--store: %w", err)
	}
	cloud, err := cloudurl.Open(ctx, s.cloud, cloudurl.WithStore(store))
	if err != nil {
		return err
	}
	manager, err := newManager(config, cloud, s)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
