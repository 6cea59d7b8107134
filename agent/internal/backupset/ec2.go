package backupset

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go/middleware"

	"nodeagent/volumes/awserr"
)

// snapshotsPerPage keeps each call well inside its deadline, however many snapshots there are.
const snapshotsPerPage = 1000

// List returns a group's sets, the newest first. It makes one attempt.
func List(ctx context.Context, client ec2.DescribeSnapshotsAPIClient, group string) ([]Set, error) {
	sets, _, err := ListWithClock(ctx, client, group)
	return sets, err
}

// ListCluster is List for all the groups of a cluster.
func ListCluster(ctx context.Context, client ec2.DescribeSnapshotsAPIClient, cluster string) ([]Set, error) {
	sets, _, err := listTagged(ctx, client, TagCluster, cluster)
	return sets, err
}

// A Clock is EC2's, as the distance from this machine's.
type Clock time.Duration

// Now is the time by which sets are due and old.
func (c Clock) Now() time.Time { return time.Now().Add(time.Duration(c)).Round(0) }

// readClock goes by a reply's Date, which has whole seconds. This machine's clock is finer, so it stands if it agrees.
func readClock(reply middleware.Metadata, asked time.Time) Clock {
	date, dated := awsmiddleware.GetServerTime(reply)
	answered, _ := awsmiddleware.GetResponseAt(reply)
	if !dated || !answered.Before(date) && asked.Before(date.Add(time.Second)) {
		return 0
	}
	return Clock(date.Sub(answered))
}

// ListWithClock is List, and also tells the time.
func ListWithClock(ctx context.Context, client ec2.DescribeSnapshotsAPIClient, group string) ([]Set, Clock, error) {
	return listTagged(ctx, client, TagGroup, group)
}

func listTagged(ctx context.Context, client ec2.DescribeSnapshotsAPIClient, key, value string) (_ []Set, clock Clock, _ error) {
	// Anyone can publish a snapshot, so the owner matters.
	input := &ec2.DescribeSnapshotsInput{OwnerIds: []string{"self"}, Filters: []types.Filter{Filter("tag:"+key, value)}, MaxResults: new(int32(snapshotsPerPage))}
	var snapshots []Snapshot
	for pages := ec2.NewDescribeSnapshotsPaginator(client, input); pages.HasMorePages(); {
		asked := time.Now()
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, 0, awserr.Explain(err)
		}
		clock = readClock(page.ResultMetadata, asked)
		for _, s := range page.Snapshots {
			snapshots = append(snapshots, Snapshot{
				ID: aws.ToString(s.SnapshotId), Volume: aws.ToString(s.VolumeId), State: string(s.State), StateMessage: aws.ToString(s.StateMessage),
				Started: aws.ToTime(s.StartTime), Progress: aws.ToString(s.Progress), SizeGiB: aws.ToInt32(s.VolumeSize),
				KMSKey: aws.ToString(s.KmsKeyId), Archived: s.StorageTier == types.StorageTierArchive, Tags: tagMap(s.Tags),
			})
		}
	}
	return Assemble(slices.DeleteFunc(snapshots, func(s Snapshot) bool { return s.Tags[key] != value })), clock, nil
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
