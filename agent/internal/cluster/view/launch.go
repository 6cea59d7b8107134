package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// Source is what an instance is launched from: a version of a launch template, or a launch configuration.
type Source struct {
	Template, Version, Configuration string
}

func newSource(template *types.LaunchTemplateSpecification, configuration *string) Source {
	if template == nil {
		return Source{Configuration: aws.ToString(configuration)}
	}
	return Source{Template: aws.ToString(template.LaunchTemplateId), Version: cmp.Or(aws.ToString(template.Version), "$Default")}
}

func (s Source) String() string {
	if s.Template == "" {
		return s.Configuration
	}
	return s.Template + ":" + s.Version
}

// Symbolic reports whether the version is still $Latest or $Default. Instances record theirs as a number.
func (s Source) Symbolic() bool { return strings.HasPrefix(s.Version, "$") }

// An Option is one thing that a group may launch.
type Option struct {
	Source
	// Type is empty unless a mixed instances policy names it.
	Type string
	// Image is set if it can change while the Source does not, and is known.
	Image string
	// FixedInterface is a network interface or an address that the template names.
	FixedInterface string
	// Doubt says what cannot be told about it.
	Doubt string
}

// Launch is what a group would launch now. It has at least one Option.
type Launch []Option

func newLaunch(g types.AutoScalingGroup) (launch Launch) {
	policy := g.MixedInstancesPolicy
	if policy == nil || policy.LaunchTemplate == nil {
		return Launch{{Source: newSource(g.LaunchTemplate, g.LaunchConfigurationName)}}
	}
	shared := policy.LaunchTemplate.LaunchTemplateSpecification
	for _, override := range policy.LaunchTemplate.Overrides {
		option := Option{Source: newSource(cmp.Or(override.LaunchTemplateSpecification, shared), nil), Type: aws.ToString(override.InstanceType)}
		if image := aws.ToString(override.ImageId); strings.HasPrefix(image, imageAlias) {
			option.Doubt = "its mixed instances policy takes the image from Parameter Store"
		} else {
			option.Image = image
		}
		if override.InstanceRequirements != nil {
			option.Doubt = "its mixed instances policy picks instance types by their attributes"
		}
		launch = append(launch, option)
	}
	if len(launch) == 0 {
		return Launch{{Source: newSource(shared, nil)}}
	}
	return launch
}

// For returns what the group would launch in a member's place.
func (l Launch) For(m Member) Option {
	if len(l) == 0 {
		return Option{}
	}
	fits := func(o Option) bool { return o.Type == m.Type || o.Type == "" && o.Template == m.LaunchedFrom.Template }
	return l[max(0, slices.IndexFunc(l, fits))]
}

// Compare describes what a member was launched from, and what would take its place. They are equal if it is up to date.
func (l Launch) Compare(m Member) (current, wanted string) {
	o := l.For(m)
	current, wanted = m.LaunchedFrom.String(), o.String()
	switch {
	case differ(m.Type, o.Type):
		return current + " (" + m.Type + ")", wanted + " (" + o.Type + ")"
	case differ(m.Image, o.Image):
		return current + " (" + m.Image + ")", wanted + " (" + o.Image + ")"
	}
	return current, wanted
}

// Outdates reports whether the group would launch something else than the member.
func (l Launch) Outdates(m Member) bool {
	o := l.For(m)
	return o.Source != m.LaunchedFrom || differ(m.Type, o.Type) || differ(m.Image, o.Image)
}

// Equal reports whether both launch the same, as far as is known.
func (l Launch) Equal(other Launch) bool {
	return slices.EqualFunc(l, other, func(a, b Option) bool { return a.Source == b.Source && a.Type == b.Type && !differ(a.Image, b.Image) })
}

func differ(a, b string) bool { return a != b && a != "" && b != "" }
