package gketest

import (
	"reflect"
	"regexp"
	"unicode/utf8"

	compute "google.golang.org/api/compute/v1"
)

// noLabels is the fingerprint that Compute gives an empty set of labels or tags.
const noLabels = "42WmSpB8rSM="

var (
	labelKey    = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue  = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	metadataKey = regexp.MustCompile(`^[-\w]{1,128}$`)
)

func checkLabels(field string, labels map[string]string) *apiError {
	if len(labels) > 64 {
		return invalid(field, len(labels), "At most 64 labels are allowed.")
	}
	for key, value := range labels {
		// Counted apart: a bounded repeat of a Unicode class compiles to megabytes.
		tooLong := max(utf8.RuneCountInString(key), utf8.RuneCountInString(value)) > 63
		if tooLong || !labelKey.MatchString(key) || !labelValue.MatchString(value) {
			return invalid(field, "", "Label '"+key+"' violates format constraints.")
		}
	}
	return nil
}

func checkTags(field string, tags []string) *apiError {
	if len(tags) > 64 {
		return invalid(field, len(tags), "At most 64 tags are allowed.")
	}
	for _, tag := range tags {
		if err := checkName(field, tag); err != nil {
			return err
		}
	}
	return nil
}

func checkMetadata(field string, m *compute.Metadata) *apiError {
	total := 0
	seen := map[string]bool{}
	for _, item := range m.Items {
		size := 0
		if item.Value != nil {
			size = len(*item.Value)
		}
		total += len(item.Key) + size
		switch {
		case !metadataKey.MatchString(item.Key) || seen[item.Key]:
			return invalid(field, item.Key, "The metadata key is malformed or repeated.")
		case size > 256<<10 || total > 512<<10:
			return invalid(field, item.Key, "The metadata is too large.")
		}
		seen[item.Key] = true
	}
	return nil
}

func (c *Cloud) labelFingerprint(count int) string {
	if count == 0 {
		return noLabels
	}
	return c.fingerprint()
}

func (c *Cloud) setLabels(in *call) (any, *apiError) {
	req, err := decode[compute.ZoneSetLabelsRequest](in)
	if err != nil {
		return nil, err
	}
	res, err := c.findReady(in.target)
	if err != nil {
		return nil, err
	}
	if err := checkLabels("labels", req.Labels); err != nil {
		return nil, err
	}
	current := func() string { return c.field(res.body, "labelFingerprint").String() }
	return c.updateIfUnchanged(in, res, req.LabelFingerprint, current, func() {
		c.field(res.body, "labels").Set(reflect.ValueOf(req.Labels))
		c.field(res.body, "labelFingerprint").SetString(c.labelFingerprint(len(req.Labels)))
	})
}

func (c *Cloud) setTags(in *call) (any, *apiError) {
	tags, v, err := vmRequest[compute.Tags](c, in)
	if err != nil {
		return nil, err
	}
	if err := checkTags("tags.items", tags.Items); err != nil {
		return nil, err
	}
	return c.updateIfUnchanged(in, v.resource, tags.Fingerprint, func() string { return v.instance.Tags.Fingerprint }, func() {
		v.instance.Tags = &compute.Tags{Items: tags.Items, Fingerprint: c.labelFingerprint(len(tags.Items))}
	})
}

func (c *Cloud) setMetadata(in *call) (any, *apiError) {
	m, v, err := vmRequest[compute.Metadata](c, in)
	if err != nil {
		return nil, err
	}
	if err := checkMetadata("metadata", m); err != nil {
		return nil, err
	}
	return c.updateIfUnchanged(in, v.resource, m.Fingerprint, func() string { return v.instance.Metadata.Fingerprint }, func() {
		v.instance.Metadata = &compute.Metadata{Kind: "compute#metadata", Items: m.Items, Fingerprint: c.fingerprint()}
	})
}
