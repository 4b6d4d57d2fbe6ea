package aws

import (
	"regexp"
	"strings"

	"github.com/muster/muster/provider"
)

// providerIDPattern matches every spelling that Kubernetes' own controller for AWS accepts.
var providerIDPattern = regexp.MustCompile(`^(?:aws:///{0,2}(?:([a-z][-a-z0-9]*)/)?)?(i-(?:[0-9a-f]{8}|[0-9a-f]{17}))$`)

func providerID(zone, instanceID string) string { return "aws:///" + zone + "/" + instanceID }

// instanceID returns the last part of a canonical provider ID.
func instanceID(providerID string) string { return providerID[strings.LastIndex(providerID, "/")+1:] }

// CanonicalID implements [provider.InstanceDriver]. An ID that has no zone stays without one, since only a request could tell it.
func (d *instances) CanonicalID(id string) (string, error) {
	match := providerIDPattern.FindStringSubmatch(id)
	if match == nil {
		return "", provider.Invalid("providerID", "%q is not of the form aws:///ZONE/INSTANCE-ID", id)
	}
	zone := match[1]
	if zone != "" && !inRegion(zone, d.region) {
		return "", provider.Invalid("providerID", "%q is not in the region %s", id, d.region)
	}
	return providerID(zone, match[2]), nil
}

// inRegion takes us-west-2a and us-west-2-lax-1a to be in us-west-2, but not us-west-20a.
func inRegion(zone, region string) bool {
	rest, ok := strings.CutPrefix(zone, region)
	return ok && strings.IndexAny(rest, "0123456789") != 0
}
