package nodehooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
)

// fewMembers is how many Nodes a pass reads one by one before it turns to a list.
// A roll asks about every member in every pass, and client-go allows 5 requests a second by default.
const fewMembers = 10

// nodeList holds every Node, with only the fields that the hooks read. It is never modified.
type nodeList struct {
	// byMachine is keyed by provider IDs without their place.
	byMachine map[machine][]*corev1.Node
	// anonymous has the Nodes with no provider ID, by name, and by that without its domain.
	anonymous map[string]*corev1.Node
}

// of returns the member's Node, or nil.
func (l *nodeList) of(member provider.Member) *corev1.Node {
	key, _ := machineOf(member.ProviderID)
	for _, node := range l.byMachine[key] {
		if sameMachine(node.Spec.ProviderID, member.ProviderID) {
			return node
		}
	}
	return l.anonymous[member.Name]
}

// find returns the member's Node, or nil if the API server has none. Nodes cannot
// be selected by provider ID, so it tries the likely name before it lists them all.
func (h *Hooks) find(ctx context.Context, member provider.Member) (*corev1.Node, error) {
	if member.ProviderID == "" {
		return nil, nil
	}
	asked, err := h.asked.Get(ctx, struct{}{}, func(context.Context) (*atomic.Int64, error) { return new(atomic.Int64), nil })
	if err != nil {
		return nil, err
	}
	if asked.Add(1) <= fewMembers {
		if node, err := h.guess(ctx, member); node != nil || err != nil {
			return node, err
		}
	}
	nodes, err := h.lists.Get(ctx, struct{}{}, h.list)
	if err != nil {
		return nil, err
	}
	return nodes.of(member).DeepCopy(), nil
}

// guess returns the Node of the likely name, unless it is missing or is another machine's.
func (h *Hooks) guess(ctx context.Context, member provider.Member) (*corev1.Node, error) {
	name := member.Name
	if known := h.known.Load(); known != nil {
		if seen := known.of(member); seen != nil {
			name = seen.Name
		}
	}
	if name == "" {
		return nil, nil
	}
	node, err := h.kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	switch {
	case errors.Is(kubeapi.Classify(err), provider.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, failure(err, "reading node %q", name)
	case node.Spec.ProviderID == "" && name == member.Name, sameMachine(node.Spec.ProviderID, member.ProviderID):
		return node, nil
	}
	return nil, nil
}

func (h *Hooks) list(ctx context.Context) (*nodeList, error) {
	l := &nodeList{byMachine: map[machine][]*corev1.Node{}, anonymous: map[string]*corev1.Node{}}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return h.kube.CoreV1().Nodes().List(ctx, options)
	})
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		whole := item.(*corev1.Node)
		node := &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: whole.Name, DeletionTimestamp: whole.DeletionTimestamp},
			Spec:       whole.Spec, Status: corev1.NodeStatus{Conditions: whole.Status.Conditions},
		}
		if node.Spec.ProviderID == "" {
			host, _, _ := strings.Cut(node.Name, ".")
			l.anonymous[host] = cmp.Or(l.anonymous[host], node)
			l.anonymous[node.Name] = node
		} else {
			key, _ := machineOf(node.Spec.ProviderID)
			l.byMachine[key] = append(l.byMachine[key], node)
		}
		return nil
	})
	if err != nil {
		return nil, failure(err, "listing nodes")
	}
	h.known.Store(l)
	return l, nil
}

// machine is a provider ID of the form scheme://place/path, without its place, which is a region or the like.
type machine struct{ scheme, path string }

func machineOf(providerID string) (m machine, place string) {
	scheme, rest, _ := strings.Cut(providerID, "://")
	switch {
	case strings.HasPrefix(providerID, "i-"):
		return machine{"aws", providerID}, ""
	case scheme == "aws":
		// The zone comes after two slashes or three, if at all.
		zone, id := path.Split(rest)
		return machine{scheme, id}, strings.Trim(zone, "/")
	}
	place, id, _ := strings.Cut(rest, "/")
	if scheme == "openstack" {
		id = strings.ToLower(id)
	}
	return machine{scheme, id}, place
}

// sameMachine lets the place be left out, as in OpenStack's two spellings: to
// miss a Node for that would be to delete its machine without a drain.
func sameMachine(a, b string) bool {
	machineA, placeA := machineOf(a)
	machineB, placeB := machineOf(b)
	samePath := machineA == machineB && machineA.path != ""
	samePlace := placeA == placeB || placeA == "" || placeB == ""
	return a == b || (samePath && samePlace)
}

// failure classifies an error of the API server. A Node that has just changed or gone is worth another look.
func failure(err error, format string, args ...any) *provider.Error {
	e := provider.AsError(kubeapi.Classify(err))
	if e.Code == provider.ErrNotFound || e.Code == provider.ErrConflict {
		e.Code = provider.ErrUnavailable
	}
	e.Message = fmt.Sprintf(format, args...) + ": " + e.Message
	return e
}
