// Command cloud-controller-manager runs Kubernetes' node, node-lifecycle and
// service controllers on any of Muster's providers.
//
//	cloud-controller-manager --cloud openstack://prod --cluster-name my-cluster --cloud-config ccm.yaml
//
// It is the upstream command, with its flags, and --cloud and those of package
// program. The cluster's name is the owner of the load balancers. The optional
// configuration is a [ccm.Config] in YAML. See deploy/ and docs/cloud-controller-manager.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"os"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/kube/ccm"
	"github.com/muster/muster/kube/program"
	"github.com/muster/muster/provider"
)

func main() {
	opts, err := options.NewCloudControllerManagerOptions()
	exitOn(err)
	// Upstream insists on a name here, and its default cluster name is one that many clusters share.
	opts.KubeCloudShared.CloudProvider.Name = "muster"
	opts.KubeCloudShared.ClusterName = ""

	var flags cliflag.NamedFlagSets
	url := flags.FlagSet("muster").String("cloud", "", "Required: "+cloudurl.Usage)
	var shared program.Flags
	// This program creates no machine. It takes these so that all of Muster's can be given the same.
	var goFlags flag.FlagSet
	shared.Register(&goFlags)
	flags.FlagSet("muster").AddGoFlagSet(&goFlags)
	initialize := func(c *config.CompletedConfig) cloudprovider.Interface {
		klog.InfoS("Starting", "version", program.Version())
		store, err := shared.Store(c.Kubeconfig)
		exitOn(err)
		settings := c.ComponentConfig.KubeCloudShared
		cloud, err := newCloud(context.Background(), *url, settings.ClusterName, settings.CloudProvider.CloudConfigFile, cloudurl.WithStore(store))
		exitOn(err)
		return cloud
	}

	controllers := maps.Clone(app.DefaultInitFuncConstructors)
	delete(controllers, names.NodeRouteController)
	aliases := names.CCMControllerAliases()
	maps.DeleteFunc(aliases, func(_, name string) bool { return name == names.NodeRouteController })

	command := app.NewCloudControllerManagerCommand(opts, initialize, controllers, aliases, flags, wait.NeverStop)
	printOwnVersion(command)
	os.Exit(cli.Run(command))
}

// printOwnVersion takes over upstream's --version, which would print a placeholder for Kubernetes' own.
func printOwnVersion(command *cobra.Command) {
	run := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		if command.Flags().Lookup("version").Value.String() != "true" {
			return run(command, args)
		}
		_, err := fmt.Fprintln(command.OutOrStdout(), "muster cloud-controller-manager", program.Version())
		return err
	}
}

func newCloud(ctx context.Context, url, cluster, configFile string, options ...cloudurl.Option) (*ccm.Cloud, error) {
	// No default: the wrong cloud would answer that real Nodes have no machines.
	if url == "" {
		return nil, errors.New("--cloud is required")
	}
	if cluster == "" {
		return nil, errors.New("--cluster-name is required")
	}
	var cfg ccm.Config
	if configFile != "" {
		data, err := os.ReadFile(configFile)
		if err == nil {
			err = yaml.UnmarshalStrict(data, &cfg)
		}
		if err != nil {
			return nil, fmt.Errorf("--cloud-config: %w", err)
		}
	}
	cloud, err := cloudurl.Open(ctx, url, options...)
	if err != nil {
		return nil, fmt.Errorf("--cloud: %w", err)
	}
	client, err := provider.NewClient(cloud, provider.Options{
		Owner:  cluster,
		Logger: slog.New(logr.ToSlogHandler(klog.Background())),
	})
	if err != nil {
		return nil, fmt.Errorf("--cluster-name: %w", err)
	}
	return ccm.New(client, cfg)
}

func exitOn(err error) {
	if err != nil {
		klog.ErrorS(err, "Cannot start")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}
