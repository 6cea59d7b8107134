package backup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
	"nodeagent/volumes/poll"
)

// listingTime is how long EC2 is given to list a set whose reply was lost, before it counts as not made.
const listingTime = 10 * time.Second

// snapshot makes the one call. It has no client token, so it is repeated only once it is known to have done nothing.
func (t target) snapshot(ctx context.Context, kind string) (set backupset.Set, err error) {
	ctx, cancel := context.WithTimeout(ctx, retryTime+listingTime)
	defer cancel()
	err = t.Wait.Until(ctx, poll.API, func() error {
		label, input, err := t.newRequest(kind)
		if err != nil {
			return err
		}
		updateRecord(t.Node, func(r *record) {
			r.Call, r.Unanswered = call{Set: label.ID, Kind: kind, At: time.Now()}, append(r.Unanswered, label.ID)
		})
		reply, callErr := t.AWS.EC2.CreateSnapshots(ctx, input)
		if !mayHaveWorked(callErr) {
			t.recordAnswer(label.ID)
		}
		if callErr == nil {
			set, err = t.readReply(label, reply.Snapshots)
			if err != nil {
				updateRecord(t.Node, func(r *record) { r.Call.Settled = true })
			}
			return err
		}
		if mayHaveWorked(callErr) && ctx.Err() == nil {
			if set, err = t.awaitListed(ctx, label.ID, time.Now().Add(listingTime)); err != nil {
				return err
			} else if set.ID != "" {
				t.recordAnswer(label.ID)
				return nil
			}
		}
		if ctx.Err() == nil {
			updateRecord(t.Node, func(r *record) { r.Call.Settled = true })
		}
		if awserr.Code(callErr) == "SnapshotCreationPerVolumeRateExceeded" {
			return poll.Pending("EC2 to allow another snapshot (SnapshotCreationPerVolumeRateExceeded: it wants 15 s between two)")
		}
		return retryTransient(t.explain(callErr))
	})
	if set.ID != "" {
		t.Log.Infof("made the %s backup %s", kind, set.ID)
	}
	return set, err
}

func (t target) recordAnswer(id string) {
	updateRecord(t.Node, func(r *record) {
		r.Unanswered = slices.DeleteFunc(r.Unanswered, func(other string) bool { return other == id })
	})
}

// mayHaveWorked is false if EC2 said that it turned the call away.
func mayHaveWorked(err error) bool {
	code := awserr.Code(err)
	return awserr.Transient(err) && !awserr.Throttled(err) && !awserr.Expired(err) && code != "Unavailable" && code != "ServiceUnavailable"
}

func (t target) explain(err error) error {
	if awserr.Denied(err) && !t.Config.Backup.Enabled {
		return problem.New("%w", awserr.Explain(err)).WithRemedy("that policy covers backups once the config has a section `backup: {}`")
	}
	return awserr.Explain(err)
}

func (t target) newRequest(kind string) (backupset.Label, *ec2.CreateSnapshotsInput, error) {
	label := t.label
	label.ID, label.Kind = backupset.NewID(time.Now()), kind
	tags, err := label.Tags()
	input := &ec2.CreateSnapshotsInput{
		InstanceSpecification: &types.InstanceSpecification{InstanceId: &t.InstanceID, ExcludeBootVolume: new(true), ExcludeDataVolumeIds: t.excluded},
		Description:           new("nodeagent backup " + label.ID),
		TagSpecifications:     []types.TagSpecification{{ResourceType: types.ResourceTypeSnapshot, Tags: backupset.TagList(tags)}},
	}
	if t.copyTags {
		input.CopyTagsFromSource = types.CopyTagsFromSourceVolume
	}
	return label, input, err
}

// tryPermission makes the call as a dry run.
func (t target) tryPermission(ctx context.Context, kind string) error {
	_, input, err := t.newRequest(kind)
	if err != nil {
		return err
	}
	input.DryRun = new(true)
	_, err = t.AWS.EC2.CreateSnapshots(ctx, input)
	return awserr.Outcome(err)
}

// readReply checks the reply against the config, since the call selects by exclusion.
func (t target) readReply(label backupset.Label, snapshots []types.SnapshotInfo) (backupset.Set, error) {
	set := backupset.Set{Label: label, Snapshots: map[string]backupset.Snapshot{}}
	for _, s := range snapshots {
		id, volume := aws.ToString(s.SnapshotId), aws.ToString(s.VolumeId)
		if !label.Has(volume) {
			t.Log.Warnf("%s was attached during the backup, so EC2 made %s of it too; nodeagent will neither use nor delete that", volume, id)
			continue
		}
		set.Time, set.Snapshots[volume] = cmp.Or(set.Time, aws.ToTime(s.StartTime)), backupset.Snapshot{ID: id, Volume: volume, State: string(s.State)}
	}
	if len(set.Snapshots) < len(label.Members) {
		return backupset.Set{}, problem.New("%s has only %d of the %d volumes, so it cannot be restored", label.ID, len(set.Snapshots), len(label.Members)).
			WithRemedy("check that no volume was detached, and run the backup again")
	}
	return set, nil
}

// awaitListed returns an empty set if EC2 still does not list it at the given time.
func (t target) awaitListed(ctx context.Context, id string, deadline time.Time) (set backupset.Set, err error) {
	ctx, cancel := context.WithTimeout(ctx, retryTime)
	defer cancel()
	err = t.Wait.Until(ctx, poll.API, func() error {
		late := time.Now().After(deadline)
		sets, err := backupset.List(ctx, t.AWS.EC2, t.label.Group)
		if err != nil {
			return retryTransient(err)
		}
		set = find(sets, id)
		switch {
		case set.ID != "" && len(set.Snapshots) == len(set.Members), set.ID == "" && late:
			return nil
		case late:
			return errors.New("EC2 lists only some snapshots of " + id)
		}
		return poll.Pending("EC2 to list %s, whose reply was lost", id)
	})
	if err != nil {
		return backupset.Set{}, err
	}
	return set, nil
}
