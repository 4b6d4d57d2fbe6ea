package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/muster/muster/cloudurl"
	"github.com/muster/muster/kube/program"
)

type settings struct {
	cloud               cloudurl.URL
	owner               string
	listen, health      string
	cert, key, clientCA string
	insecure, nodeHooks bool
	gpuLabel            string
	reserved            corev1.ResourceList
	tpuSlices           bool
	shared              program.Flags
	version             bool
}

// parse reads the command line. It writes only the help, when that is asked for.
func parse(args []string, help io.Writer) (*settings, error) {
	var (
		s     = &settings{reserved: corev1.ResourceList{}}
		flags = flag.NewFlagSet("autoscaler", flag.ContinueOnError)
		cloud = flags.String("cloud", "", "required: a cloud `URL`")
	)
	flags.StringVar(&s.owner, "owner", "", "required: whose node groups to offer")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:8086", "the `address` that cluster-autoscaler calls")
	flags.StringVar(&s.health, "health-listen", "", "an `address` for /healthz and /readyz, in plain HTTP")
	flags.StringVar(&s.cert, "tls-cert", "", "a `file` with the server's certificate")
	flags.StringVar(&s.key, "tls-key", "", "a `file` with its key")
	flags.StringVar(&s.clientCA, "client-ca", "", "a `file` with the authority that signs cluster-autoscaler's certificate")
	flags.BoolVar(&s.insecure, "insecure", false, "allow plain text beyond loopback: whoever can connect can delete machines")
	flags.BoolVar(&s.nodeHooks, "node-hooks", false, "members are Nodes of the cluster of KUBECONFIG or of this Pod: wait for new ones, drain old ones, and model templates on them")
	flags.StringVar(&s.gpuLabel, "gpu-label", "", "the `label` of Nodes that have a GPU (default: the cloud's, or muster/gpu)")
	flags.Func("reserved", "the `resources` that a Node keeps from pods, such as cpu=100m,memory=512Mi", s.reserve)
	flags.BoolVar(&s.tpuSlices, "tpu-slices", false, "offer TPU slices of several machines, which cluster-autoscaler never scales down")
	flags.BoolVar(&s.version, "version", false, "print the version")
	s.shared.Register(flags)

	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(help, "Usage: autoscaler --cloud URL --owner NAME [flags]\n\n")
		flags.SetOutput(help)
		flags.PrintDefaults()
		fmt.Fprintf(help, "\n%s\n", cloudurl.Usage)
		return nil, err
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case s.version:
		return s, nil
	case *cloud == "":
		return nil, errors.New("--cloud is required")
	case s.owner == "":
		return nil, errors.New("--owner is required")
	}
	if s.cloud, err = cloudurl.Parse(*cloud); err != nil {
		return nil, err
	}
	return s, s.checkAddresses()
}

func (s *settings) reserve(list string) error {
	for pair := range strings.SplitSeq(list, ",") {
		name, amount, _ := strings.Cut(strings.TrimSpace(pair), "=")
		quantity, err := resource.ParseQuantity(amount)
		if name == "" || err != nil || quantity.Sign() < 0 {
			return fmt.Errorf("%q is not like memory=512Mi", pair)
		}
		s.reserved[corev1.ResourceName(name)] = quantity
	}
	return nil
}

func (s *settings) secure() bool { return s.cert != "" || s.key != "" || s.clientCA != "" }

func (s *settings) checkAddresses() error {
	if _, _, err := net.SplitHostPort(s.health); s.health != "" && err != nil {
		return fmt.Errorf("--health-listen: %w", err)
	}
	host, port, err := net.SplitHostPort(s.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	if host == "localhost" {
		// What a name resolves to is not ours to vouch for.
		host = "127.0.0.1"
		s.listen = net.JoinHostPort(host, port)
	}
	ip, _ := netip.ParseAddr(host) // Any other name gives the zero address, which is not loopback.
	lacksFile := s.cert == "" || s.key == "" || s.clientCA == ""
	switch {
	case s.secure() && lacksFile:
		return errors.New("mutual TLS needs all of --tls-cert, --tls-key and --client-ca")
	case s.secure() && s.insecure:
		return errors.New("--insecure contradicts --tls-cert")
	case !s.secure() && !s.insecure && !ip.IsLoopback():
		return fmt.Errorf("--listen %s is not a loopback address: give --tls-cert, --tls-key and --client-ca, or --insecure", s.listen)
	}
	return nil
}
