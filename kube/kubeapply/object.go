package kubeapply

import (
	"context"
	"errors"
	"path"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/apply"
)

// object is one Kubernetes object as its caller wants it. It never changes.
type object struct {
	*Cluster
	desired *unstructured.Unstructured
	// version and uid are what the caller expects to find, unless empty.
	version string
	uid     types.UID
	// invalid is kept for Plan, so that a set reports it before any write.
	invalid error
}

func newObject(c *Cluster, obj client.Object) *object {
	o := &object{Cluster: c, desired: &unstructured.Unstructured{}}
	if v := reflect.ValueOf(obj); obj == nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
		o.invalid = provider.Invalid("object", "is nil")
		return o
	}
	o.version = obj.GetResourceVersion()
	o.uid = obj.GetUID()
	kind, err := c.kube.GroupVersionKindFor(obj)
	if err != nil {
		o.desired.SetName(obj.GetName())
		o.invalid = provider.Invalid("kind", "%v", err)
		return o
	}
	// Through JSON, since a deep copy panics on an unstructured object that holds an int.
	data, err := json.Marshal(obj)
	if err == nil {
		err = json.Unmarshal(data, &o.desired.Object)
	}
	if _, ok := obj.(runtime.Unstructured); !ok {
		delete(o.desired.Object, "status")
	}
	o.desired.SetGroupVersionKind(kind)
	forgetIdentity(o.desired)

	switch _, marked := o.desired.GetLabels()[LabelSet]; {
	case err != nil:
		o.invalid = provider.Invalid("object", "%v", err)
	case obj.GetName() == "":
		o.invalid = provider.Invalid("metadata.name", "is required")
	case len(rest.IsValidPathSegmentName(obj.GetName())) > 0:
		o.invalid = provider.Invalid("metadata.name", "%q is not an object's name", obj.GetName())
	case len(rest.IsValidPathSegmentName(obj.GetNamespace())) > 0:
		o.invalid = provider.Invalid("metadata.namespace", "%q is not a namespace's name", obj.GetNamespace())
	case marked:
		// It was read from the cluster. The mark is the set's to give.
		unstructured.RemoveNestedField(o.desired.Object, "metadata", "labels", LabelSet)
	}
	return o
}

// forgetIdentity removes the metadata that the API server assigns.
func forgetIdentity(obj *unstructured.Unstructured) {
	for _, field := range []string{
		"uid", "resourceVersion", "generation", "managedFields", "selfLink",
		"creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
}

func kindOf(kind schema.GroupVersionKind) provider.Kind {
	return provider.Kind(kind.GroupKind().String())
}

// Ref reads like `Deployment.apps "default/web"`.
func (o *object) Ref() provider.Ref {
	return provider.Ref{Kind: kindOf(o.desired.GroupVersionKind()), Name: path.Join(o.desired.GetNamespace(), o.desired.GetName())}
}

func (o *object) Plan(ctx context.Context, req apply.Request) (apply.Step, error) {
	var step apply.Step
	err := o.repeatUntilDone(ctx, o.Ref(), req.NoWait, func(ctx context.Context) error {
		if o.invalid != nil {
			return o.invalid
		}
		dependencies, err := o.dependencies()
		if err != nil {
			return err
		}
		if req.Delete {
			step, err = (&deletion{object: o, request: req}).plan(ctx)
		} else {
			step, err = (&change{object: o, request: req}).plan(ctx)
		}
		step.DependsOn = dependencies
		return err
	})
	return step, err
}

// dependencies checks the object's scope, and names its Namespace and its CustomResourceDefinition.
func (o *object) dependencies() ([]provider.Ref, error) {
	kind := o.desired.GroupVersionKind()
	namespace := o.desired.GetNamespace()
	mapping, err := o.kube.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
	var resource schema.GroupVersionResource
	switch {
	case meta.IsNoMatchError(err):
		resource, _ = meta.UnsafeGuessKindToResource(kind)
	case err != nil:
		return nil, err
	case namespace == "" && mapping.Scope.Name() == meta.RESTScopeNameNamespace:
		return nil, provider.Invalid("metadata.namespace", "is required")
	case namespace != "" && mapping.Scope.Name() == meta.RESTScopeNameRoot:
		// It would be listed without one, and pruned as another object.
		return nil, provider.Invalid("metadata.namespace", "a %s has none", kind.Kind)
	default:
		resource = mapping.Resource
	}
	return []provider.Ref{
		{Kind: "Namespace", Name: namespace},
		{Kind: "CustomResourceDefinition.apiextensions.k8s.io", Name: resource.GroupResource().String()},
	}, nil
}

// stub returns the object with nothing but what names it.
func (o *object) stub() *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	o.name(obj)
	return obj
}

