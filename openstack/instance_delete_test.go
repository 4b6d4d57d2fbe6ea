package openstack

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func TestADeleteThatADeadHostSwallowedIsRepeated(t *testing.T) {
	for name, between := range map[string]func(*world){"one process": func(*world) {}, "a new process for each call": (*world).restart} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, emu.Config{}, func(w *world) {
				w.cloud.KillHost(w.instance(bastion()).Status.ID)
				start := time.Now()
				sent := w.during(func() {
					for w.Instances.Delete(w.ctx, "bastion", provider.NoWait()) != nil {
						require.Less(w, time.Since(start), 2*time.Minute)
						time.Sleep(10 * time.Second)
						between(w)
					}
				})
				assert.Len(w, sent.to(http.MethodDelete, ""), 2)
				assert.Empty(w, w.cloud.Inventory())
			})
		})
	}
}
