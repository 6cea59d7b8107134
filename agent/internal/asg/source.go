package asg

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/internal/cloud"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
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

func (s Source) symbolic() bool { return strings.HasPrefix(s.Version, "$") }

// Versions turns $Latest and $Default into numbers, which is how instances record their version.
type Versions map[Source]string

// ReadVersions makes no call if every group names its version by number.
func ReadVersions(ctx context.Context, clients *cloud.Clients, groups []Group) (Versions, error) {
	var ids []string
	for _, g := range groups {
		for _, source := range g.sources() {
			if source.symbolic() && !slices.Contains(ids, source.Template) {
				ids = append(ids, source.Template)
			}
		}
	}
	versions := Versions{}
	for batch := range slices.Chunk(ids, idsPerCall) {
		pages := ec2.NewDescribeLaunchTemplatesPaginator(clients.EC2, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: batch})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, awserr.Explain(err)
			}
			for _, t := range page.LaunchTemplates {
				id := aws.ToString(t.LaunchTemplateId)
				versions[Source{Template: id, Version: "$Latest"}] = strconv.FormatInt(aws.ToInt64(t.LatestVersionNumber), 10)
				versions[Source{Template: id, Version: "$Default"}] = strconv.FormatInt(aws.ToInt64(t.DefaultVersionNumber), 10)
			}
		}
	}
	for _, id := range ids {
		if versions[Source{Template: id, Version: "$Latest"}] == "" {
			return nil, problem.New("the launch template %s does not exist, so its group could launch no replacement", id).WithRemedy("give the group a template that exists")
		}
	}
	return versions, nil
}

func (g Group) sources() []Source {
	sources := []Source{g.launches}
	for _, source := range g.overrides {
		sources = append(sources, source)
	}
	return sources
}

// Wanted returns what the group would launch now in the member's place, and whether its version is known.
func (v Versions) Wanted(g Group, m Member) (Source, bool) {
	wanted := cmp.Or(g.overrides[m.instanceType], g.launches)
	wanted.Version = cmp.Or(v[wanted], wanted.Version)
	return wanted, !wanted.symbolic()
}
