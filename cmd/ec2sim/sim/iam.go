package sim

import (
	"regexp"
	"slices"
	"strings"
)

// Policy is the part of IAM that nodeagent's policies use: Allow, wildcards and conditions on
// resource tags. A policy document unmarshals into it.
type Policy struct{ Statement []Statement }

// Statement allows its actions on its resources.
type Statement struct {
	Action, Resource []string
	Condition        struct{ StringLike map[string]string }
}

// Allow returns a policy that allows actions, such as "ec2:AttachVolume", on everything.
func Allow(actions ...string) *Policy {
	return &Policy{[]Statement{{Action: actions, Resource: []string{"*"}}}}
}

// A resource is one thing that IAM checks a call against.
type resource struct {
	arn  string
	tags map[string]string
	// requestTags are those that the call puts on it. For a call that creates it, they need ec2:CreateTags too.
	requestTags map[string]string
	// keys are any other condition keys, such as ec2:ParentVolume.
	keys map[string][]string
}

func arn(service, name string) string {
	return "arn:aws:" + service + ":" + Region + ":" + account + ":" + name
}

func (c *Cloud) volumeResource(id string) resource {
	volume := resource{arn: arn("ec2", "volume/"+id)}
	if v := c.volume(id); v != nil {
		volume.tags = v.Tags
	}
	return volume
}

func (c *Cloud) instanceResource(id string) resource {
	instance := resource{arn: arn("ec2", "instance/"+id), keys: map[string][]string{"ec2:InstanceId": {id}}}
	if i := c.instance(id); i != nil {
		instance.tags = i.Tags
	}
	return instance
}

func (c *Cloud) snapshotResource(id string) resource {
	return resource{arn: "arn:aws:ec2:" + Region + "::snapshot/" + id, tags: c.snapshotTags(id)}
}

func (p *Policy) allows(action string, resources []resource) bool {
	return p == nil || !slices.ContainsFunc(resources, func(r resource) bool {
		return !slices.ContainsFunc(p.Statement, func(s Statement) bool { return s.allows(action, r) })
	})
}

func (s Statement) allows(action string, r resource) bool {
	for key, pattern := range s.Condition.StringLike {
		if value, ok := r.tags[strings.TrimPrefix(key, "aws:ResourceTag/")]; !ok || !matches(iamEscape, []string{pattern}, value) {
			return false
		}
	}
	return matches(iamEscape, s.Action, action) && matches(iamEscape, s.Resource, r.arn)
}

// Each splits a pattern into characters, capturing those that are escaped.
var (
	iamEscape    = regexp.MustCompile(`(?s)\$\{(.)\}|.`)
	filterEscape = regexp.MustCompile(`(?s)\\(.)|.`)
)

// matches reports whether value fits one of the wildcard patterns.
func matches(escape *regexp.Regexp, patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !strings.ContainsAny(pattern, `*?$\`) {
			return pattern == value
		}
		var expression strings.Builder
		for _, part := range escape.FindAllStringSubmatch(pattern, -1) {
			switch {
			case part[1] != "":
				expression.WriteString(regexp.QuoteMeta(part[1]))
			case part[0] == "*" || part[0] == "?":
				expression.WriteString("." + part[0])
			default:
				expression.WriteString(regexp.QuoteMeta(part[0]))
			}
		}
		return regexp.MustCompile("(?s)^" + expression.String() + "$").MatchString(value)
	})
}
