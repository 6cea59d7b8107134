package storage

import (
	"nodeagent/agent/internal/iam"
	"nodeagent/agent/internal/identity"
)

func policy(s iam.Scope) []iam.Statement {
	if len(s.Config.Volumes) == 0 {
		return nil
	}
	attach, detach := "Attach", "OptionalDetach"
	if s.Compact {
		attach, detach = "Use", "Use"
	} else if s.Config.Lifecycle.TerminateHook != "" {
		detach = "Detach"
	}
	statements := append([]iam.Statement{iam.Describe("ec2:DescribeVolumes")}, allowOnVolumes(s, attach, "ec2:AttachVolume", false)...)
	return append(statements, allowOnVolumes(s, detach, "ec2:DetachVolume", true)...)
}

// allowOnVolumes covers both resources that EC2 checks: the volume and the instance.
func allowOnVolumes(s iam.Scope, sid, action string, byDeviceToo bool) (statements []iam.Statement) {
	allow := func(name, resource string, condition *iam.Condition) {
		statements = append(statements, iam.Statement{Sid: sid + name, Action: []string{action}, Resource: []string{s.ARN("ec2:*:*:" + resource)}, Condition: condition})
	}
	for i, v := range s.Config.Volumes {
		switch {
		case v.ID != "":
			allow("Volumes", "volume/"+v.ID, nil)
		case len(v.Tags) > 0:
			allow("TaggedVolume"+s.SelectorNumber(i), "volume/*", s.WithTags(iam.ResourceTag, v.Tags))
		case byDeviceToo:
			allow("AnyVolume", "volume/*", nil)
		}
	}
	if len(statements) > 0 {
		allow("Instance", "instance/*", s.InGroup(iam.ResourceTag, identity.GroupTag))
	}
	return statements
}
