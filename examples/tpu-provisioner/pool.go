package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/gke"
	"github.com/muster/muster/provider"
)

// What pods ask for.
const (
	acceleratorSelector        = "cloud.google.com/gke-tpu-accelerator"
	topologySelector           = "cloud.google.com/gke-tpu-topology"
	spotSelector               = "cloud.google.com/gke-spot"
	reservationSelector        = "cloud.google.com/reservation-name"
	reservationProjectSelector = "cloud.google.com/reservation-project"
	tpuResource                = "google.com/tpu"
)

// The node labels that tie a pool to its Job.
const (
	namespaceLabel = "tpu-provisioner.muster.example.com/namespace"
	jobLabel       = "tpu-provisioner.muster.example.com/job"
	// shapeLabel tells when a Job has come back under the same name with other needs.
	shapeLabel = "tpu-provisioner.muster.example.com/shape"
)

// family is one generation of TPUs.
type family struct {
	// machines begins the names of its machine types.
	machines   string
	dimensions int
	// chips are the numbers of chips that a host can have.
	chips []int
	// policy says that its slices need a workload policy, made beforehand.
	policy bool
}

var families = map[string]family{
	"tpu-v4-podslice":      {machines: "ct4p-hightpu", dimensions: 3, chips: []int{4}},
	"tpu-v5-lite-podslice": {machines: "ct5lp-hightpu", dimensions: 2, chips: []int{1, 4, 8}},
	"tpu-v5p-slice":        {machines: "ct5p-hightpu", dimensions: 3, chips: []int{4}},
	"tpu-v6e-slice":        {machines: "ct6e-standard", dimensions: 2, chips: []int{1, 4, 8}},
	"tpu7x":                {machines: "tpu7x-standard", dimensions: 3, chips: []int{1, 4}, policy: true},
}

// sliceHostChips is the number of chips on each host of a multi-host slice.
const sliceHostChips = 4

var (
	topologyPattern = regexp.MustCompile(`^[1-9]\d{0,2}(x[1-9]\d{0,2})+$`)
	// setByGKE matches the labels that GKE and Kubernetes give a node by themselves.
	setByGKE = regexp.MustCompile(`(^|\.)(google\.com|gke\.io|kubernetes\.io|k8s\.io)/`)
	// poolSettings are labels in those domains that GKE takes from the pool instead.
	poolSettings = []string{"cloud.google.com/gke-tpu-ici-resiliency", "cloud.google.com/gke-location-hint"}
)

func poolName(job types.NamespacedName) string { return provider.Name(job.Name, job.Namespace) }

// poolFor returns the pool on which a Job's pod can run.
func (s settings) poolFor(job types.NamespacedName, pod *corev1.PodSpec) (provider.NodeGroupSpec, error) {
	selectors := pod.NodeSelector
	template, hosts, err := machinesFor(selectors[acceleratorSelector], selectors[topologySelector], chipsOf(pod))
	if err != nil {
		return provider.NodeGroupSpec{}, err
	}
	if selectors[spotSelector] == "true" {
		template.Spot = true
		template.Taints = []provider.Taint{{Key: spotSelector, Value: "true", Effect: provider.TaintNoSchedule}}
	}
	reservation := selectors[reservationSelector]
	if project := selectors[reservationProjectSelector]; project != "" && reservation != "" {
		reservation = "projects/" + project + "/reservations/" + reservation
	}
	if reservation != "" {
		template.Reservation = &provider.Reservation{Name: reservation}
	}
	if template.Spot && reservation != "" {
		return provider.NodeGroupSpec{}, fmt.Errorf("%s and %s exclude each other", spotSelector, reservationSelector)
	}
	zone := s.zone
	if selected := selectors[corev1.LabelTopologyZone]; selected != "" {
		zone = selected
	}

	template.NodeLabels = map[string]string{}
	for key, value := range selectors {
		if !setByGKE.MatchString(key) || slices.Contains(poolSettings, key) {
			template.NodeLabels[key] = value
		}
	}
	template.NodeLabels[namespaceLabel] = job.Namespace
	template.NodeLabels[jobLabel] = job.Name
	// Only what the pod asked for goes in, so that new flags never rebuild a pool under a running Job.
	// The zone stays out, since a webhook may have later pods select the one that the first pod got.
	template.NodeLabels[shapeLabel] = provider.Name(template.MachineType, selectors[topologySelector], strconv.FormatBool(template.Spot), reservation)
	return provider.NodeGroupSpec{
		Name: poolName(job), Size: &hosts, Zones: []string{zone}, Template: template,
		// An upgrade would take the slice from under its Job.
		Extensions: provider.Extend(gke.NodeGroupExtension{AutoUpgrade: new(false), SecureBoot: new(true), MaxPodsPerNode: 15, ServiceAccount: s.serviceAccount}),
	}, nil
}

// machinesFor works out the machines of a slice. Each pod takes all the chips of one host.
func machinesFor(accelerator, topology string, perHost int) (_ provider.Template, hosts int, _ error) {
	f, known := families[accelerator]
	sides := strings.Split(topology, "x")
	switch {
	case !known:
		return provider.Template{}, 0, fmt.Errorf("%s: %q is not a known accelerator", acceleratorSelector, accelerator)
	case !topologyPattern.MatchString(topology) || len(sides) != f.dimensions:
		return provider.Template{}, 0, fmt.Errorf("%s: %q is not a topology of %d dimensions", topologySelector, topology, f.dimensions)
	case !slices.Contains(f.chips, perHost):
		return provider.Template{}, 0, fmt.Errorf("%s: a pod of %s must ask for one of %v, not %d", tpuResource, accelerator, f.chips, perHost)
	}
	chips := 1
	for _, side := range sides {
		n, _ := strconv.Atoi(side) // The pattern admits only short numbers.
		chips *= n
	}
	hosts = chips / perHost
	if chips%perHost != 0 || (hosts > 1 && perHost != sliceHostChips) {
		return provider.Template{}, 0, fmt.Errorf("%s: %s cannot be made of hosts with %d chips", topologySelector, topology, perHost)
	}
	t := provider.Template{MachineType: fmt.Sprintf("%s-%dt", f.machines, perHost)}
	if hosts > 1 {
		t.Placement = &provider.Placement{TPUTopology: topology}
		if f.policy {
			t.Placement.Policy = "tpu-provisioner-" + topology
		}
	}
	return t, hosts, nil
}

func chipsOf(pod *corev1.PodSpec) (chips int) {
	for _, c := range pod.Containers {
		chips += int(c.Resources.Limits.Name(tpuResource, "").Value())
	}
	return chips
}
