package aws

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/muster/muster/provider"
)

// The tags that Muster stores beside the marks of package driverkit. They never change.
const (
	tagPrefix = "muster-"
	// tagName is the name of an instance, as AWS's console shows it.
	tagName = "Name"

	// tagImage is the image as the spec named it, since a name may come to mean another image.
	tagImage = "muster-image"
	// tagDisks describes the boot disk and then the data disks, which an instance shows only by their IDs.
	tagDisks = "muster-disks"
	// tagLabels holds a short hash of the key of each label that came from the spec.
	tagLabels = "muster-labels"
	// tagPublicIP and tagUserData are "true" on an instance that was launched with them.
	tagPublicIP = "muster-public-ip"
	tagUserData = "muster-user-data"
	// tagDismissed is on a failed launch that has been deleted. EC2 goes on listing it.
	tagDismissed = "muster-dismissed"

	// tagBalancer is the name of the load balancer that a part belongs to.
	tagBalancer = "muster-load-balancer"
	// tagCreated is on the parts for which AWS keeps no time of creation.
	tagCreated = "muster-created"
	// tagNotes begins the numbered tags that hold a load balancer's notes.
	tagNotes = "muster-notes-"
)

// maxLabels is how many hashes fit in tagLabels. It leaves room for Muster's tags among EC2's 50.
const maxLabels = 36

// tags are those of one resource.
type tags map[string]string

func tagsOf(list []ec2types.Tag) tags {
	t := make(tags, len(list))
	for _, tag := range list {
		t[sdk.ToString(tag.Key)] = sdk.ToString(tag.Value)
	}
	return t
}

func (t tags) forEC2() (list []ec2types.Tag) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		list = append(list, ec2types.Tag{Key: new(key), Value: new(t[key])})
	}
	return list
}

func (t tags) forELB() (list []elbtypes.Tag) {
	for _, tag := range t.forEC2() {
		list = append(list, elbtypes.Tag{Key: tag.Key, Value: tag.Value})
	}
	return list
}

// labels returns the tags that are not Muster's own.
func (t tags) labels() map[string]string {
	labels := maps.Clone(t)
	maps.DeleteFunc(labels, func(key, _ string) bool { return key == tagName || strings.HasPrefix(key, tagPrefix) })
	if len(labels) == 0 {
		return nil
	}
	return labels
}

// specLabels returns the labels that came from the spec.
func (t tags) specLabels() map[string]string {
	hashes := strings.Fields(t[tagLabels])
	labels := t.labels()
	maps.DeleteFunc(labels, func(key, _ string) bool { return !slices.Contains(hashes, hashKey(key)) })
	if len(labels) == 0 {
		return nil
	}
	return labels
}

// encodeLabelKeys returns the value of tagLabels.
func encodeLabelKeys(labels map[string]string) string {
	var hashes []string
	for key := range labels {
		hashes = append(hashes, hashKey(key))
	}
	slices.Sort(hashes)
	return strings.Join(hashes, " ")
}

func hashKey(key string) string {
	sum := sha256.Sum256([]byte(key))
	return base64.RawURLEncoding.EncodeToString(sum[:])[:6]
}

// checkLabels refuses the keys that are not a user's to set.
func checkLabels(field string, labels map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		switch {
		case key == tagName:
			return provider.Invalid(field, "the tag %q holds the instance's name", key)
		case strings.HasPrefix(strings.ToLower(key), "aws:"):
			return provider.Invalid(field, "%q begins with aws:, which AWS reserves", key)
		}
	}
	return nil
}

// encodeDisks returns the value of tagDisks, which reads like "20:gp3 100:st1:keep".
func encodeDisks(disks []provider.Disk) string {
	words := make([]string, len(disks))
	for i, d := range disks {
		words[i] = fmt.Sprintf("%d:%s", d.SizeGB, d.Type)
		if d.Keep {
			words[i] += ":keep"
		}
	}
	return strings.Join(words, " ")
}

// decodeDisks returns nil for a value that encodeDisks did not make.
func decodeDisks(value string) (disks []provider.Disk) {
	for word := range strings.FieldsSeq(value) {
		word, keep := strings.CutSuffix(word, ":keep")
		size, kind, _ := strings.Cut(word, ":")
		gb, err := strconv.Atoi(size)
		if err != nil {
			return nil
		}
		disks = append(disks, provider.Disk{SizeGB: gb, Type: kind, Keep: keep})
	}
	return disks
}
