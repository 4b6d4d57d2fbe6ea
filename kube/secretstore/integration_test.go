//go:build integration

package secretstore_test

import (
	"testing"

	"github.com/muster/muster/internal/kubetest"
	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

func TestIntegrationStore(t *testing.T) {
	cluster := kubetest.Start(t, kubetest.Config{})
	providertest.RunStore(t, func(t *testing.T) groups.Store { return newBench(t, cluster.Config, cluster.Namespace(t)).store })
	for name, test := range cases() {
		t.Run(name, func(t *testing.T) { test(newBench(t, cluster.Config, cluster.Namespace(t))) })
	}
}
