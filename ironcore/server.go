package ironcore

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/ironcore/internal/api"
	"github.com/muster/muster/provider"
)

// server reads IronCore's objects, and names the writes that change them.
type server struct{ *kubeapi.Client }

// object is a pointer to T, one of IronCore's kinds.
type object[T any] interface {
	*T
	api.Object
}

func resourceOf(kind api.Kind) kubeapi.Resource {
	return kubeapi.Resource{GroupVersionResource: kind.Resource(), ClusterScoped: !kind.Namespaced()}
}

// find returns nil if there is no object of that name, which can be any text.
func find[T any, P object[T]](ctx context.Context, s server, name string) (P, error) {
	obj := P(new(T))
	switch err := s.Get(ctx, resourceOf(api.KindOf(obj)), name, obj); {
	case errors.Is(err, provider.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return obj, nil
}

func list[T any, P object[T]](ctx context.Context, s server, q kubeapi.Query) ([]P, error) {
	return kubeapi.List[T, P](ctx, s.Client, resourceOf(api.KindOf(P(nil))), q)
}

func summary(verb string, obj api.Object) string {
	return fmt.Sprintf("%s %s %q", verb, api.KindOf(obj), obj.GetName())
}

func write(summary string, do func(context.Context) error) provider.Write {
	return provider.Write{Summary: summary, Do: func(ctx context.Context) (provider.Operation, error) { return nil, do(ctx) }}
}

// create names the write that creates obj. It fills in obj's UID.
func (s server) create(obj api.Object) provider.Write {
	return write(summary("create", obj), func(ctx context.Context) error { return s.post(ctx, obj) })
}

func (s server) post(ctx context.Context, obj api.Object) error {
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
func (s server) update(verb string, obj api.Object, p patch) provider.Write {
	p.Metadata.ResourceVersion = obj.GetResourceVersion()
	return write(summary(verb, obj), func(ctx context.Context) error {
		_, err := s.Patch(ctx, resourceOf(api.KindOf(obj)), obj.GetName(), p)
		return err
	})
}

// remove names the write that deletes this incarnation of obj. One that has
// parts stays until they have gone, so its absence means that nothing is left.
func (s server) remove(obj api.Object) provider.Write {
	kind := api.KindOf(obj)
	propagation := metav1.DeletePropagationForeground
	if kind == api.KindSecret || kind == api.KindLoadBalancerRouting {
		propagation = metav1.DeletePropagationBackground
	}
	return write(summary("delete", obj), func(ctx context.Context) error {
		return s.Delete(ctx, resourceOf(kind), obj.GetName(), obj.GetUID(), propagation)
	})
}

func deleting(obj metav1.Object) bool { return obj.GetDeletionTimestamp() != nil }

// stages returns the writes of a step, without the stages that have none.
func stages(all ...[]provider.Write) (writes [][]provider.Write) {
	for _, stage := range all {
		if len(stage) > 0 {
			writes = append(writes, stage)
		}
	}
	return writes
}

func committing(w provider.Write) provider.Write {
	w.Commits = true
	return w
}
