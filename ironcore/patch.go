package ironcore

import (
	"encoding/json"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/ironcore/internal/api"
)

// patch is a JSON merge patch with every field that Muster changes in place. It
// has no status, which IronCore would let a patch overwrite.
type patch struct {
	Metadata struct {
		ResourceVersion string                  `json:"resourceVersion"`
		Labels          edits                   `json:"labels,omitempty"`
		Annotations     edits                   `json:"annotations,omitempty"`
		OwnerReferences []metav1.OwnerReference `json:"ownerReferences,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Power api.Power  `json:"power,omitempty"`
		Ports []api.Port `json:"ports,omitempty"`
		// NetworkInterfaceSelector is only ever null.
		NetworkInterfaceSelector json.RawMessage `json:"networkInterfaceSelector,omitempty"`
	} `json:"spec,omitzero"`
	Destinations []api.Destination `json:"destinations,omitzero"`
}

func (p patch) empty() bool { return reflect.ValueOf(p).IsZero() }

// edits are changes to labels or annotations. Nil removes the key.
type edits map[string]*string

// editsFor returns the edits that add want's entries to have, and remove the keys
// in drop unless want has them. It returns nil if nothing would change.
func editsFor(have, want map[string]string, drop ...string) (e edits) {
	set := func(key string, value *string) {
		if e == nil {
			e = edits{}
		}
		e[key] = value
	}
	for key, value := range driverkit.Missing(have, want) {
		set(key, &value)
	}
	for _, key := range drop {
		_, has := have[key]
		if _, wanted := want[key]; has && !wanted {
			set(key, nil)
		}
	}
	return e
}
