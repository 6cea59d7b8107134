package view

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

func TestUpToDateInAMixedPolicy(t *testing.T) {
	template := func(id string) *types.LaunchTemplateSpecification {
		return &types.LaunchTemplateSpecification{LaunchTemplateId: &id, Version: new("2")}
	}
	launch := newLaunch(types.AutoScalingGroup{MixedInstancesPolicy: &types.MixedInstancesPolicy{LaunchTemplate: &types.LaunchTemplate{
		LaunchTemplateSpecification: template("lt-intel"),
		Overrides: []types.LaunchTemplateOverrides{
			{InstanceType: new("m7i.large")},
			{InstanceType: new("m7g.large"), LaunchTemplateSpecification: template("lt-arm")},
			{InstanceType: new("r7i.large"), ImageId: new("ami-new")},
		},
	}}})
	for _, c := range []struct{ kind, template, version, image, wanted string }{
		{"m7i.large", "lt-intel", "2", "ami-any", ""},
		{"m7g.large", "lt-arm", "2", "ami-any", ""},
		{"r7i.large", "lt-intel", "2", "ami-new", ""},
		{"m7i.large", "lt-intel", "1", "ami-any", "lt-intel:2"},
		{"m7g.large", "lt-intel", "2", "ami-any", "lt-arm:2"},
		{"m5.large", "lt-intel", "2", "ami-any", "lt-intel:2 (m7i.large)"},
		{"r7i.large", "lt-intel", "2", "ami-old", "lt-intel:2 (ami-new)"},
	} {
		m := Member{Type: c.kind, LaunchedFrom: Source{Template: c.template, Version: c.version}, Details: Details{Image: c.image}}
		current, wanted := launch.Compare(m)
		if outdated := launch.Outdates(m); outdated != (c.wanted != "") || outdated && wanted != c.wanted || !outdated && wanted != current {
			t.Errorf("%+v: it is of %s, %s is wanted, and out of date is %t", c, current, wanted, outdated)
		}
	}
}
