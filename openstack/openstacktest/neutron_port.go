package openstacktest

import (
	"cmp"
	"maps"
	"net/http"
)

// checkPortSecurity refuses a port that would have security groups or address pairs, and no port security.
// doc is the port as it is, or its defaults, and in the request.
func checkPortSecurity(doc, in object) *reply {
	after := maps.Clone(doc)
	maps.Copy(after, in)
	switch {
	case after.flag("port_security_enabled"):
	case len(after.strings("security_groups")) > 0:
		return neutronError(http.StatusBadRequest, "PortSecurityAndIPRequiredForSecurityGroups",
			"Port security must be enabled and port must have an IP address in order to use security groups.")
	case len(after.children("allowed_address_pairs")) > 0:
		return neutronError(http.StatusConflict, "AddressPairAndPortSecurityRequired",
			"Port Security must be enabled in order to have allowed address pairs on a port.")
	}
	return nil
}

// completeAddressPairs gives the port's own MAC address to the pairs that name none.
func completeAddressPairs(port *record) {
	for _, pair := range port.doc.children("allowed_address_pairs") {
		pair["mac_address"] = cmp.Or(pair.str("mac_address"), port.doc.str("mac_address"))
	}
}
