package awstest

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxTags = 50

// tag is in EC2's spelling.
type tag struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

// tagSet is never changed in place, so resources may share one.
type tagSet []tag

func named(name string) tagSet { return tagSet{{"Name", name}} }

func (s tagSet) get(key string) (string, bool) {
	for _, t := range s {
		if t.Key == key {
			return t.Value, true
		}
	}
	return "", false
}

func (s tagSet) without(key string) tagSet {
	return slices.DeleteFunc(slices.Clone(s), func(t tag) bool { return t.Key == key })
}

// with returns the set with the tags of a request added.
func (s tagSet) with(added []params) (tagSet, *Error) {
	for _, p := range added {
		t := tag{p.get("Key"), p.get("Value")}
		switch {
		case t.Key == "" || utf8.RuneCountInString(t.Key) > 128 || utf8.RuneCountInString(t.Value) > 256:
			return nil, refuse("InvalidParameterValue", "Tag key or value exceeds the allowed length")
		case strings.HasPrefix(t.Key, "aws:"):
			return nil, refuse("InvalidParameterValue", "Tag keys starting with 'aws:' are reserved for internal use")
		}
		s = append(s.without(t.Key), t)
	}
	if len(s) > maxTags {
		return nil, refuse("TagLimitExceeded", "The maximum number of Tags for a resource has been reached.")
	}
	return s, nil
}

// tagsAtCreation returns those that a request gives one type of resource.
func tagsAtCreation(p params, resourceType string) (tagSet, *Error) {
	for _, spec := range p.each("TagSpecification") {
		if spec.get("ResourceType") == resourceType {
			return tagSet{}.with(spec.each("Tag"))
		}
	}
	return nil, nil
}

// ec2Tags returns the tags of each resource that a request names.
func (c *Cloud) ec2Tags(p params) (sets []*tagSet, _ *Error) {
	for _, id := range p.list("ResourceId") {
		switch kind, _, _ := strings.Cut(id, "-"); kind {
		case "eni":
			nic, err := c.networkInterface(id)
			if err != nil {
				return nil, err
			}
			sets = append(sets, &nic.Tags)
		case "subnet":
			s := c.subnet(id)
			if s == nil {
				return nil, refuse("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", id)
			}
			sets = append(sets, &s.Tags)
		default:
			in, err := c.instance(id)
			if err != nil {
				return nil, err
			}
			sets = append(sets, &in.Tags)
		}
	}
	return sets, nil
}

func (c *Cloud) createTags(p params) (any, *Error) {
	sets, err := c.ec2Tags(p)
	for _, set := range sets {
		changed, err := set.with(p.each("Tag"))
		if err != nil {
			return nil, err
		}
		*set = changed
	}
	return nil, err
}

func (c *Cloud) deleteTags(p params) (any, *Error) {
	sets, err := c.ec2Tags(p)
	for _, set := range sets {
		for _, t := range p.each("Tag") {
			if value, _ := set.get(t.get("Key")); !t.has("Value") || value == t.get("Value") {
				*set = set.without(t.get("Key"))
			}
		}
	}
	return nil, err
}

var elbTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)

// withELB is like with, under the stricter rules of load balancing.
func (s tagSet) withELB(p params) (tagSet, *Error) {
	added := p.each("Tags.member")
	for _, t := range added {
		if !elbTagText.MatchString(t.get("Key") + t.get("Value")) {
			return nil, refuse("ValidationError", "Value at 'tags' failed to satisfy constraint: Member must satisfy regular expression pattern: %s", elbTagText)
		}
	}
	changed, err := s.with(added)
	if err != nil && err.Code == "TagLimitExceeded" {
		err.Code = "TooManyTags"
	}
	return changed, err
}

func (c *Cloud) elbTags(arn string) (*tagSet, *Error) {
	if strings.Contains(arn, ":targetgroup/") {
		g, err := c.pool(arn)
		if err != nil {
			return nil, err
		}
		return &g.tags, nil
	}
	b, err := c.balancer(arn)
	if err != nil {
		return nil, err
	}
	return &b.tags, nil
}

// pair is a tag or an attribute, in the spelling of load balancing.
type pair struct{ Key, Value string }

func (c *Cloud) describeELBTags(p params) (any, *Error) {
	type description struct {
		ResourceArn string
		Tags        []pair `xml:"Tags>member"`
	}
	var result struct {
		Descriptions []description `xml:"TagDescriptions>member"`
	}
	arns := p.list("ResourceArns.member")
	if len(arns) == 0 || len(arns) > 20 {
		return nil, refuse("ValidationError", "Between 1 and 20 resources can be described at a time")
	}
	for _, arn := range arns {
		set, err := c.elbTags(arn)
		if err != nil {
			return nil, err
		}
		d := description{ResourceArn: arn}
		for _, t := range *set {
			d.Tags = append(d.Tags, pair(t))
		}
		result.Descriptions = append(result.Descriptions, d)
	}
	return result, nil
}

func (c *Cloud) addELBTags(p params) (any, *Error) {
	set, err := c.elbTags(p.get("ResourceArns.member.1"))
	if err != nil {
		return nil, err
	}
	changed, err := set.withELB(p)
	if err == nil {
		*set = changed
	}
	return nil, err
}

func (c *Cloud) removeELBTags(p params) (any, *Error) {
	set, err := c.elbTags(p.get("ResourceArns.member.1"))
	if err != nil {
		return nil, err
	}
	for _, key := range p.list("TagKeys.member") {
		*set = set.without(key)
	}
	return nil, nil
}
