// Package secretstore keeps the records of node groups in Kubernetes Secrets.
//
// It is IronCore's store, and serves any provider that is built on package
// groups. Writes are atomic, so several processes may change one group. It needs
// the verbs get, list, create, patch and delete on the Secrets of its namespace.
package secretstore

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/muster/muster/internal/kubeapi"
	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// pageSize keeps a page of the largest Secrets within the limit on a reply.
const pageSize = 40

// Config says where the Secrets are. The zero value finds the cluster as kubectl
// would: in $KUBECONFIG, in ~/.kube/config, or through the Pod's service account.
type Config struct {
	// Namespace holds the Secrets. The default is that of the kubeconfig's context
	// or of the Pod. RESTConfig has none. Use one namespace for each cloud project.
	Namespace string
	// Kubeconfig is the path of a kubeconfig, and Context one of its contexts.
	Kubeconfig, Context string
	// RESTConfig takes the place of a kubeconfig. Its rate limit does not apply:
	// see [provider.Options].
	RESTConfig *rest.Config
	// Endpoint replaces the server's URL.
	Endpoint string
	// Transport sends the requests. It is then responsible for TLS, client
	// certificates included.
	Transport http.RoundTripper
}

// Store is a [groups.Store] with one Secret for each record. Names are unique,
// so it never has twins. It is safe for concurrent use.
type Store struct {
	client  *kubeapi.Client
	secrets kubeapi.Resource
}

var _ groups.Store = (*Store)(nil)

// New returns a Store. It makes no request.
func New(cfg Config) (*Store, error) {
	client, err := kubeapi.Connect(kubeapi.Config(cfg))
	if err != nil {
		return nil, err
	}
	return &Store{client, kubeapi.Resource{GroupVersionResource: corev1.SchemeGroupVersion.WithResource("secrets")}}, nil
}

// List implements [groups.Store].
func (s *Store) List(ctx context.Context, q groups.Query) ([]groups.Record, error) {
	if q.Owner != "" {
		if err := checkOwner(q.Owner); err != nil {
			return nil, err
		}
		if q.Name != "" {
			return s.get(ctx, q.Owner, q.Name)
		}
	}
	query := kubeapi.Query{Fields: fields.Set{"type": string(secretType)}, PageSize: pageSize}
	if q.Owner != "" {
		query.Labels = map[string]string{labelOwner: q.Owner}
	}
	secrets, err := kubeapi.List[corev1.Secret](ctx, s.client, s.secrets, query)
	if err != nil {
		return nil, err
	}
	var (
		records    []groups.Record
		unreadable error
	)
	for _, secret := range secrets {
		owner := secret.Labels[labelOwner]
		name := secret.Annotations[annotationName]
		// A copy under another name, such as a backup, is no record.
		isRecord := secret.Name == secretName(owner, name) && secret.DeletionTimestamp == nil
		owned := q.Owner == "" || owner == q.Owner
		named := q.Name == "" || name == q.Name
		if !isRecord || !owned || !named {
			continue
		}
		r := decode(secret, owner, name)
		records = append(records, r)
		unreadable = cmp.Or(unreadable, r.Err)
	}
	return records, unreadable
}

func (s *Store) get(ctx context.Context, owner, name string) ([]groups.Record, error) {
	var secret corev1.Secret
	switch err := s.client.Get(ctx, s.secrets, secretName(owner, name), &secret); {
	case errors.Is(err, provider.ErrNotFound), err == nil && secret.DeletionTimestamp != nil:
		return nil, nil
	case err != nil:
		return nil, err
	}
	if secret.Type != secretType {
		return nil, provider.Errorf(provider.ErrNotOwned, "the Secret %q is not of the type %s", secret.Name, secretType)
	}
	r := decode(&secret, owner, name)
	return []groups.Record{r}, r.Err
}

// Put implements [groups.Store]. A record that does not fit in a Secret, even
// compressed, is [provider.ErrInvalid].
func (s *Store) Put(ctx context.Context, r groups.Record) (groups.Record, error) {
	secret, err := encode(r)
	if err != nil {
		return groups.Record{}, err
	}
	var stored metav1.ObjectMeta
	switch {
	case r.ID == "":
		stored, err = s.client.Create(ctx, s.secrets, secret)
	case r.Revision == "":
		err = provider.Errorf(provider.ErrConflict, "the record has no revision")
	default:
		// A patch keeps what others have added, such as the labels of a backup tool.
		stored, err = s.client.Patch(ctx, s.secrets, secret.Name, replacement(secret, r.Revision))
		if errors.Is(err, provider.ErrNotFound) {
			err = provider.Errorf(provider.ErrConflict, "the Secret %q has been deleted", secret.Name)
		}
	}
	if err != nil {
		return groups.Record{}, err
	}
	identify(&r, &stored)
	return r, nil
}

// Delete implements [groups.Store].
func (s *Store) Delete(ctx context.Context, r groups.Record) error {
	return s.client.Delete(ctx, s.secrets, secretName(r.Owner, r.Name), types.UID(r.ID), metav1.DeletePropagationBackground)
}
