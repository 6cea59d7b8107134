package backupset

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/volumes/awserr"
)

// The tags that a restore puts on volumes. They are stored data.
const (
	// TagRetired marks a volume that a restore has replaced, and holds that restore's TagRestore.
	TagRetired = "nodeagent:retired"
	// TagRestoredFrom names the set, and stays.
	TagRestoredFrom = "nodeagent:restored-from"
	// TagPending keeps agents from selecting the volume until the restore lets them.
	TagPending = "nodeagent:pending"
	// TagRestore is GROUP/ID, the same for the volumes of one restore, and stays.
	TagRestore = "nodeagent:restore"
	// TagRestoring holds what the restore was asked for, until it has finished.
	TagRestoring = "nodeagent:restoring"
	// TagReplaces lists the instances that the restore found, so that a second run spares their replacements.
	TagReplaces = "nodeagent:replaces"
	// TagTogether is a digest of the groups that one command restores, until it has finished.
	TagTogether = "nodeagent:restoring-with"
	// TagPartner names the volume that this one replaces, until the restore has finished, if only its attachment showed that.
	TagPartner = "nodeagent:restoring-for"
)

// Volume is what backup and restore need to know about a volume.
type Volume struct {
	ID, Zone, State, Type, Snapshot string
	SizeGiB, IOPS, Throughput       int32
	KMSKey                          string
	// Holder is the instance that has the volume or is attaching it, and Device is the attachment's name.
	Holder, Device      string
	DeleteOnTermination bool
	Tags                map[string]string
}

// Has reports whether the volume has a tag, with any value.
func (v Volume) Has(key string) bool {
	_, found := v.Tags[key]
	return found
}

// IsRoot knows an instance's root volume by its attachment name.
func (v Volume) IsRoot() bool {
	return slices.Contains([]string{"/dev/xvda", "/dev/sda1", "/dev/sda"}, v.Device)
}

// Volumes returns the volumes that pass every filter, sorted by id. It makes one attempt.
func Volumes(ctx context.Context, client ec2.DescribeVolumesAPIClient, filters ...types.Filter) ([]Volume, error) {
	var all []Volume
	for pages := ec2.NewDescribeVolumesPaginator(client, &ec2.DescribeVolumesInput{Filters: filters}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, awserr.Explain(err)
		}
		for _, v := range page.Volumes {
			volume := Volume{
				ID: aws.ToString(v.VolumeId), Zone: aws.ToString(v.AvailabilityZone), State: string(v.State), Type: string(v.VolumeType),
				Snapshot: aws.ToString(v.SnapshotId), IOPS: aws.ToInt32(v.Iops), Throughput: aws.ToInt32(v.Throughput),
				SizeGiB: aws.ToInt32(v.Size), KMSKey: aws.ToString(v.KmsKeyId), Tags: tagMap(v.Tags),
			}
			for _, a := range v.Attachments {
				if a.State != types.VolumeAttachmentStateDetached {
					volume.Holder, volume.Device = aws.ToString(a.InstanceId), aws.ToString(a.Device)
					volume.DeleteOnTermination = aws.ToBool(a.DeleteOnTermination)
				}
			}
			all = append(all, volume)
		}
	}
	slices.SortFunc(all, func(a, b Volume) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}
