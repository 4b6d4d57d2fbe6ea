package mock

import (
	"strings"

	"github.com/muster/muster/provider"
)

const idPrefix = name + ":///"

func (instanceDriver) CanonicalID(providerID string) (string, error) {
	if id, ok := strings.CutPrefix(providerID, idPrefix); !ok || id == "" || strings.Trim(id, "-0123456789abcdefghijklmnopqrstuvwxyz") != "" {
		return "", provider.Invalid("providerID", "%q is not of the form %sID", providerID, idPrefix)
	}
	return providerID, nil
}
