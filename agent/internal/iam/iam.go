// Package iam is what a feature needs to say which calls a node's role must allow.
package iam

import (
	"cmp"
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

// Condition narrows a statement. Each field maps a condition key to what it must be.
type Condition struct {
	StringLike   map[string]string   `json:",omitempty"`
	StringEquals map[string]string   `json:",omitempty"`
	ArnLike      map[string]string   `json:",omitempty"`
	Null         map[string]string   `json:",omitempty"`
	AllEqual     map[string][]string `json:"ForAllValues:StringEquals,omitempty"`
	AllLike      map[string][]string `json:"ForAllValues:StringLike,omitempty"`
}

// Describe allows calls that only read, and that IAM cannot narrow.
func Describe(actions ...string) Statement {
	return Statement{Sid: "Describe", Action: actions, Resource: []string{"*"}}
}

// OptionalDescribe is Describe for calls that a node can do without.
func OptionalDescribe(actions ...string) Statement {
	return Statement{Sid: "OptionalChecks", Action: actions, Resource: []string{"*"}}
}

// Merge joins the statements that share a Sid, and drops those that allow nothing.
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
	}
	return merged
}

// Scope is what a policy is for.
type Scope struct {
	// Config is as written, with its placeholders.
	Config *config.Config
	// Region may be empty. It only picks the partition.
	Region string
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
	text = config.Substitute(text, func(name string) string {
		return cmp.Or(config.Values{NodeID: s.Config.NodeID}.Lookup(name), wildcard)
	})
	return strings.ReplaceAll(literal.Replace(text), wildcard, "*")
}

// OnCallingInstance is the ArnLike condition that holds only when an instance acts on itself.
func (s Scope) OnCallingInstance() map[string]string {
	return map[string]string{"ec2:SourceInstanceARN": s.ARN("ec2:*:*:instance/${ec2:InstanceId}")}
}

// WithTags narrows a statement to resources that have all these tags.
func (s Scope) WithTags(tags map[string]string) *Condition {
	if len(tags) == 0 {
		return nil
	}
	patterns := map[string]string{}
	for key, value := range tags {
		patterns["aws:ResourceTag/"+key] = s.Pattern(value)
	}
	return &Condition{StringLike: patterns}
}
