// Package iam is what a feature needs to say which calls a node's role must allow.
package iam

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"nodeagent/agent/config"
)

// Statement allows some actions. One whose Sid starts with Optional can be left out.
type Statement struct {
	Sid              string
	Action, Resource []string
	Condition        *Condition
}

// Condition narrows a statement. Each field maps a condition key to its values, of which one must match.
type Condition struct {
	StringLike, StringNotLike, StringLikeIfExists, StringEquals, ArnLike map[string][]string
	AllEqual, AllLike, AllNotLike, AnyEqual                              map[string][]string
	Null                                                                 map[string]string
}

// Operators gives the fields that hold lists, by their names in IAM.
func (c *Condition) Operators() map[string]map[string][]string {
	return map[string]map[string][]string{
		"StringLike": c.StringLike, "StringNotLike": c.StringNotLike, "StringLikeIfExists": c.StringLikeIfExists,
		"StringEquals": c.StringEquals, "ArnLike": c.ArnLike, "ForAnyValue:StringEquals": c.AnyEqual,
		"ForAllValues:StringEquals": c.AllEqual, "ForAllValues:StringLike": c.AllLike, "ForAllValues:StringNotLike": c.AllNotLike,
	}
}

// Describe allows calls that only read, and that IAM cannot narrow.
func Describe(actions ...string) Statement {
	return Statement{Sid: "Describe", Action: actions, Resource: []string{"*"}}
}

// OptionalDescribe is Describe for calls that a node can do without.
func OptionalDescribe(actions ...string) Statement {
	return Statement{Sid: "OptionalChecks", Action: actions, Resource: []string{"*"}}
}

// Merge joins the statements that share a Sid, and drops those that allow nothing. Those that it joins must
// have the same condition keys.
func Merge(statements []Statement) (merged []Statement) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	for _, s := range statements {
		if len(s.Action) == 0 || len(s.Resource) == 0 {
			continue
		}
		i := slices.IndexFunc(merged, func(m Statement) bool { return m.Sid == s.Sid })
		if i < 0 {
			i, merged = len(merged), append(merged, s)
		}
		merged[i].Action, merged[i].Resource = union(merged[i].Action, s.Action), union(merged[i].Resource, s.Resource)
		if s.Condition == nil {
			continue
		}
		into := merged[i].Condition.Operators()
		for operator, keys := range s.Condition.Operators() {
			for key, values := range keys {
				into[operator][key] = union(into[operator][key], values)
			}
		}
	}
	// What one feature needs is not optional because another can do without it.
	find := func(sid string) int { return slices.IndexFunc(merged, func(m Statement) bool { return m.Sid == sid }) }
	if needed, optional := find(Describe().Sid), find(OptionalDescribe().Sid); needed >= 0 && optional >= 0 {
		merged[optional].Action = slices.DeleteFunc(merged[optional].Action, func(a string) bool { return slices.Contains(merged[needed].Action, a) })
	}
	return slices.DeleteFunc(merged, func(m Statement) bool { return len(m.Action) == 0 })
}

// Scope is what a policy is for.
type Scope struct {
	// Config is as written, with its placeholders.
	Config *config.Config
	// Region may be empty. It only picks the partition.
	Region string
	// Compact asks for fewer statements, at some cost in precision.
	Compact bool
	// Wildcards collects the texts in which a placeholder became a wildcard.
	Wildcards map[string]bool
}

// ARN puts the partition before the rest of an ARN, such as "ec2:*:*:volume/*".
func (s Scope) ARN(rest string) string {
	partition := "aws"
	for prefix, name := range map[string]string{
		"us-gov-": "aws-us-gov", "cn-": "aws-cn", "eusc-": "aws-eusc",
		"us-iso-": "aws-iso", "us-isob-": "aws-iso-b", "eu-isoe-": "aws-iso-e", "us-isof-": "aws-iso-f",
	} {
		if strings.HasPrefix(s.Region, prefix) {
			partition = name
		}
	}
	return "arn:" + partition + ":" + rest
}

// literal keeps IAM from reading a user's text as wildcards or variables.
var literal = strings.NewReplacer("*", "${*}", "?", "${?}", "$", "${$}")

// Pattern matches what a text of the config can expand to. A placeholder becomes a wildcard, unless it
// is node_id and that is known.
func (s Scope) Pattern(text string) string {
	const wildcard = "\x00" // stands in until the user's own text has been escaped
	pattern := config.Substitute(text, func(name string) string {
		return cmp.Or(config.Values{NodeID: s.Config.NodeID}.Lookup(name), wildcard)
	})
	if s.Wildcards != nil && strings.Contains(pattern, wildcard) {
		s.Wildcards[text] = true
	}
	return strings.ReplaceAll(literal.Replace(pattern), wildcard, "*")
}

var besideNodeID = regexp.MustCompile(`([-_./:])\{node_id}|\{node_id}([-_./:])`)

// TooLong matches the names that Pattern lets through only because an unknown node id could hold the separator
// beside it. For kafka-{node_id} it is *-*-*, which kafka-prod-00 of another cluster matches.
func (s Scope) TooLong(text string) []string {
	if s.Config.NodeID != "" || text == "{node_id}" || !slices.Equal(slices.Compact(config.Placeholders(text)), []string{"node_id"}) {
		return nil
	}
	separator := "-"
	if found := besideNodeID.FindStringSubmatch(text); found != nil {
		separator = found[1] + found[2]
	}
	return []string{strings.Repeat("*"+separator, strings.Count(s.Pattern(text), separator)+1) + "*"}
}

// OnCallingInstance is the ArnLike condition that holds only when an instance acts on itself.
func (s Scope) OnCallingInstance() map[string][]string {
	return map[string][]string{"ec2:SourceInstanceARN": {s.ARN("ec2:*:*:instance/${ec2:InstanceId}")}}
}

// The prefixes of the condition keys for the tags that a resource has, and for those that a call gives it.
const (
	ResourceTag = "aws:ResourceTag/"
	RequestTag  = "aws:RequestTag/"
)

// WithTags narrows a statement to all these tags.
func (s Scope) WithTags(prefix string, tags map[string]string) *Condition {
	c := &Condition{StringLike: map[string][]string{}, StringNotLike: map[string][]string{}}
	for key, value := range tags {
		c.StringLike[prefix+key] = []string{s.Pattern(value)}
		if tooLong := s.TooLong(value); tooLong != nil {
			c.StringNotLike[prefix+key] = tooLong
		}
	}
	return c
}

// SelectorNumber is the end of the Sid of a statement about a tagged volume. In a compact policy, selectors
// with the same keys share one, so that Merge lists their values in one statement.
func (s Scope) SelectorNumber(volume int) string {
	shape := func(i int) string {
		tags := s.Config.Volumes[i].Tags
		return fmt.Sprintf("%q %q", slices.Sorted(maps.Keys(tags)), s.WithTags("", tags).StringNotLike)
	}
	for i := range volume {
		if s.Compact && shape(i) == shape(volume) {
			return fmt.Sprint(i)
		}
	}
	return fmt.Sprint(volume)
}

// InGroup narrows a statement to the tag that names the node's group. Without lifecycle.group, any name passes.
func (s Scope) InGroup(prefix, tag string) *Condition {
	if s.Config.Lifecycle.Group == "" {
		return &Condition{}
	}
	return s.WithTags(prefix, map[string]string{tag: s.Config.Lifecycle.Group})
}
