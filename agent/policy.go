package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nodeagent/agent/config"
	"nodeagent/agent/internal/identity"
)

// Policy is an IAM policy document.
type Policy struct {
	Version   string
	Statement []Statement
}

// Statement allows some actions.
type Statement struct {
	Sid       string
	Effect    string
	Action    []string
	Resource  []string
	Condition *Condition `json:",omitempty"`
}

// Condition narrows a statement by resource tags.
type Condition struct{ StringLike map[string]string }

// iamLiteral keeps IAM from reading a user's text as wildcards or variables.
var iamLiteral = strings.NewReplacer("*", "${*}", "?", "${?}", "$", "${$}")

type policyWriter struct {
	Policy
	config *config.Config
}

// LeastPolicy allows exactly the calls that a config can lead to. A placeholder becomes a wildcard,
// unless it is node_id and that is known. Statements named Optional... can be left out.
func LeastPolicy(cfg *config.Config) Policy {
	w := policyWriter{Policy{Version: "2012-10-17"}, cfg}
	l := cfg.Lifecycle
	hasHook := l.LaunchHook != "" || l.TerminateHook != ""
	var needed, optional []string
	if len(cfg.Volumes) > 0 {
		needed = append(needed, "ec2:DescribeVolumes")
	}
	if cfg.EnforceIMDS {
		needed = append(needed, "ec2:DescribeInstances")
	} else {
		optional = append(optional, "ec2:DescribeInstances")
	}
	optional = append(optional, "ec2:DescribeTags")
	w.allow("Describe", needed, []string{"*"}, nil)
	w.allowOnVolumes("Attach", "ec2:AttachVolume", false)
	if hasHook {
		w.allow("Lifecycle", []string{"autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"},
			[]string{"arn:aws:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/" + cmp.Or(w.pattern(l.Group), "*")}, nil)
		optional = append(optional, "autoscaling:DescribeAutoScalingInstances", "autoscaling:DescribeLifecycleHooks")
	}
	w.allow("ReadObjects", []string{"s3:GetObject"}, w.objects(), nil)
	if l.TerminateHook != "" {
		w.allowOnVolumes("Detach", "ec2:DetachVolume", true)
	} else {
		w.allowOnVolumes("OptionalDetach", "ec2:DetachVolume", true)
	}
	w.allow("OptionalChecks", optional, []string{"*"}, nil)
	return w.Policy
}

func (w *policyWriter) allow(sid string, actions, resources []string, tags map[string]string) {
	if len(actions) == 0 || len(resources) == 0 {
		return
	}
	slices.Sort(resources)
	statement := Statement{Sid: sid, Effect: "Allow", Action: actions, Resource: slices.Compact(resources)}
	if len(tags) > 0 {
		statement.Condition = &Condition{map[string]string{}}
		for key, value := range tags {
			statement.Condition.StringLike["aws:ResourceTag/"+key] = w.pattern(value)
		}
	}
	w.Statement = append(w.Statement, statement)
}

// allowOnVolumes covers both resources that EC2 checks: the volume and the instance.
func (w *policyWriter) allowOnVolumes(sid, action string, byDeviceToo bool) {
	const volume = "arn:aws:ec2:*:*:volume/"
	actions, before := []string{action}, len(w.Statement)
	var byID []string
	for i, v := range w.config.Volumes {
		switch {
		case v.ID != "":
			byID = append(byID, volume+v.ID)
		case len(v.Tags) > 0:
			w.allow(fmt.Sprintf("%sTaggedVolume%d", sid, i), actions, []string{volume + "*"}, v.Tags)
		case byDeviceToo:
			byID = append(byID, volume+"*")
		}
	}
	if w.allow(sid+"Volumes", actions, byID, nil); len(w.Statement) == before {
		return
	}
	var tags map[string]string
	if group := w.config.Lifecycle.Group; group != "" {
		tags = map[string]string{identity.GroupTag: group}
	}
	w.allow(sid+"Instance", actions, []string{"arn:aws:ec2:*:*:instance/*"}, tags)
}

func (w *policyWriter) objects() []string {
	locations, resources := []string{w.config.Hooks.Script}, []string{}
	for _, f := range w.config.Files {
		locations = append(locations, f.Source)
	}
	for _, location := range locations {
		if bucket, key, ok := config.S3Location(location); ok {
			resources = append(resources, "arn:aws:s3:::"+w.pattern(bucket+"/"+key))
		}
	}
	return resources
}

func (w *policyWriter) pattern(text string) string {
	const wildcard = "\x00" // stands in until the user's own text has been escaped
	text = config.Substitute(text, func(name string) string {
		return cmp.Or(config.Values{NodeID: w.config.NodeID}.Lookup(name), wildcard)
	})
	return strings.ReplaceAll(iamLiteral.Replace(text), wildcard, "*")
}
