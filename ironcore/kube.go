package ironcore

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// kubeClient reads IronCore's objects, and names the writes that change them.
type kubeClient struct{ *kubeapi.Client }

// object is a pointer to T, one of IronCore's kinds.
type object[T any] interface {
	*T
	api.Object
}

func resourceOf(kind api.Kind) kubeapi.Resource {
	return kubeapi.Resource{GroupVersionResource: kind.Resource(), ClusterScoped: !kind.Namespaced()}
}

// find returns nil if there is no object of that name, which can be any text.
func find[T any, P object[T]](ctx context.Context, s kubeClient, name string) (P, error) {
	obj := P(new(T))
	switch err := s.Get(ctx, resourceOf(api.KindOf(obj)), name, obj); {
	case errors.Is(err, provider.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return obj, nil
}

func list[T any, P object[T]](ctx context.Context, s kubeClient, q kubeapi.Query) ([]P, error) {
	return kubeapi.List[T, P](ctx, s.Client, resourceOf(api.KindOf(P(nil))), q)
}

func summary(verb string, obj api.Object) string {
	return fmt.Sprintf("%s %s %q", verb, api.KindOf(obj), obj.GetName())
}

// create names the write that creates obj. It fills in obj's UID.
func (s kubeClient) create(obj api.Object) provider.Write {
	return driverkit.Write(summary("create", obj), func(ctx context.Context) error { return s.post(ctx, obj) })
}

func (s kubeClient) post(ctx context.Context, obj api.Object) error {
	api.SetKind(obj)
	created, err := s.Create(ctx, resourceOf(api.KindOf(obj)), obj)
	if err != nil {
		return classifyCreate(err)
	}
	obj.SetUID(created.UID)
	return nil
}

// update names the write that patches obj as it was read. The version keeps a
// write that lands late from undoing a newer one.
func (s kubeClient) update(verb string, obj api.Object, p patch) provider.Write {
	p.Metadata.ResourceVersion = obj.GetResourceVersion()
	return driverkit.Write(summary(verb, obj), func(ctx context.Context) error {
		_, err := s.Patch(ctx, resourceOf(api.KindOf(obj)), obj.GetName(), p)
		return err
	})
}

// remove names the write that deletes obj, but not a newer object of the same name. A Machine or a
// LoadBalancer must go before its dependants, or its address could be given out while it still runs.
func (s kubeClient) remove(obj api.Object) provider.Write {
	kind := api.KindOf(obj)
	propagation := metav1.DeletePropagationBackground
	if kind == api.KindNetworkInterface {
		propagation = metav1.DeletePropagationForeground
	}
	return driverkit.Write(summary("delete", obj), func(ctx context.Context) error {
		return s.Delete(ctx, resourceOf(kind), obj.GetName(), obj.GetUID(), propagation)
	})
}

// uncollectedPrefix completes "waiting for ..." with the first address of an object that has gone, or is empty once that has gone too.
func (s kubeClient) uncollectedPrefix(ctx context.Context, kind api.Kind, name string) (string, error) {
	prefix, err := find[api.Prefix](ctx, s, name+"-0")
	if prefix == nil {
		return "", err
	}
	if controller := metav1.GetControllerOfNoCopy(prefix); controller == nil || controller.Kind != string(kind) {
		return "", nil
	}
	return fmt.Sprintf("Prefix %q to be collected", prefix.Name), nil
}

func deleting(obj metav1.Object) bool { return obj.GetDeletionTimestamp() != nil }
