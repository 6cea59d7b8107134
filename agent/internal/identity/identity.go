// Package identity learns which instance this is, its tags, and how its metadata service is set up.
package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/cloud"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// GroupTag is the tag in which Auto Scaling names an instance's group.
const GroupTag = "aws:autoscaling:groupName"

const (
	// tagWait is the most that a missing tag is waited for. A tag is late by seconds, or forgotten.
	tagWait = 2 * time.Minute
	// listingWait is how long a missing tag listing may mean "late" rather than "switched off".
	listingWait = 10 * time.Second
	// metadataPace is far below the metadata service's limits.
	metadataPace = 250 * time.Millisecond
)

// Instance is what the metadata service says about this machine.
type Instance struct{ ID, Region, Zone, IP string }

// Discover waits for the metadata service.
func Discover(ctx context.Context, metadata *cloud.Metadata, wait poll.Waiter) (instance Instance, err error) {
	err = wait.Until(ctx, poll.Every(metadataPace), func() error {
		document, err := metadata.Document(ctx)
		instance = Instance{document.InstanceID, document.Region, document.AvailabilityZone, document.PrivateIP}
		if err == nil && instance.IP == "" {
			instance.IP, _, err = metadata.Get(ctx, "ipv6")
		}
		if err == nil && (instance.ID == "" || instance.Region == "" || instance.Zone == "") {
			err = errors.New("the identity document is incomplete")
		}
		if err != nil {
			return poll.Pending("the metadata service (%v)", err)
		}
		return nil
	})
	return instance, err
}

// Tags reads an instance's tags: from the metadata service, or from EC2 if that has them switched off.
type Tags struct {
	Metadata *cloud.Metadata
	EC2      *ec2.Client
	Instance string
	Wait     poll.Waiter
	// Saved are the tags that an earlier run needed. They stand in when EC2 is needed but down.
	Saved map[string]string
	// Wanted means that every tag is worth a short wait, as a hook may be about to read any.
	Wanted bool

	// Values is nil until the tags have been read.
	Values map[string]string
}

// Await reads the tags until each key has a value.
func (t *Tags) Await(ctx context.Context, keys ...string) error {
	missing := func(tags map[string]string) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, found := tags[key]; return found })
	}
	if t.Values != nil && len(missing(t.Values)) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, tagWait)
	defer cancel()
	started := time.Now()
	return t.Wait.Until(ctx, poll.API, func() error {
		tags, err := t.Read(ctx)
		switch {
		case err == nil:
			t.Values = tags
		case t.Wanted && awserr.Transient(err) && time.Since(started) < listingWait:
			return poll.Pending("the instance's tags (%v)", err)
		case len(keys) == 0 || awserr.Transient(err) && len(missing(t.Saved)) == 0:
			t.Wait.Log.Warnf("carrying on without the instance's present tags: %v", err)
			t.Values = t.Saved
		case awserr.Denied(err) && time.Since(started) > listingWait:
			return err
		default:
			return poll.Pending("the instance tag %s (%v)", strings.Join(keys, ", "), err)
		}
		if absent := missing(t.Values); len(absent) > 0 {
			return poll.Pending("the instance tag %s (set it on the Auto Scaling group, with propagation at launch)", strings.Join(absent, ", "))
		}
		return nil
	})
}

// Read makes one attempt.
func (t *Tags) Read(ctx context.Context) (map[string]string, error) {
	listing, enabled, err := t.Metadata.Get(ctx, "tags/instance")
	if err != nil {
		return nil, err
	}
	if !enabled {
		return t.describe(ctx)
	}
	tags := map[string]string{}
	for key := range strings.FieldsSeq(listing) {
		value, found, err := t.Metadata.Get(ctx, "tags/instance/"+key)
		if err != nil {
			return nil, err
		}
		if found {
			tags[key] = value
		}
	}
	return tags, nil
}

func (t *Tags) describe(ctx context.Context) (map[string]string, error) {
	tags := map[string]string{}
	input := &ec2.DescribeTagsInput{Filters: []types.Filter{{Name: new("resource-id"), Values: []string{t.Instance}}}}
	for pages := ec2.NewDescribeTagsPaginator(t.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if awserr.Denied(err) {
			return nil, fmt.Errorf("tags are not in the instance's metadata: set InstanceMetadataTags=enabled in the launch template; or else, %w", awserr.Explain(err))
		} else if err != nil {
			return nil, awserr.Explain(err)
		}
		for _, tag := range page.Tags {
			tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
	}
	return tags, nil
}

// Options are the instance's metadata options.
type Options struct {
	HopLimit       int
	TokensRequired bool
}

// ErrNotListed means that EC2 does not know the instance yet.
var ErrNotListed = errors.New("ec2:DescribeInstances does not list this instance yet")

// ReadOptions makes one attempt.
func ReadOptions(ctx context.Context, client *ec2.Client, instance string) (Options, error) {
	output, err := client.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: []string{instance}})
	if awserr.Code(err) == "InvalidInstanceID.NotFound" {
		return Options{}, ErrNotListed
	} else if err != nil {
		return Options{}, awserr.Explain(err)
	}
	for _, reservation := range output.Reservations {
		for _, found := range reservation.Instances {
			if options := found.MetadataOptions; options != nil {
				return Options{int(aws.ToInt32(options.HttpPutResponseHopLimit)), options.HttpTokens == types.HttpTokensStateRequired}, nil
			}
		}
	}
	return Options{}, ErrNotListed
}

// CheckHopLimit returns an error if containers more than most hops away can reach the role.
func (o Options) CheckHopLimit(most int) error {
	if o.HopLimit > most {
		return fmt.Errorf("the metadata hop limit is %d, above imds.max_hop_limit, so containers can take this instance's role; set HttpPutResponseHopLimit=%d in the launch template", o.HopLimit, most)
	}
	return nil
}

// CheckTokens returns an error if IMDSv1 is open.
func (o Options) CheckTokens() error {
	if !o.TokensRequired {
		return errors.New("metadata tokens are optional, so IMDSv1 is open; set HttpTokens=required in the launch template")
	}
	return nil
}
