package bootstrap

import (
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/muster/muster/provider"
)

// joinGroup is the group that kubeadm's own role bindings let join.
const joinGroup = "system:bootstrappers:kubeadm:default-node-token"

// token is a bootstrap token. Its ID is public.
type token struct {
	id, secret string
	expires    time.Time
}

// tokenIssuer makes tokens. A machine whose create is tried again gets the same token
// while half of its life is left, so that a sold-out zone does not fill kube-system.
type tokenIssuer struct {
	kube kubernetes.Interface
	ttl  time.Duration

	mu sync.Mutex
	// recent is keyed by the machine's name.
	recent map[string]token
}

func (i *tokenIssuer) issue(ctx context.Context, machine string) (token, error) {
	if t, ok := i.reusable(machine); ok {
		return t, nil
	}
	t := token{id: randomText(6), secret: randomText(16), expires: time.Now().Add(i.ttl)}
	if _, err := i.kube.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, t.object(machine), metav1.CreateOptions{}); err != nil {
		return token{}, t.createFailure(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.recent[machine] = t
	return t, nil
}

func (i *tokenIssuer) reusable(machine string) (token, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.recent, func(_ string, t token) bool { return time.Until(t.expires) < i.ttl/2 })
	t, ok := i.recent[machine]
	return t, ok
}

// randomText returns up to 26 random lower-case letters and digits.
func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }

func (t token) object(machine string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "bootstrap-token-" + t.id,
			Labels: map[string]string{"app.kubernetes.io/managed-by": "muster"},
		},
		Type: corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"description":                    "Joins the machine " + machine,
			"token-id":                       t.id,
			"token-secret":                   t.secret,
			"expiration":                     t.expires.UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"usage-bootstrap-signing":        "true",
			"auth-extra-groups":              joinGroup,
		},
	}
}

// createFailure leaves the secret out, since an admission webhook may quote what it refuses.
func (t token) createFailure(err error) error {
	e := failure(err, "creating a bootstrap token")
	e.Message = provider.UserData(t.secret).Redact(e.Message)
	e.Err = nil
	if e.Code == provider.ErrConflict {
		e.Code = provider.ErrBusy // The ID is taken, and the next try has another.
	}
	return e
}
