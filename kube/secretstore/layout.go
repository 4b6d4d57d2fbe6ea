package secretstore

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/provider"
	"github.com/muster/muster/provider/groups"
)

// This is stored data, so it never changes.
const (
	secretType corev1.SecretType = "muster/node-group"

	labelOwner     = "muster-owner"
	annotationName = "muster-group"
	// annotationReplaces makes every Put a change: the server gives no new version to a write that changes nothing.
	annotationReplaces = "muster-replaces"

	// A Secret has one of the first two.
	keyRecord     = "record.json"
	keyCompressed = "record.json.gz"
	keyUserData   = "user-data"
)

const (
	// compressAbove leaves the records of most groups for kubectl to show.
	compressAbove = 32 << 10
	maxRecord     = 16 << 20
)

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

func checkOwner(owner string) error {
	if !dnsLabel.MatchString(owner) {
		return provider.Invalid("owner", "%q is not a DNS label", owner)
	}
	return nil
}

// secretName is different for every owner and name: a DNS label has no dot.
func secretName(owner, name string) string {
	if !dnsLabel.MatchString(name) {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("sha256.%x", sum[:16])
	}
	return "muster-group." + owner + "." + name
}

func encode(r groups.Record) (*corev1.Secret, error) {
	if err := checkOwner(r.Owner); err != nil {
		return nil, err
	}
	key := keyRecord
	data := r.Data
	if len(data) > compressAbove {
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = w.Write(data) // A Buffer never fails.
		_ = w.Close()
		key = keyCompressed
		data = packed.Bytes()
	}
	if len(r.Data) > maxRecord || len(data)+len(r.UserData) > corev1.MaxSecretSize {
		field := "size"
		if len(r.UserData) > len(data) {
			field = string(provider.FieldUserData)
		}
		return nil, provider.Invalid(field, "the group's record and user data do not fit in a Secret's %d KiB", corev1.MaxSecretSize>>10)
	}
	secret := &corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{
			Name:   secretName(r.Owner, r.Name),
			Labels: map[string]string{labelOwner: r.Owner}, Annotations: map[string]string{annotationName: r.Name},
		},
		Type: secretType,
		Data: map[string][]byte{key: append([]byte{}, data...)},
	}
	if len(r.UserData) > 0 {
		secret.Data[keyUserData] = r.UserData
	}
	return secret, nil
}

// mergePatch is a JSON merge patch of a Secret, in which nil data removes its key.
type mergePatch struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Data     map[string][]byte `json:"data"`
}

// replacement returns the patch that turns the stored Secret, at that revision, into secret.
func replacement(secret *corev1.Secret, revision string) mergePatch {
	p := mergePatch{
		Metadata: metav1.ObjectMeta{
			ResourceVersion: revision, Labels: secret.Labels,
			Annotations: map[string]string{annotationName: secret.Annotations[annotationName], annotationReplaces: revision},
		},
		Data: map[string][]byte{},
	}
	for _, key := range []string{keyRecord, keyCompressed, keyUserData} {
		p.Data[key] = secret.Data[key]
	}
	return p
}

func decode(secret *corev1.Secret, owner, name string) groups.Record {
	r := groups.Record{Owner: owner, Name: name, UserData: secret.Data[keyUserData]}
	identify(&r, &secret.ObjectMeta)
	r.Data, r.Err = recordData(secret)
	return r
}

func recordData(secret *corev1.Secret) ([]byte, error) {
	if plain, ok := secret.Data[keyRecord]; ok {
		return plain, nil
	}
	packed, ok := secret.Data[keyCompressed]
	if !ok {
		return nil, provider.Errorf(provider.ErrUnsupported,
			"the Secret %q has no %s: it is damaged, or from a newer version of Muster", secret.Name, keyRecord)
	}
	data, err := decompress(packed)
	if err != nil {
		return nil, provider.Errorf(provider.ErrFailed, "%s in the Secret %q is damaged: %v", keyCompressed, secret.Name, err)
	}
	return data, nil
}

func decompress(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(r, maxRecord+1))
	if len(data) > maxRecord {
		return nil, fmt.Errorf("it holds more than %d MiB", maxRecord>>20)
	}
	return data, err
}

func identify(r *groups.Record, stored *metav1.ObjectMeta) {
	r.ID = string(stored.UID)
	r.Revision = stored.ResourceVersion
	r.CreatedAt = stored.CreationTimestamp.UTC()
}
