// Command autoscaler is cluster-autoscaler's externalgrpc provider for any cloud.
//
//	autoscaler --cloud mock --owner demo
//	autoscaler --cloud openstack://prod --owner my-cluster --listen :8086 \
//		--tls-cert tls.crt --tls-key tls.key --client-ca ca.crt
//
// deploy/ holds manifests for it and for cluster-autoscaler. See docs/autoscaler.md.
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

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/nodehooks"
	"github.com/muster/muster/provider"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := command(ctx, os.Args[1:], os.Stderr)
	stop()
	os.Exit(status)
}

// command returns the exit status: 2 for bad usage, and 1 for a failure.
func command(ctx context.Context, args []string, stderr io.Writer) int {
	s, err := parse(args, stderr)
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
	credentials, err := s.credentials(logger)
	if err != nil {
		return err
	}
	client, err := newClient(ctx, s, logger)
	if err != nil {
		return err
	}
	server, err := autoscaler.New(client, autoscaler.Config{Logger: logger, GPULabel: s.gpuLabel, Reserved: s.reserved})
	if err != nil {
		return err
	}
	return serve(ctx, server, s, credentials, logger)
}

func newClient(ctx context.Context, s *settings, logger *slog.Logger) (*provider.Client, error) {
	options := provider.Options{Owner: s.owner, Logger: logger}
	if s.nodeHooks {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("--node-hooks: %w", err)
		}
		// A roll asks about every member, which the default of 5 a second would draw out.
		config.QPS = 50
		config.Burst = 100
		clientset, err := kubernetes.NewForConfig(config)
		if err != nil {
			return nil, fmt.Errorf("--node-hooks: %w", err)
		}
		hooks := nodehooks.New(clientset, nodehooks.Config{})
		options.Ready = hooks.Ready
		options.BeforeRemove = hooks.BeforeRemove
	}
	cloud, err := s.cloud.Open(ctx)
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
