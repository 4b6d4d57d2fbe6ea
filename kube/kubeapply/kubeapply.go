// Package kubeapply makes any Kubernetes object an [apply.Resource], so that
// one [apply.Set] can change cloud resources and Kubernetes objects together,
// and roll both back.
//
// Objects are written by server-side apply. A rollback restores the fields
// that the run changed, and leaves those of other writers as they are.
package kubeapply

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// LabelSet holds the name of the set that created an object.
const LabelSet = "muster/set"

// Config configures a [Cluster]. Only FieldManager is required.
type Config struct {
	// FieldManager owns the fields that are applied. Like [provider.Options.Owner]
	// it must be the same in every run, and differ between programs.
	FieldManager string
	// Force takes fields from other managers. Without it, changing one of their
	// fields is [provider.ErrConflict].
	Force bool
	// Timeout bounds the wait for one object, such as for its finalizers. The
	// default is 5 minutes.
	Timeout time.Duration
}

// Cluster makes resources of one cluster's objects. It is safe for concurrent use.
type Cluster struct {
	kube   client.Client
	config Config
}

// New returns the cluster that kube reaches. It makes no request. kube must
// read unstructured objects from the API server, as a manager's client does by default.
func New(kube client.Client, cfg Config) (*Cluster, error) {
	switch {
	case kube == nil:
		return nil, provider.Invalid("client", "is nil")
	case cfg.FieldManager == "":
		return nil, provider.Invalid("FieldManager", "is required")
	case cfg.Timeout < 0:
		return nil, provider.Invalid("Timeout", "must not be negative")
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 5*time.Minute)
	return &Cluster{kube: kube, config: cfg}, nil
}

// Object returns a copy of obj as a resource. obj is unstructured, or of a type
// in the client's scheme; every field that it serializes to is applied, apart
// from a typed object's status.
//
// If obj has a resource version or a UID, changing or deleting an object with
// another fails with [provider.ErrConflict], and so does applying one that has
// gone. A stale version passes if there is nothing to change.
//
// The resource comes after its Namespace and its CustomResourceDefinition, if
// they are in the set. [apply.After] orders others.
func (c *Cluster) Object(obj client.Object) apply.Resource {
	return newObject(c, obj)
}

// Current lists the objects of these kinds that the named set created, for
// [apply.Set.Prune]. Options such as [client.InNamespace] narrow the search.
func (c *Cluster) Current(ctx context.Context, set string, kinds []schema.GroupVersionKind, options ...client.ListOption) ([]apply.Resource, error) {
	if set == "" {
		return nil, provider.Invalid("set", "only a named set can be pruned")
	}
	var resources []apply.Resource
	for _, kind := range kinds {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		err := c.repeatUntilDone(ctx, provider.Ref{Kind: kindOf(kind)}, false, func(ctx context.Context) error {
			err := c.kube.List(ctx, list, append([]client.ListOption{client.MatchingLabels{LabelSet: set}}, options...)...)
			if meta.IsNoMatchError(err) {
				return nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			if item := &list.Items[i]; c.setOf(item) == set {
				// Its controllers go on writing to it, which is no reason to keep it.
				item.SetResourceVersion("")
				resources = append(resources, c.Object(item))
			}
		}
	}
	return resources, nil
}

// setOf returns the name of the set of ours that created obj. The label alone
// proves nothing: controllers copy labels, from a Service to its Endpoints for one.
func (c *Cluster) setOf(obj *unstructured.Unstructured) string {
	if !ownership(obj, c.config.FieldManager).ours.Has(setLabelPath()) {
		return ""
	}
	return obj.GetLabels()[LabelSet]
}
