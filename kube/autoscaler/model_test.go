package autoscaler_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/emptypb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/muster/muster/kube/autoscaler"
	"github.com/muster/muster/kube/autoscaler/internal/wire"
	"github.com/muster/muster/provider"
)

// These are cluster-autoscaler's defaults.
const (
	maxStartup   = 15 * time.Minute
	maxProvision = 15 * time.Minute
	firstBackOff = 5 * time.Minute
)

// model makes the calls of cluster-autoscaler's main loop, and decides from the
// replies as that does when it balances similar groups. It never scales down.
type model struct {
	*caller
	cluster *cluster

	// pods each need a Node of their own, which has the selected labels, and a GPU if needGPU.
	pods     int
	selector labels.Set
	needGPU  bool
	// startupTaint is --startup-taint for uninitialized Nodes. Without it they count as ready.
	startupTaint bool

	unregisteredSince map[string]time.Time
	backOffUntil      map[string]time.Time
	// bought adds up the increases, and refused are those that failed.
	bought  int
	refused []error
	// skipped counts the loops that ended at Refresh.
	skipped int
	// deleted are the instances that failed, or never had a Node.
	deleted []string
}

// groupState is what one loop finds out about a group.
type groupState struct {
	*wire.Group
	size int
	// upcoming is how many Nodes are on their way, and example what they will be like.
	upcoming int
	example  *corev1.Node
}

func newModel(t *testing.T, cloud provider.Provider, specs ...provider.NodeGroupSpec) *model {
	ensure(t, cloud, specs...)
	nodes := newCluster(t, cloud)
	return &model{
		caller: connect(t, clientOf(t, cloud), autoscaler.Config{Nodes: nodes.lister()}), cluster: nodes,
		unregisteredSince: map[string]time.Time{}, backOffUntil: map[string]time.Time{},
	}
}

func (m *model) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(loopInterval) {
		m.cluster.advance()
		m.decide()
	}
}

// decide is one loop of the autoscaler.
func (m *model) decide() {
	if m.call("Refresh", &emptypb.Empty{}) != nil {
		m.skipped++
		return
	}
	m.scaleUp(m.survey())
}

func (m *model) survey() (groups []*groupState) {
	nodes := m.cluster.nodes()
	byGroup := map[string][]*corev1.Node{}
	for _, node := range nodes {
		id := m.groupOf(&wire.Node{ProviderId: node.Spec.ProviderID, Name: node.Name, Labels: node.Labels})
		byGroup[id] = append(byGroup[id], node)
	}
	for _, g := range m.groups() {
		m.removeStragglers(g.Id, nodes)
		state := &groupState{Group: g, size: m.size(g.Id), example: m.template(g.Id)}
		state.upcoming = state.size
		for _, node := range byGroup[g.Id] {
			if !m.starting(g.Id, node) {
				state.upcoming--
			}
			if m.started(node) {
				state.example = node
			}
		}
		groups = append(groups, state)
	}
	return groups
}

// started reports that a Node is ready, and has the GPU that its label promises.
func (m *model) started(node *corev1.Node) bool {
	_, promisesGPU := node.Labels[ask(m.caller, "GPULabel", &emptypb.Empty{}, &wire.GPULabelReply{}).Label]
	heldByTaint := m.startupTaint && len(node.Spec.Taints) > 0
	ready := len(node.Status.Conditions) > 0 && !heldByTaint
	return ready && (!promisesGPU || hasGPU(node))
}

// starting reports that a Node is still waited for. Options from the server
// replace all of the autoscaler's, and have no field for how long it waits.
func (m *model) starting(id string, node *corev1.Node) bool {
	defaults := &wire.Options{ScaleDownThreshold: 0.5}
	reply := ask(m.caller, "NodeGroupGetOptions", &wire.OptionsRequest{Id: id, Defaults: defaults}, &wire.OptionsReply{})
	return reply.Options == nil && !m.started(node) && time.Since(node.CreationTimestamp.Time) < maxStartup
}

// removeStragglers deletes the instances that failed, and those whose ID no Node has had for too long.
func (m *model) removeStragglers(id string, nodes []*corev1.Node) {
	for _, in := range m.instances(id) {
		registered := slices.ContainsFunc(nodes, func(n *corev1.Node) bool { return n.Spec.ProviderID == in.Id })
		if registered || in.Status.State == wire.State_STATE_DELETING {
			delete(m.unregisteredSince, in.Id)
			continue
		}
		require.Equal(m.t, id, m.groupOf(&wire.Node{ProviderId: in.Id, Name: in.Id}))
		if m.unregisteredSince[in.Id].IsZero() {
			m.unregisteredSince[in.Id] = time.Now()
		}
		if in.Status.Failure != nil || time.Since(m.unregisteredSince[in.Id]) > maxProvision {
			require.NoError(m.t, m.delete(id, in.Id))
			m.deleted = append(m.deleted, in.Id)
			m.backOffUntil[id] = time.Now().Add(firstBackOff)
		}
	}
}

func (m *model) scaleUp(groups []*groupState) {
	pending := m.pending()
	var usable []*groupState
	for _, g := range groups {
		if !m.fits(g.example) {
			continue
		}
		pending -= max(g.upcoming, 0)
		if g.size < int(g.Max) && time.Now().After(m.backOffUntil[g.Id]) {
			usable = append(usable, g)
		}
	}
	if len(usable) == 0 {
		return
	}
	chosen := usable[0]
	usable = slices.DeleteFunc(usable, func(g *groupState) bool { return !similar(chosen.example, g.example) })
	deltas := balance(usable, pending)
	for _, id := range slices.Sorted(maps.Keys(deltas)) {
		if err := m.increase(id, int32(deltas[id])); err != nil {
			m.refused = append(m.refused, err)
			m.backOffUntil[id] = time.Now().Add(firstBackOff)
			return
		}
		m.bought += deltas[id]
	}
}

// balance gives each new Node to the smallest group that has room.
func balance(groups []*groupState, nodes int) map[string]int {
	deltas := map[string]int{}
	for range nodes {
		groups = slices.DeleteFunc(groups, func(g *groupState) bool { return g.size >= int(g.Max) })
		if len(groups) == 0 {
			break
		}
		smallest := slices.MinFunc(groups, func(a, b *groupState) int { return a.size - b.size })
		smallest.size++
		deltas[smallest.Id]++
	}
	return deltas
}

// pending counts the Pods that have no Node.
func (m *model) pending() int {
	pending := m.pods
	for _, node := range m.cluster.nodes() {
		if schedulable(node) && m.fits(node) {
			pending--
		}
	}
	return pending
}

func (m *model) fits(node *corev1.Node) bool {
	return m.selector.AsSelector().Matches(labels.Set(node.Labels)) && (!m.needGPU || hasGPU(node))
}

func schedulable(node *corev1.Node) bool {
	return len(node.Status.Conditions) > 0 && len(node.Spec.Taints) == 0
}

func hasGPU(node *corev1.Node) bool {
	gpus := node.Status.Allocatable[resourceGPU]
	return !gpus.IsZero()
}

// similar is the test for balancing two groups, without its allowance of a few percent.
func similar(a, b *corev1.Node) bool {
	compared := func(node *corev1.Node) map[string]string {
		rest := maps.Clone(node.Labels)
		for _, key := range []string{corev1.LabelHostname, corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaZone, labelCSIZone} {
			delete(rest, key)
		}
		return rest
	}
	return maps.Equal(compared(a), compared(b)) &&
		equality.Semantic.DeepEqual(a.Status.Capacity, b.Status.Capacity) &&
		equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable)
}
