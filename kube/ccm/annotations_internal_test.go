package ccm_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster/muster/mock"
	"github.com/muster/muster/provider"
)

func annotated(annotations string) string { return "metadata: {annotations: {" + annotations + "}}" }

func TestWhatMakesAServiceInternal(t *testing.T) {
	const beta = "service.beta.kubernetes.io/"
	for _, tt := range []struct {
		annotations       string
		byDefault, want   bool
		refusedAnnotation string
	}{
		{annotations: beta + `openstack-internal-load-balancer: "true"`, want: true},
		{annotations: beta + `openstack-internal-load-balancer: "false"`},
		{annotations: beta + `openstack-internal-load-balancer: ""`},
		{annotations: beta + `azure-load-balancer-internal: "True"`, want: true},
		{annotations: beta + `aws-load-balancer-internal: "true"`, want: true},
		{annotations: beta + `aws-load-balancer-internal: 0.0.0.0/0`, want: true},
		{annotations: beta + `aws-load-balancer-scheme: internal`, want: true},
		{annotations: beta + `aws-load-balancer-scheme: internet-facing`},
		{annotations: `networking.gke.io/load-balancer-type: Internal`, want: true},
		{annotations: `networking.gke.io/load-balancer-type: External`},
		{annotations: `cloud.google.com/load-balancer-type: internal`, want: true},
		{annotations: `muster/internal: "false", networking.gke.io/load-balancer-type: Internal`, want: true},
		{annotations: `muster/internal: "true", networking.gke.io/load-balancer-type: Other`, want: true},
		{annotations: beta + `aws-load-balancer-internal: "yes"`, refusedAnnotation: beta + "aws-load-balancer-internal"},
		{annotations: `networking.gke.io/load-balancer-type: Intrenal`, refusedAnnotation: "networking.gke.io/load-balancer-type"},
		{byDefault: true, want: true},
		{byDefault: true, annotations: beta + `openstack-internal-load-balancer: "false"`, want: true},
		{byDefault: true, annotations: `muster/internal: "false"`},
	} {
		config := private()
		config.LoadBalancers.Internal = tt.byDefault
		run(t, fmt.Sprint(tt.byDefault, " ", tt.annotations), mock.Config{}, config, func(w *world) {
			_, err := w.ensure(w.service(annotated(tt.annotations)))
			if tt.refusedAnnotation != "" {
				assert.ErrorContains(w, err, "metadata.annotations["+tt.refusedAnnotation+"]")
				assert.Empty(w, w.cloud.Requests())
				return
			}
			require.NoError(w, err)
			assert.Equal(w, tt.want, w.balancer().Spec.Internal)
		})
	}
}

func TestACloudWithNoInternalAddressesRefusesByTheAnnotationsName(t *testing.T) {
	run(t, "", mock.Config{Capabilities: bare}, private(), func(w *world) {
		_, err := w.ensure(w.service(annotated(`networking.gke.io/load-balancer-type: Internal`)))
		assert.ErrorContains(w, err, "unsupported metadata.annotations[networking.gke.io/load-balancer-type]")
		assert.Empty(w, w.cloud.Requests())
	})
}

func TestAChangedDefaultChangesNoAddress(t *testing.T) {
	for _, before := range []bool{false, true} {
		config := private()
		config.LoadBalancers.Internal = before
		run(t, fmt.Sprint("from internal ", before), mock.Config{}, config, func(w *world) {
			require.NoError(w, second(w.ensure(w.service(""))))
			address := w.balancer().Status.Address

			config.LoadBalancers.Internal = !before
			w.start(w.cloud, config)
			_, err := w.ensure(w.service(""))
			assert.ErrorIs(w, err, provider.ErrNeedsReplace)
			assert.ErrorContains(w, err, "with the annotation muster/internal")
			assert.Equal(w, address, w.balancer().Status.Address)

			require.NoError(w, second(w.ensure(w.service(annotated(fmt.Sprintf(`muster/internal: "%t"`, !before))))))
			assert.Equal(w, !before, w.balancer().Spec.Internal)
		})
	}
}

func TestAnIgnoredAnnotationKeepsNoServicePublic(t *testing.T) {
	run(t, "", mock.Config{}, private(), func(w *world) {
		require.NoError(w, second(w.ensure(w.service(""))))
		require.NoError(w, second(w.ensure(w.service(annotated(
			`loadbalancer.openstack.org/class: gold, service.beta.kubernetes.io/openstack-internal-load-balancer: "true"`)))))
		assert.True(w, w.balancer().Spec.Internal)
	})
}
