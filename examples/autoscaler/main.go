// Command autoscaler is cluster-autoscaler's externalgrpc provider for any cloud.
//
//	autoscaler --cloud mock --owner demo
//	autoscaler --cloud openstack://prod --owner my-cluster --listen :8086 \
//		--tls-cert tls.crt --tls-key tls.key --client-ca ca.crt
//
// The Helm chart installs it beside cluster-autoscaler, and deploy/ holds plain
// manifests for both. See docs/autoscaler.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/nodehooks"
	"github.com/muster/muster/kube/program"
	"github.com/muster/muster/provider"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// command returns the exit status: 2 for bad usage, and 1 for a failure.
func command(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	s, err := parse(args, stderr)
	if err == nil && s.version {
		fmt.Fprintln(stdout, "muster autoscaler", program.Version())
		return 0
	}
	status := 2
	if err == nil {
		status = 1
		err = run(ctx, s, slog.New(slog.NewTextHandler(stderr, nil)))
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(stderr, "autoscaler:", err)
	return status
}

func run(ctx context.Context, s *settings, logger *slog.Logger) error {
	logger.Info("starting", "version", program.Version())
	credentials, err := s.credentials(logger)
	if err != nil {
		return err
	}
	kube, err := findCluster(s)
	if err != nil {
		return err
	}
	client, err := newClient(ctx, s, kube, logger)
	if err != nil {
		return err
	}
	config := autoscaler.Config{Logger: logger, GPULabel: s.gpuLabel, Reserved: s.reserved, TPUSlices: s.tpuSlices}
	if s.nodeHooks {
		config.Nodes, err = kube.watchNodes(ctx)
		if err != nil {
			return err
		}
	}
	server, err := autoscaler.New(client, config)
	if err != nil {
		return err
	}
	return serve(ctx, server, s, credentials, logger)
}

func newClient(ctx context.Context, s *settings, kube cluster, logger *slog.Logger) (*provider.Client, error) {
	options := provider.Options{Owner: s.owner, Logger: logger, Bootstrap: s.shared.Bootstrap(kube.client)}
	if s.nodeHooks {
		hooks := nodehooks.New(kube.client, nodehooks.Config{})
		options.Ready = hooks.Ready
		options.BeforeRemove = hooks.BeforeRemove
		options.Healthy = hooks.Healthy
	}
	store, err := s.shared.Store(kube.config)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	cloud, err := s.cloud.Open(ctx, cloudurl.WithStore(store))
	if err != nil {
		return nil, err
	}
	client, err := provider.NewClient(cloud, options)
	if err == nil && client.Capabilities().Name == "mock" {
		// No other process can reach this cloud to put a group in it.
		_, err = client.NodeGroups.Ensure(ctx, provider.NodeGroupSpec{
			Name: "demo", Bounds: &provider.Bounds{Max: 10}, Zones: []string{"az1", "az2"},
			Template: provider.Template{MachineType: "small", Image: "tiny", Network: "private"},
		})
	}
	return client, err
}
