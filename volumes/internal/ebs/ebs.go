// Package ebs makes the EC2 calls that find, attach and detach volumes.
package ebs

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/volumes/awserr"
)

// Volume is what EC2 says about a volume.
type Volume struct {
	ID, Zone, State string
	Tags            map[string]string
	// Origin is the snapshot or volume that this one was made from.
	Origin                 string
	Encrypted, MultiAttach bool
	Attachments            []Attachment
}

// Attachment joins a volume to its holder.
type Attachment struct {
	Instance, Device, State string
	DeleteOnTermination     bool
	// Since is zero if EC2 does not say.
	Since time.Time
}

// HasTag reports whether the volume has a tag, with any value.
func (v *Volume) HasTag(key string) bool {
	_, has := v.Tags[key]
	return has
}

// AttachmentTo returns the volume's attachment to an instance, or nil.
func (v *Volume) AttachmentTo(instance string) *Attachment {
	for i, a := range v.Attachments {
		if a.Instance == instance {
			return &v.Attachments[i]
		}
	}
	return nil
}

// Slot reduces an attachment name to the letters that EC2 compares: /dev/sdf and xvdf are both "f".
func Slot(device string) string {
	name := strings.TrimPrefix(device, "/dev/")
	if slot, ok := strings.CutPrefix(name, "xvd"); ok {
		return slot
	}
	return strings.TrimPrefix(name, "sd")
}

// A Selector picks volumes by id, else by tags, else as whatever is attached here at Device.
type Selector struct {
	ID     string
	Tags   map[string]string
	Device string
}

// Client acts for one instance. Its methods make one attempt; callers do the retrying.
type Client struct {
	EC2      *ec2.Client
	Instance string
}

// Find returns the volumes, from any zone, that each selector matches, sorted by id.
// Selectors of the same shape share one call.
func (c Client) Find(ctx context.Context, selectors ...Selector) ([][]Volume, error) {
	queries := map[string]map[string][]string{}
	for _, s := range selectors {
		filters := c.filters(s)
		shape := strings.Join(slices.Sorted(maps.Keys(filters)), "\x00")
		if queries[shape] == nil {
			queries[shape] = map[string][]string{}
		}
		for name, value := range filters {
			queries[shape][name] = append(queries[shape][name], wildcards.Replace(value))
		}
	}
	found := map[string]Volume{}
	for _, query := range queries {
		if err := c.describe(ctx, query, found); err != nil {
			return nil, err
		}
	}
	matches := make([][]Volume, len(selectors))
	for _, id := range slices.Sorted(maps.Keys(found)) {
		for i, s := range selectors {
			if c.matches(s, found[id]) {
				matches[i] = append(matches[i], found[id])
			}
		}
	}
	return matches, nil
}

var wildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// filters selects ids by filter too: one unknown id in VolumeIds would fail the whole call.
func (c Client) filters(s Selector) map[string]string {
	if s.ID != "" {
		return map[string]string{"volume-id": s.ID}
	}
	if len(s.Tags) == 0 {
		return map[string]string{"attachment.instance-id": c.Instance}
	}
	filters := map[string]string{}
	for key, value := range s.Tags {
		filters["tag:"+key] = value
	}
	return filters
}

func (c Client) matches(s Selector, v Volume) bool {
	if s.ID != "" {
		return s.ID == v.ID
	}
	if len(s.Tags) == 0 {
		a := v.AttachmentTo(c.Instance)
		// Xen root volumes are attached as /dev/sda1.
		return a != nil && strings.TrimRight(Slot(a.Device), "0123456789") == Slot(s.Device)
	}
	for key, want := range s.Tags {
		if got, ok := v.Tags[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func (c Client) describe(ctx context.Context, query map[string][]string, into map[string]Volume) error {
	input := &ec2.DescribeVolumesInput{}
	for name, values := range query {
		slices.Sort(values)
		input.Filters = append(input.Filters, types.Filter{Name: &name, Values: slices.Compact(values)})
	}
	for pages := ec2.NewDescribeVolumesPaginator(c.EC2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return awserr.Explain(err)
		}
		for _, v := range page.Volumes {
			into[aws.ToString(v.VolumeId)] = fromSDK(v)
		}
	}
	return nil
}

func fromSDK(v types.Volume) Volume {
	volume := Volume{
		ID: aws.ToString(v.VolumeId), Zone: aws.ToString(v.AvailabilityZone), State: string(v.State),
		Tags:      map[string]string{},
		Origin:    cmp.Or(aws.ToString(v.SnapshotId), aws.ToString(v.SourceVolumeId)),
		Encrypted: aws.ToBool(v.Encrypted), MultiAttach: aws.ToBool(v.MultiAttachEnabled),
	}
	for _, tag := range v.Tags {
		volume.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, a := range v.Attachments {
		if a.State != types.VolumeAttachmentStateDetached {
			volume.Attachments = append(volume.Attachments, Attachment{
				Instance: cmp.Or(aws.ToString(a.InstanceId), "an AWS service"), Device: aws.ToString(a.Device),
				State: string(a.State), DeleteOnTermination: aws.ToBool(a.DeleteOnTermination), Since: aws.ToTime(a.AttachTime),
			})
		}
	}
	return volume
}

// Attach asks for an attachment. With dryRun it only tries the permission.
func (c Client) Attach(ctx context.Context, id, device string, dryRun bool) error {
	_, err := c.EC2.AttachVolume(ctx, &ec2.AttachVolumeInput{VolumeId: &id, InstanceId: &c.Instance, Device: &device, DryRun: &dryRun})
	return awserr.Outcome(err)
}

// Detach asks to end this instance's attachment, never another's and never by force.
func (c Client) Detach(ctx context.Context, id string, dryRun bool) error {
	_, err := c.EC2.DetachVolume(ctx, &ec2.DetachVolumeInput{VolumeId: &id, InstanceId: &c.Instance, DryRun: &dryRun})
	return awserr.Outcome(err)
}

// Retryable reports whether an error may pass: a transient one, or EC2 not having caught up yet.
func Retryable(err error) bool {
	return awserr.Transient(err) || slices.Contains([]string{
		"VolumeInUse", "IncorrectState", "IncorrectInstanceState",
		"InvalidVolume.NotFound", "InvalidInstanceID.NotFound", "InvalidAttachment.NotFound",
	}, awserr.Code(err))
}

// NameTaken reports whether an attach failed because its device name is in use.
func NameTaken(err error) bool {
	return awserr.Code(err) == "InvalidParameterValue" && strings.Contains(err.Error(), "already in use")
}
