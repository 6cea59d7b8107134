package restore

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// The tags of a restored volume. They are stored data, and the agent reads the first two.
const (
	// tagRestoredFrom names the set, and stays.
	tagRestoredFrom = "nodeagent:restored-from"
	// tagPending keeps agents from selecting the volume, until step 3, or with several groups until the old
	// instances have gone.
	tagPending = "nodeagent:pending"
	// tagRun is GROUP/ID, the same for the volumes of one restore, and stays.
	tagRun = "nodeagent:restore"
	// tagRestoring holds the value of --set, until the restore has finished.
	tagRestoring = "nodeagent:restoring"
	// tagReplaces lists the instances that step 4 found, so that a resumed restore spares their replacements.
	tagReplaces = "nodeagent:replaces"
)

// idsPerCall is EC2's limit on the filter values of one call.
const idsPerCall = 200

// isOwnTag reports whether a key says something about one volume or set, and so must not pass to another.
func isOwnTag(key string) bool {
	return backupset.IsSetTag(key) || strings.HasPrefix(key, "aws:") ||
		slices.Contains([]string{tagRestoredFrom, tagPending, tagRun, tagRestoring, tagReplaces, backupset.TagRetired}, key)
}

func isRetired(v backupset.Volume) bool { return v.Has(backupset.TagRetired) }

func isLost(state string) bool {
	return slices.Contains([]string{"error", "deleting", "deleted"}, state)
}

func digest(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", parts)))
}

// restoredVolumes returns the volumes that any restore has made for a group.
func (s session) restoredVolumes(ctx context.Context, group string) ([]backupset.Volume, error) {
	filter := backupset.Filter("tag:"+tagRun, group+"/")
	filter.Values[0] += "*"
	volumes, err := backupset.Volumes(ctx, s.aws.EC2, filter)
	return slices.DeleteFunc(volumes, func(v backupset.Volume) bool {
		return strings.Contains(strings.TrimPrefix(v.Tags[tagRun], group+"/"), "/") // another group, named GROUP/more
	}), err
}

// volumesByID leaves out any that EC2 does not list.
func (s session) volumesByID(ctx context.Context, ids []string) (map[string]backupset.Volume, error) {
	found := map[string]backupset.Volume{}
	for batch := range slices.Chunk(ids, idsPerCall) {
		volumes, err := backupset.Volumes(ctx, s.aws.EC2, backupset.Filter("volume-id", batch...))
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			found[v.ID] = v
		}
	}
	return found, nil
}

// matching returns the volumes that have a selector's tags, retired ones too.
func (s session) matching(ctx context.Context, selector map[string]string) ([]backupset.Volume, error) {
	var filters []types.Filter
	for key, value := range selector {
		filters = append(filters, backupset.Filter("tag:"+key, value))
	}
	volumes, err := backupset.Volumes(ctx, s.aws.EC2, filters...)
	return slices.DeleteFunc(volumes, func(v backupset.Volume) bool { return !hasTags(v.Tags, selector) }), err
}

func hasTags(tags, selector map[string]string) bool {
	for key, want := range selector {
		if got, found := tags[key]; !found || got != want {
			return false
		}
	}
	return true
}

// tag adds tags to volumes. It does not wait for them to read back.
func (s session) tag(ctx context.Context, ids []string, tags map[string]string) error {
	_, err := s.aws.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: ids, Tags: backupset.TagList(tags)})
	if awserr.Code(err) == "InvalidVolume.NotFound" {
		return poll.Pending("EC2 to know of %s", strings.Join(ids, ", "))
	}
	return awserr.Explain(err)
}

// untag removes tags from volumes, and waits for that to read back.
func (s session) untag(ctx context.Context, ids []string, keys ...string) error {
	var tags []types.Tag
	for _, key := range keys {
		tags = append(tags, types.Tag{Key: &key})
	}
	accepted := false
	return s.until(ctx, func(ctx context.Context) error {
		if !accepted {
			if _, err := s.aws.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: ids, Tags: tags}); err != nil {
				return awserr.Explain(err)
			}
			accepted = true
		}
		found, err := s.volumesByID(ctx, ids)
		for v := range maps.Values(found) {
			if slices.ContainsFunc(keys, v.Has) {
				return poll.Pending("%s to lose the tag %s", v.ID, keys[0])
			}
		}
		return err
	})
}
