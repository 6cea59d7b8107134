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

// snapshotsPerPage keeps each call well inside its deadline, however many snapshots there are.
const snapshotsPerPage = 1000

// List returns a group's sets, the newest first. It makes one attempt.
func List(ctx context.Context, client ec2.DescribeSnapshotsAPIClient, group string) ([]Set, error) {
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
