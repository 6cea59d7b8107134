package identity

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/cloud"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// GroupTag is the tag in which Auto Scaling names an instance's group.
const GroupTag = "aws:autoscaling:groupName"

// tagWait is the most that a missing tag is waited for. A tag is late by seconds, or forgotten.
const tagWait = 2 * time.Minute

// TagReader reads an instance's tags: from the metadata service, or from EC2 if that has them switched off.
type TagReader struct {
	Metadata *cloud.Metadata
	EC2      *ec2.Client
	Instance string
	Wait     poll.Waiter
	// Saved are the tags that an earlier run needed. They stand in when the present ones cannot be read.
	Saved map[string]string
	// WantAll means that every tag is worth a short wait for EC2, as a hook may be about to read any.
	WantAll bool
}

// Await returns the tags once each key has a value. known, unless nil, is the result of an earlier call.
func (r TagReader) Await(ctx context.Context, known map[string]string, keys ...string) (map[string]string, error) {
	if known != nil && len(missing(known, keys)) == 0 {
		return known, nil
	}
	// A denial of DescribeTags is weighed here, where it is known whether the call is needed.
	ctx, cancel := context.WithTimeout(cloud.WithoutGrace(ctx), tagWait)
	defer cancel()
	tags, started := map[string]string{}, time.Now()
	err := r.Wait.Until(ctx, poll.API, func() error {
		err := r.Read(ctx, tags)
		_, fromMetadata := errors.AsType[metadataError](err)
		early, transient := time.Since(started) < cloud.GracePeriod, fromMetadata || awserr.Transient(err)
		standIn := map[string]string{}
		maps.Copy(standIn, r.Saved)
		maps.Copy(standIn, tags)
		switch absent := strings.Join(missing(tags, keys), ", "); {
		case err == nil && absent == "":
			return nil
		case err == nil:
			return poll.Pending("the instance tag %s (set it on the Auto Scaling group, with propagation at launch)", absent)
		case early && (fromMetadata || transient && r.WantAll):
			return poll.Pending("the instance's tags (%v)", err)
		case absent == "" || transient && len(missing(standIn, keys)) == 0:
			r.Wait.Log.Warnf("carrying on without all of the instance's present tags: %v", err)
			tags = standIn
			return nil
		case !transient && (!early || cloud.FailsFast(ctx)):
			return err
		default:
			return poll.Pending("the instance tag %s (%v)", absent, err)
		}
	})
	return tags, err
}

func missing(tags map[string]string, keys []string) []string {
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { _, found := tags[key]; return found })
}

// A metadataError means that some of the tags may have been read all the same.
type metadataError struct{ error }

func (e metadataError) Unwrap() error { return e.error }

// Read makes one attempt at the tags that into lacks. Each takes a request of its own, so with 50 tags
// and a service that fails now and then, starting over would seldom get to the end.
func (r TagReader) Read(ctx context.Context, into map[string]string) error {
	listing, enabled, err := r.Metadata.Get(ctx, "tags/instance")
	if err != nil {
		return metadataError{err}
	}
	if !enabled {
		return r.describe(ctx, into)
	}
	var failure error
	for _, key := range missing(into, strings.Fields(listing)) {
		value, found, err := r.Metadata.Get(ctx, "tags/instance/"+key)
		if failure = cmp.Or(failure, err); found {
			into[key] = value
		}
	}
	if failure != nil {
		return metadataError{failure}
	}
	return nil
}

func (r TagReader) describe(ctx context.Context, into map[string]string) error {
	input := &ec2.DescribeTagsInput{Filters: []types.Filter{{Name: new("resource-id"), Values: []string{r.Instance}}}}
	for pages := ec2.NewDescribeTagsPaginator(r.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if awserr.Denied(err) {
			return problem.New("tags are not in the instance's metadata (InstanceMetadataTags=enabled is not set), and %w", awserr.Explain(err)).
				WithRemedy("or set InstanceMetadataTags=enabled in the launch template")
		} else if err != nil {
			return awserr.Explain(err)
		}
		for _, tag := range page.Tags {
			into[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
		}
	}
	return nil
}
