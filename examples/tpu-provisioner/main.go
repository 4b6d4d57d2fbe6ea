// Command tpu-provisioner gives each Job whose pods wait for TPUs a GKE node pool
// of its own, and deletes the pool when the Job is over.
//
//	tpu-provisioner --cloud gke://PROJECT/LOCATION/CLUSTER --zone us-central1-a
//
// See docs/gke.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/muster/muster/cloudurl"
)

type settings struct {
	cloud, owner         string
	zone, serviceAccount string
	resync, retryAfter   time.Duration
	leaderElect          bool
	leaseNamespace       string
}

func (s *settings) register(flags *flag.FlagSet) {
	flags.StringVar(&s.cloud, "cloud", "", "required: gke://PROJECT/LOCATION/CLUSTER, or gke://?emulator")
	flags.StringVar(&s.zone, "zone", "", "required: where pools go, unless their pods select a zone")
	flags.StringVar(&s.owner, "owner", "tpu-provisioner", "marks the pools that it creates")
	flags.StringVar(&s.serviceAccount, "node-service-account", "", "the nodes' Google service account (default: the project's)")
	flags.DurationVar(&s.resync, "resync", 5*time.Minute, "how often every pool is compared with its Job")
	flags.DurationVar(&s.retryAfter, "retry-after", 5*time.Minute, "how long a Job waits for a new pool after one has failed")
	flags.BoolVar(&s.leaderElect, "leader-elect", true, "work only while holding the owner's Lease")
	flags.StringVar(&s.leaseNamespace, "leader-election-namespace", "", "the Lease's namespace (default: the Pod's)")
}

func (s *settings) check(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q", args[0])
	case !strings.HasPrefix(s.cloud, "gke://"):
		return errors.New("--cloud must be a gke:// URL")
	case s.zone == "":
		return errors.New("--zone is required")
	case s.resync < time.Second || s.retryAfter < time.Second:
		return errors.New("--resync and --retry-after must be at least 1s")
	}
	return nil
}

func main() {
	var s settings
	s.register(flag.CommandLine)
	flag.Parse()
	if err := s.check(flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "tpu-provisioner:", err)
		os.Exit(2)
	}
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)
	if err := run(ctrl.SetupSignalHandler(), s); err != nil {
		fmt.Fprintln(os.Stderr, "tpu-provisioner:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	cloud, err := cloudurl.Open(ctx, s.cloud)
	if err != nil {
		return err
	}
	manager, err := newManager(ctx, config, cloud, s)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
