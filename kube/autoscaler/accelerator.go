package autoscaler

import (
	"context"
	"errors"
	"maps"
	"math"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/internal/nodelabels"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

const (
	resourceGPU corev1.ResourceName = "nvidia.com/gpu"
	resourceTPU corev1.ResourceName = "google.com/tpu"

	labelTPU         = "cloud.google.com/gke-tpu-accelerator"
	labelTPUTopology = "cloud.google.com/gke-tpu-topology"

	// parallelLookups is how many machine types are read at once.
	parallelLookups = 8
)

func (s *Server) gpuLabel(context.Context, *emptypb.Empty) (*wire.GPULabelReply, error) {
	return &wire.GPULabelReply{Label: s.config.GPULabel}, nil
}

// gpuTypes fails rather than leave a type out, since the autoscaler keeps the
// first answer for good. The types that were read stay for its next attempt.
func (s *Server) gpuTypes(ctx context.Context, _ *emptypb.Empty) (*wire.GPUTypesReply, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	offers, err := s.offers(ctx)
	if err != nil {
		return nil, err
	}
	type use struct {
		template provider.Template
		zone     string
	}
	byType := map[string][]use{}
	for _, o := range offers {
		if len(o.entries) == 0 {
			continue
		}
		for _, t := range o.Spec.Choices() {
			byType[t.MachineType] = append(byType[t.MachineType], use{t, o.entries[0].zone})
		}
	}
	var (
		reply   = &wire.GPUTypesReply{Types: map[string]*anypb.Any{}}
		mu      sync.Mutex
		lookups errgroup.Group
	)
	lookups.SetLimit(parallelLookups)
	for name, uses := range byType {
		lookups.Go(func() error {
			machine, err := s.catalog.machineType(ctx, name, uses[0].zone)
			if errors.Is(err, provider.ErrNotFound) {
				// A type that has been withdrawn gives no more GPUs.
				return nil
			} else if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			for _, u := range uses {
				for _, gpu := range s.gpusOf(u.template, machine) {
					reply.Types[nodelabels.Value(gpu.Type)] = &anypb.Any{}
				}
			}
			return nil
		})
	}
	return reply, statusOf(lookups.Wait())
}

// gpusOf returns the GPUs of a machine that runs the template.
func (s *Server) gpusOf(t provider.Template, machine *provider.MachineType) []provider.Accelerator {
	if _, chips := tpuOf(machine.Name); chips > 0 {
		return nil
	}
	return nodelabels.GPUs(nodelabels.Accelerators(t, *machine), t.NodeLabels[s.config.GPULabel])
}

func (s *Server) addAccelerators(node *corev1.Node, t provider.Template, machine *provider.MachineType) {
	if kind, chips := tpuOf(machine.Name); chips > 0 {
		node.Status.Capacity[resourceTPU] = count(chips)
		node.Labels[labelTPU] = kind
		node.Labels[labelTPUTopology] = topologyOf(t)
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: string(resourceTPU), Value: "present", Effect: corev1.TaintEffectNoSchedule})
	}
	gpus := s.gpusOf(t, machine)
	total := 0
	for _, gpu := range gpus {
		total += gpu.Count
	}
	if total == 0 {
		return
	}
	node.Status.Capacity[resourceGPU] = count(total)
	maps.Copy(node.Labels, nodelabels.GPULabels(s.config.GPULabel, gpus))
}

// tpuOf reads a machine type such as ct5lp-hightpu-4t. It returns GKE's name
// for the TPU, if that is known, and the chips in one machine, or 0 if it has none.
func tpuOf(machineType string) (kind string, chips int) {
	parts := strings.Split(machineType, "-")
	if len(parts) != 3 || (!strings.HasPrefix(parts[0], "ct") && !strings.HasPrefix(parts[0], "tpu")) {
		return "", 0
	}
	number, ok := strings.CutSuffix(parts[2], "t")
	chips, err := strconv.Atoi(number)
	if !ok || err != nil {
		return "", 0
	}
	return map[string]string{
		"ct4p": "tpu-v4-podslice", "ct5lp": "tpu-v5-lite-podslice", "ct5p": "tpu-v5p-slice", "ct6e": "tpu-v6e-slice", "tpu7x": "tpu7x",
	}[parts[0]], chips
}

func topologyOf(t provider.Template) string {
	if t.Placement == nil {
		return ""
	}
	return t.Placement.TPUTopology
}

// sliceSize returns how many machines make up a group's TPU slice, or 0 if it
// is none. Where its type and topology do not say, that is its maximum.
func sliceSize(spec provider.NodeGroupSpec) int {
	topology := topologyOf(spec.Template)
	if topology == "" {
		return 0
	}
	chips := uint64(1)
	for side := range strings.SplitSeq(topology, "x") {
		n, _ := strconv.ParseUint(side, 10, 16) // A malformed side leaves no chips.
		chips = min(chips*n, math.MaxInt32)
	}
	if _, each := tpuOf(spec.Template.MachineType); each > 0 && chips > 0 {
		return max(int(chips)/each, 1)
	}
	return spec.Bounds.Max
}
