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

type resource struct {
	arn  string
	tags map[string]string
}

// resources lists what IAM checks a call against.
func (c *Cloud) resources(r request) []resource {
	const scope = Region + ":" + account + ":"
	switch r.action {
	case "AttachVolume", "DetachVolume":
		volume := resource{arn: "arn:aws:ec2:" + scope + "volume/" + r.form.Get("VolumeId")}
		if v := c.volume(r.form.Get("VolumeId")); v != nil {
			volume.tags = v.Tags
		}
		return []resource{volume, {"arn:aws:ec2:" + scope + "instance/" + r.caller.ID, r.caller.Tags}}
	case "CompleteLifecycleAction", "RecordLifecycleActionHeartbeat":
		return []resource{{arn: "arn:aws:autoscaling:" + scope + "autoScalingGroup:1:autoScalingGroupName/" + r.form.Get("AutoScalingGroupName")}}
	case "GetObject":
		return []resource{{arn: "arn:aws:s3:::" + r.object}}
	}
	return []resource{{arn: "*"}}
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
