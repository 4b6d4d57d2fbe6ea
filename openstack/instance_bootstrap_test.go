package openstack

import (
	"encoding/base64"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	emu "github.com/muster/muster/openstack/openstacktest"
	"github.com/muster/muster/provider"
)

func TestBootstrapDataGoesToTheServerAndNoDigestIsKept(t *testing.T) {
	inWorld(t, emu.Config{}, func(w *world) {
		spec := bastion()
		spec.Bootstrap = "join"
		spec.Template.UserData = "#cloud-config"
		var in *provider.Instance
		sent := w.during(func() { in = w.instance(spec) }).to(http.MethodPost, "/servers")
		require.Len(w, sent, 1)
		assert.Contains(w, sent[0].Body, base64.StdEncoding.EncodeToString([]byte("token of bastion")))
		assert.NotContains(w, sent[0].Body, userDataDigest("token of bastion"))
		assert.True(w, in.Status.HasUserData)

		w.restart()
		assert.Empty(w, w.during(func() { w.instance(spec) }).writes())
	})
}

func TestStartedAtIsWhenTheBuildEnded(t *testing.T) {
	inWorld(t, emu.Config{Delays: emu.Delays{ServerBuild: time.Minute}}, func(w *world) {
		status := w.instance(bastion()).Status
		assert.Equal(w, time.Minute, status.StartedAt.Sub(status.CreatedAt))
	})
}
