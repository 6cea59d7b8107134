package view

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

const (
	// imageAlias starts an image id that EC2 looks up in Parameter Store at each launch.
	imageAlias = "resolve:ssm:"
	// MaxLookups is the most groups for which a read that takes one call each is made at once.
	MaxLookups = 9
)

// A template is what matters of one version. Only its image, if that is an alias, can change.
type template struct {
	alias                 bool
	image, fixedInterface string
}

// sources lists what the groups launch, each once, if it passes a test.
func sources(groups []Group, test func(Source) bool) (all []Source) {
	for _, g := range groups {
		for _, o := range g.Launch {
			if o.Template != "" && test(o.Source) && !slices.Contains(all, o.Source) {
				all = append(all, o.Source)
			}
		}
	}
	return all
}

// readVersions turns $Latest and $Default into numbers.
func (r *Reader) readVersions(ctx context.Context, symbolic []Source) error {
	var ids []string
	for _, source := range symbolic {
		ids = append(ids, source.Template)
	}
	slices.Sort(ids)
	for batch := range slices.Chunk(slices.Compact(ids), idsPerCall) {
		for pages := ec2.NewDescribeLaunchTemplatesPaginator(r.EC2, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateIds: batch}); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, t := range page.LaunchTemplates {
				id := aws.ToString(t.LaunchTemplateId)
				r.versions[Source{Template: id, Version: "$Latest"}] = strconv.FormatInt(aws.ToInt64(t.LatestVersionNumber), 10)
				r.versions[Source{Template: id, Version: "$Default"}] = strconv.FormatInt(aws.ToInt64(t.DefaultVersionNumber), 10)
			}
		}
	}
	for _, source := range symbolic {
		if r.versions[source] == "" {
			return problem.New("the launch template %s does not exist, so its group could launch no replacement", source.Template).WithRemedy("give the group a template that exists")
		}
	}
	return nil
}

// readTemplates reads the versions that it has not seen, and then the images that are behind an alias.
func (r *Reader) readTemplates(ctx context.Context, v *View) error {
	unseen := sources(v.Groups, func(s Source) bool { _, seen := r.templates[s]; return !seen && !s.Symbolic() })
	if err := r.describeTemplates(ctx, unseen, v.Query.EveryTemplate, false); err != nil {
		return err
	}
	aliased := sources(v.Groups, func(s Source) bool { return r.templates[s].alias })
	// To resolve an alias takes a permission of its own. Without it the image stays in doubt.
	if err := r.describeTemplates(ctx, aliased, v.Query.EveryTemplate, true); awserr.Transient(err) {
		return err
	}
	return nil
}

// describeTemplates asks for each version. Of many, it reads only those that one listing of the account gives.
func (r *Reader) describeTemplates(ctx context.Context, wanted []Source, every, resolve bool) error {
	inputs := []ec2.DescribeLaunchTemplateVersionsInput{{Versions: []string{"$Latest", "$Default"}}}
	if every || len(wanted) <= MaxLookups {
		inputs = nil
		for _, source := range wanted {
			inputs = append(inputs, ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: &source.Template, Versions: []string{source.Version}})
		}
	}
	for _, input := range inputs {
		if resolve {
			input.ResolveAlias = &resolve
		}
		for pages := ec2.NewDescribeLaunchTemplateVersionsPaginator(r.EC2, &input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, version := range page.LaunchTemplateVersions {
				source := Source{Template: aws.ToString(version.LaunchTemplateId), Version: strconv.FormatInt(aws.ToInt64(version.VersionNumber), 10)}
				if input.LaunchTemplateId != nil {
					source = Source{Template: *input.LaunchTemplateId, Version: input.Versions[0]}
				}
				if data := version.LaunchTemplateData; data != nil && slices.Contains(wanted, source) {
					image := aws.ToString(data.ImageId)
					t := template{alias: resolve || strings.HasPrefix(image, imageAlias)}
					if resolve && !strings.HasPrefix(image, imageAlias) {
						t.image = image
					}
					for _, nic := range data.NetworkInterfaces {
						t.fixedInterface = cmp.Or(t.fixedInterface, aws.ToString(nic.NetworkInterfaceId), aws.ToString(nic.PrivateIpAddress))
					}
					r.templates[source] = t
				}
			}
		}
	}
	return nil
}

// numberVersions and describeLaunches give each group what was last read of its templates.
func (r *Reader) numberVersions(groups []Group) {
	for _, g := range groups {
		for i, o := range g.Launch {
			g.Launch[i].Version = cmp.Or(r.versions[o.Source], o.Version)
		}
	}
}

func (r *Reader) describeLaunches(groups []Group) {
	for _, g := range groups {
		for i := range g.Launch {
			o := &g.Launch[i]
			t, seen := r.templates[o.Source]
			o.FixedInterface, o.Image = t.fixedInterface, cmp.Or(o.Image, t.image)
			switch {
			case o.Image != "" || o.Template == "":
			case t.alias:
				o.Doubt = "its image is behind resolve:ssm:, and reading that takes ssm:GetParameters"
			case !seen:
				o.Doubt = "its image may be behind resolve:ssm:, which ec2:DescribeLaunchTemplateVersions shows, for up to nine groups at once"
			}
		}
	}
}
