package mock

import (
	"testing"

	"github.com/muster/muster/provider/groups"
	"github.com/muster/muster/provider/providertest"
)

func TestStore(t *testing.T) {
	providertest.RunStore(t, func(*testing.T) groups.Store { return recordStore{New(Config{})} })
}
