package aws

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/muster/muster/internal/driverkit"
	"github.com/muster/muster/provider"
)

// balancerKey identifies a load balancer among everyone's. AWS's names are short and
// shared by the whole account, so those of its parts begin with m-OWNERHASH-NAMEHASH-.
// They are stored data, and never change.
type balancerKey struct{ owner, name string }

// The endings of the names of a load balancer's security groups.
const (
	// frontGroup is on the load balancer, and admits its clients.
	frontGroup = "front"
	// backendsGroup is on the backends under OpenFirewall, and admits the load balancer.
	backendsGroup = "backends"
)

var (
	backendsGroupPattern = regexp.MustCompile(`^m-[0-9a-f]{8}-[0-9a-f]{10}-` + backendsGroup + `$`)
	notAlphanumeric      = regexp.MustCompile(`[^A-Za-z0-9]+`)
)

func shortHash(text string, digits int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:digits]
}

func ownerPrefix(owner string) string { return "m-" + shortHash(owner, 8) + "-" }

func (k balancerKey) prefix() string { return ownerPrefix(k.owner) + shortHash(k.name, 10) + "-" }

// awsName ends with as much of the name as fits in AWS's 32 characters.
func (k balancerKey) awsName() string {
	stem := notAlphanumeric.ReplaceAllString(k.name, "-")
	return k.prefix() + strings.TrimRight(stem[:min(len(stem), 10)], "-")
}

// poolName covers all that a target group cannot change, so that a change makes another group.
func (k balancerKey) poolName(vpc string, p poolSpec) string {
	return k.prefix() + shortHash(fmt.Sprintf("%s %s %d %d", vpc, p.protocol, p.port, p.backendPort), 10)
}

// interfacePrefix begins the description of the network interfaces of any load balancer that has had this name.
func (k balancerKey) interfacePrefix() string { return "ELB net/" + k.awsName() + "/" }

func (k balancerKey) tags(marks provider.Marks) tags {
	t := tags(driverkit.MarkLabels(marks, provider.Membership{}))
	t[tagBalancer] = k.name
	return t
}

// partTags are for a target group or a security group.
func (k balancerKey) partTags(marks provider.Marks) tags {
	t := k.tags(marks)
	t[tagCreated] = time.Now().UTC().Format(time.RFC3339)
	return t
}

// balancerOf returns the load balancer that a part's tags name.
func balancerOf(t tags) balancerKey { return balancerKey{t[driverkit.LabelOwner], t[tagBalancer]} }
