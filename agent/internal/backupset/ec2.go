package backupset

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/volumes/awserr"
)

// TagRetired marks a volume that a restore has replaced.
const TagRetired = "nodeagent:retired"

// snapshotsPerPage keeps each call well inside its deadline, however many snapshots there are.
const snapshotsPerPage = 1000

// List returns a group's sets, the newest first. It makes one attempt.
func List(ctx context.Context, client *ec2.Client, group string) ([]Set, error) {
	// Anyone can publish a snapshot, so the owner matters.
	input := &ec2.DescribeSnapshotsInput{OwnerIds: []string{"self"}, Filters: []types.Filter{Filter("tag:"+TagGroup, group)}, MaxResults: new(int32(snapshotsPerPage))}
	var snapshots []Snapshot
	for pages := ec2.NewDescribeSnapshotsPaginator(client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, awserr.Explain(err)
		}
		for _, s := range page.Snapshots {
			snapshots = append(snapshots, Snapshot{
				ID: aws.ToString(s.SnapshotId), Volume: aws.ToString(s.VolumeId), State: string(s.State),
				Started: aws.ToTime(s.StartTime), Progress: aws.ToString(s.Progress), SizeGiB: aws.ToInt32(s.VolumeSize),
				KMSKey: aws.ToString(s.KmsKeyId), Archived: s.StorageTier == types.StorageTierArchive, Tags: tagMap(s.Tags),
			})
		}
	}
	return slices.DeleteFunc(Assemble(snapshots), func(s Set) bool { return s.Group != group }), nil
}

// Volume is what backup and restore need to know about a volume.
type Volume struct {
	ID, Zone, State, Type, Snapshot string
	IOPS, Throughput                int32
	// Holder is the instance that has the volume or is attaching it, and Device is the attachment's name.
	Holder, Device string
	Tags           map[string]string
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
func Volumes(ctx context.Context, client *ec2.Client, filters ...types.Filter) ([]Volume, error) {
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
				Tags: tagMap(v.Tags),
			}
			for _, a := range v.Attachments {
				if a.State != types.VolumeAttachmentStateDetached {
					volume.Holder, volume.Device = aws.ToString(a.InstanceId), aws.ToString(a.Device)
				}
			}
			all = append(all, volume)
		}
	}
	slices.SortFunc(all, func(a, b Volume) int { return strings.Compare(a.ID, b.ID) })
	return all, nil
}

var wildcards = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`)

// Filter matches any of the values, each as plain text.
func Filter(name string, values ...string) types.Filter {
	filter := types.Filter{Name: &name}
	for _, value := range values {
		filter.Values = append(filter.Values, wildcards.Replace(value))
	}
	return filter
}

// TagList is sorted, so that a repeated request is the same request.
func TagList(tags map[string]string) []types.Tag {
	var list []types.Tag
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, types.Tag{Key: &key, Value: new(tags[key])})
	}
	return list
}

func tagMap(list []types.Tag) map[string]string {
	tags := map[string]string{}
	for _, tag := range list {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}