func (o *object) name(obj *unstructured.Unstructured) {
	obj.SetGroupVersionKind(o.desired.GroupVersionKind())
	obj.SetNamespace(o.desired.GetNamespace())
	obj.SetName(o.desired.GetName())
}

// read returns the object as it is now, or nil.
func (o *object) read(ctx context.Context) (*unstructured.Unstructured, error) {
	current := o.stub()
	err := o.kube.Get(ctx, client.ObjectKeyFromObject(current), current)
	if meta.IsNoMatchError(err) || isAbsent(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return current, nil
}

// isAbsent tells the API server's own 404 from that of a proxy in front of it.
func isAbsent(err error) bool { return errors.Is(kubeapi.Classify(err), provider.ErrNotFound) }

// errStale is the conflict that passes when there is nothing to change.
var errStale = errors.New("stale resource version")

// expect checks what was read against the caller's version and UID.
func (o *object) expect(current *unstructured.Unstructured) error {
	switch {
	case current == nil && (o.version != "" || o.uid != ""):
		return provider.Errorf(provider.ErrConflict, "it has been deleted since it was read")
	case o.uid != "" && o.uid != current.GetUID():
		return provider.Errorf(provider.ErrConflict, "it has been deleted and created again since it was read")
	case o.version != "" && o.version != current.GetResourceVersion():
		return &provider.Error{Code: provider.ErrConflict, Message: "it has been changed since it was read", Err: errStale}
	}
	return nil
}

// send applies config to the object, if that is still as current shows it, and returns the result.
func (o *object) send(ctx context.Context, config, current *unstructured.Unstructured, options ...client.ApplyOption) (*unstructured.Unstructured, error) {
	result := config.DeepCopy()
	if current != nil {
		// With a version alone, the server would create an object that has just been deleted.
		result.SetResourceVersion(current.GetResourceVersion())
		result.SetUID(current.GetUID())
	}
	options = append(options, client.FieldOwner(o.config.FieldManager))
	if err := o.kube.Apply(ctx, client.ApplyConfigurationFromUnstructured(result), options...); err != nil {
		return nil, err
	}
	return result, nil
}

// remove deletes the object that current shows, and reports it as in progress until it has gone.
func (o *object) remove(ctx context.Context, current *unstructured.Unstructured) error {
	uid := current.GetUID()
	if current.GetDeletionTimestamp() == nil {
		write, done := withWriteGrace(ctx)
		defer done()
		// Background is kubectl's policy. Some kinds' own default orphans their Pods.
		err := o.kube.Delete(write, o.stub(), client.PropagationPolicy("Background"),
			client.Preconditions{UID: &uid, ResourceVersion: new(current.GetResourceVersion())})
		if err != nil && !isAbsent(err) {
			return err
		}
		if current, err = o.read(ctx); err != nil || current == nil || current.GetUID() != uid {
			return err
		}
	}
	return finalizing(current)
}

func finalizing(current *unstructured.Unstructured) error {
	if finalizers := current.GetFinalizers(); len(finalizers) > 0 {
		return provider.Errorf(provider.ErrInProgress, "its deletion waits for the finalizers %v", finalizers)
	}
	return provider.Errorf(provider.ErrInProgress, "it is being deleted")
}
