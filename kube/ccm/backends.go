package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/muster/muster/provider"
)

// backendChange writes a load balancer with these backends. Nil leaves them as they are.
type backendChange func(*provider.Backends) (*provider.LoadBalancer, error)

// withBackends calls change with the Nodes' instances. A Node outlives its
// machine by a minute or so, and must not hold up every Service meanwhile.
func withBackends(ctx context.Context, client *provider.Client, nodes []*corev1.Node, change backendChange) (*provider.LoadBalancer, error) {
	initialized := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool {
		return node.Spec.ProviderID == "" && uninitialized(node)
	})
	if len(initialized) == 0 && len(nodes) > 0 {
		// The Nodes are registering anew. The controller calls again when one gets its provider ID.
		return change(nil)
	}
	ids, err := providerIDs(ctx, client, initialized)
	if err != nil {
		return nil, err
	}
	balancer, refusal := change(&provider.Backends{Instances: ids})
	if !refusesInstances(refusal) {
		return balancer, refusal
	}
	present, err := existing(ctx, client, ids)
	if err != nil {
		return nil, err
	}
	// If no Node has a machine, the client is probably in the wrong project, so keep the backends.
	if len(present) == len(ids) || len(present) == 0 {
		return balancer, refusal
	}
	return change(&provider.Backends{Instances: present})
}

func refusesInstances(err error) bool {
	if !errors.Is(err, provider.ErrInvalid) {
		return false
	}
	return strings.HasPrefix(provider.AsError(err).Field, string(provider.FieldBackendInstances))
}

// providerIDs names the instances of those Nodes that are on this cloud. It is an error if none of the Nodes is.
func providerIDs(ctx context.Context, client *provider.Client, nodes []*corev1.Node) ([]string, error) {
	var (
		project []provider.Instance
		err     error
	)
	if slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return node.Spec.ProviderID == "" }) {
		project, err = client.Instances.List(ctx, provider.NoWait(), provider.IncludeUnowned())
	}
	if err != nil {
		return nil, err
	}

	var (
		ids     []string
		foreign error
	)
	for _, node := range nodes {
		id, err := providerIDOf(client, node, project)
		if err != nil {
			foreign = fmt.Errorf("no node is on this cloud: node %q: %w", node.Name, err)
			continue
		}
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		return nil, foreign
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// providerIDOf returns the Node's provider ID, or if it has none, that of its match among the project's instances.
func providerIDOf(client *provider.Client, node *corev1.Node, project []provider.Instance) (string, error) {
	if node.Spec.ProviderID != "" {
		return client.Instances.CanonicalID(node.Spec.ProviderID)
	}
	instance, err := identify(client, node).match(project)
	if err != nil {
		return "", err
	}
	if instance == nil {
		return "", errors.New("its instance does not exist")
	}
	return instance.Status.ProviderID, nil
}

// existing drops the provider IDs that have no instance.
func existing(ctx context.Context, client *provider.Client, ids []string) ([]string, error) {
	// A list can be partial, even silently, so it only saves asking for each instance by ID.
	all, err := client.Instances.List(ctx, provider.NoWait(), provider.IncludeUnowned())
	if err != nil && len(all) == 0 {
		return nil, err
	}
	listed := make(map[string]bool, len(all))
	for _, instance := range all {
		listed[instance.Status.ProviderID] = true
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		if listed[id] {
			return false
		}
		_, err := client.Instances.Get(ctx, id, provider.NoWait(), provider.IncludeUnowned())
		return errors.Is(err, provider.ErrNotFound)
	}), nil
}

// nodeSelector holds the labels that a backend's Node must have. An empty value matches any.
type nodeSelector map[string]string

// parseNodeSelector reads "env=production,region" as cloud-provider-openstack does.
func parseNodeSelector(text string) nodeSelector {
	selector := nodeSelector{}
	for term := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(term, "=")
		key = strings.TrimSpace(key)
		if key != "" {
			selector[key] = strings.TrimSpace(value)
		}
	}
	return selector
}

func (s nodeSelector) matches(node *corev1.Node) bool {
	for key, wanted := range s {
		value, present := node.Labels[key]
		if !present || (wanted != "" && value != wanted) {
			return false
		}
	}
	return true
}

// selectNodes returns the Nodes that the Service, or else the configuration, wants as backends.
func selectNodes(service *corev1.Service, configured nodeSelector, nodes []*corev1.Node) []*corev1.Node {
	selector := configured
	if text, ok := service.Annotations[annotationNodeSelector]; ok {
		selector = parseNodeSelector(text)
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !selector.matches(node) })
}
