package restore

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

const (
	// settleTime is how long a read may contradict a change before it is believed.
	settleTime = 5 * time.Second
	// listingTime is how long a new volume may stay unlisted before it counts as gone. Stopping too early is
	// harmless: the next run finds the volume.
	listingTime = 15 * time.Second
	// tagsAdded is how many of the restore's own tags a volume has at once.
	tagsAdded = 5
	// maxTokens bounds the search for an unused client token.
	maxTokens = 100
)

// create is step 1. It returns once every new volume is ready to attach.
func (s session) create(ctx context.Context, nodes []*Node) error {
	begun := time.Now()
	for _, n := range nodes {
		for _, v := range n.Volumes {
			if err := s.createVolume(ctx, n, v, begun); err != nil {
				return fmt.Errorf("%s: volume %s: %w", n.Group, v.Name, err)
			}
		}
	}
	started := time.Now()
	for _, n := range nodes {
		if err := s.until(ctx, func(ctx context.Context) error { return s.checkCreated(ctx, n, time.Since(started)) }); err != nil {
			return fmt.Errorf("%s: %w", n.Group, err)
		}
	}
	if slices.ContainsFunc(nodes, func(n *Node) bool { return len(n.newIDs()) < len(n.Volumes) }) {
		return s.create(ctx, nodes)
	}
	return nil
}

// createVolume tries a fixed sequence of client tokens, since EC2 refuses one whose volume has failed or gone.
func (s session) createVolume(ctx context.Context, n *Node, v *NewVolume, begun time.Time) error {
	refused := false
	return s.until(ctx, func(ctx context.Context) error {
		settled := refused && time.Since(begun) > settleTime
		if refused {
			if err := s.findCreated(ctx, n, v); err != nil {
				return err
			}
		}
		for ; v.ID == "" && v.token < maxTokens; v.token++ {
			created, err := s.aws.EC2.CreateVolume(ctx, s.volumeRequest(n, v, digest(n.run, v.Snapshot, v.token)))
			code := awserr.Code(err)
			// EC2 also says these of a volume that an earlier request made, and that it may not list yet.
			if !settled && (code == "IdempotentParameterMismatch" || code == "VolumeLimitExceeded") {
				refused = true
				return poll.Pending("EC2 to list any volume that an earlier request made from %s", v.Snapshot)
			}
			if err != nil && code != "IdempotentParameterMismatch" {
				return awserr.Explain(err)
			}
			if err == nil && !isLost(string(created.State)) {
				v.ID = aws.ToString(created.VolumeId)
				s.wait.Log.Named(n.Group).Infof("creating %s for volume %s, from %s", v.ID, v.Name, v.Snapshot)
			}
		}
		if v.ID == "" {
			return fmt.Errorf("EC2 refused %d client tokens", maxTokens)
		}
		return nil
	})
}

func (s session) findCreated(ctx context.Context, n *Node, v *NewVolume) error {
	volumes, err := s.matching(ctx, map[string]string{tagRun: n.run})
	if i := slices.IndexFunc(volumes, func(found backupset.Volume) bool { return found.Snapshot == v.Snapshot && !isLost(found.State) }); i >= 0 {
		v.ID = volumes[i].ID
	}
	return err
}

// volumeRequest leaves the size and the KMS key to the snapshot.
func (s session) volumeRequest(n *Node, v *NewVolume, token string) *ec2.CreateVolumeInput {
	tags := map[string]string{tagRestoredFrom: n.set.ID, tagPending: "true", tagRun: n.run, tagRestoring: n.request}
	maps.Copy(tags, v.tags)
	ifSet := func(number int32) *int32 {
		if number == 0 {
			return nil
		}
		return &number
	}
	return &ec2.CreateVolumeInput{
		ClientToken: &token, SnapshotId: &v.Snapshot, AvailabilityZone: &n.Zone, VolumeType: types.VolumeType(v.Type),
		Iops: ifSet(v.IOPS), Throughput: ifSet(v.Throughput), VolumeInitializationRate: ifSet(s.InitRate),
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeVolume, Tags: backupset.TagList(tags)}},
	}
}

// checkCreated clears the id of a volume that has to be created again.
func (s session) checkCreated(ctx context.Context, n *Node, waited time.Duration) error {
	found, err := s.volumesByID(ctx, n.newIDs())
	if err != nil {
		return err
	}
	var creating []string
	for _, v := range n.Volumes {
		switch volume, listed := found[v.ID]; {
		case v.ID == "":
		case isLost(volume.State) || !listed && waited > listingTime:
			// EC2 checks the key only after it has accepted the request, and reports nothing.
			return problem.New("EC2 accepted %s for volume %s, but it has since failed or vanished", v.ID, v.Name).
				WithRemedy("check that the KMS key %s is enabled, and that you may use it, including kms:CreateGrant", cmp.Or(v.kmsKey, "of "+v.Snapshot))
		case !listed || volume.State == "creating" || volume.Tags[tagRun] != n.run && waited < settleTime:
			creating = append(creating, v.ID)
		case volume.Tags[tagRun] != n.run:
			// A client token has led back to the volume of an earlier restore, which may have been written to since.
			s.wait.Log.Named(n.Group).Infof("%s is from an earlier restore and has lost its tag %s, so volume %s gets another", v.ID, tagRun, v.Name)
			v.ID = ""
		}
	}
	if len(creating) > 0 {
		return poll.Pending("%s to be created (%d of %d are ready)", strings.Join(creating, ", "), len(n.Volumes)-len(creating), len(n.Volumes))
	}
	return nil
}
