package nodehooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/muster/muster/provider"
)

const (
	// evictionTime bounds one round of evictions. While a budget is new or has
	// just changed, the server asks client-go to sleep for up to 100 s.
	evictionTime = 5 * time.Second
	// overdue is how long a Pod is waited for once its grace period has ended.
	// It then runs no more: a finalizer holds it, or its kubelet is dead.
	overdue = time.Minute
)

// BeforeRemove is a [provider.Hook] that cordons the member's Node and evicts
// its Pods. It passes once they have gone, and at once for a member with no
// Node. While a disruption budget refuses an eviction it answers
// [provider.ErrInProgress], naming the budget. It never deletes a Pod outright.
//
// The Node stays cordoned, for the cloud-controller-manager to delete.
func (h *Hooks) BeforeRemove(ctx context.Context, _ string, member provider.Member) error {
	node, err := h.find(ctx, member)
	if node == nil || err != nil {
		return err
	}
	if !node.Spec.Unschedulable {
		cordon := []byte(`{"spec":{"unschedulable":true}}`)
		if _, err := h.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, cordon, metav1.PatchOptions{}); err != nil {
			return failure(err, "cordoning node %q", node.Name)
		}
	}
	pods, err := h.podsToEvict(ctx, node)
	if len(pods) == 0 || err != nil {
		return err
	}

	evicting, cancel := context.WithTimeout(ctx, evictionTime)
	defer cancel()
	var held string
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		switch err := h.evict(evicting, &pod); {
		case err == nil, apierrors.IsNotFound(err), apierrors.IsConflict(err):
		case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
			// The Pod goes with its namespace.
		case apierrors.IsTooManyRequests(err):
			cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
			held = cmp.Or(held, fmt.Sprintf("; pod %s/%s must wait: %s", pod.Namespace, pod.Name, cmp.Or(cause.Message, err.Error())))
		case ctx.Err() == nil && (evicting.Err() != nil || !isAnswer(err)):
			// The next round begins with a read, which reports a server that is down.
		default:
			return failure(err, "evicting pod %s/%s", pod.Namespace, pod.Name)
		}
	}
	return provider.Errorf(provider.ErrInProgress, "draining node %q, pods left: %d%s", node.Name, len(pods), held)
}

// podsToEvict chooses as kubectl drain does, and includes the Pods that are terminating. It does not use
// k8s.io/kubectl, which builds only with the Kubernetes libraries of its own release.
func (h *Hooks) podsToEvict(ctx context.Context, node *corev1.Node) ([]corev1.Pod, error) {
	onNode := fields.OneTermEqualSelector("spec.nodeName", node.Name).String()
	list, err := h.kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: onNode})
	if err != nil {
		return nil, failure(err, "listing the pods of node %q", node.Name)
	}
	var pods []corev1.Pod
	for _, pod := range list.Items {
		if h.leaves(&pod) {
			continue
		}
		daemon, err := h.runsForDaemonSet(ctx, &pod)
		if err != nil {
			return nil, err
		}
		if !daemon {
			pods = append(pods, pod)
		}
	}
	return pods, nil
}

// leaves reports that a Pod is static, overdue, or one that the configuration skips.
func (h *Hooks) leaves(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	late := pod.DeletionTimestamp != nil && time.Since(pod.DeletionTimestamp.Time) > overdue
	skipped := h.config.Skip != nil && h.config.Skip(pod)
	return static || late || skipped
}

// runsForDaemonSet reports that a DaemonSet would put the Pod back at once, cordon or not.
func (h *Hooks) runsForDaemonSet(ctx context.Context, pod *corev1.Pod) (bool, error) {
	owner := metav1.GetControllerOf(pod)
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if owner == nil || owner.Kind != "DaemonSet" || finished {
		return false, nil
	}
	_, err := h.kube.AppsV1().DaemonSets(pod.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, failure(err, "reading the DaemonSet of pod %s/%s", pod.Namespace, pod.Name)
	}
	return err == nil, nil
}

// evict names the Pod's UID, since a StatefulSet's next Pod has the same name on another Node.
func (h *Hooks) evict(ctx context.Context, pod *corev1.Pod) error {
	return h.kube.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
}

func isAnswer(err error) bool {
	_, ok := errors.AsType[*apierrors.StatusError](err)
	return ok
}
