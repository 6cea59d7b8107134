package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes/awserr"
)

const (
	beingCopied = "it is being copied"
	// maxCopyTries bounds the failed copies of one snapshot, which a bad key would otherwise pile up.
	maxCopyTries = 3
	// copyListingTime is how long EC2 is given to list a copy. The call has no client token, so a repeat makes a second.
	copyListingTime = 15 * time.Second
)

// A copier copies the scheduled sets to the other region.
type copier struct {
	node.Node
	// asked is by the id of the snapshot at home.
	asked map[string]copyCalls
	// inProgress lists the sets whose copy has begun and is not complete. What deleting them would do is not documented.
	inProgress []string
	lastStart  time.Time
	// newest is the time of the newest set that has a complete copy.
	newest time.Time
	// failure is that of the set of the time failedSet. It stands until a set as new has been copied.
	failure   error
	failedSet time.Time
}

// copyCalls are the calls for one snapshot that EC2 may have acted on.
type copyCalls struct {
	count int
	last  time.Time
}

func isCopyable(set backupset.Set) bool {
	return set.Kind == backupset.Scheduled && set.SourceRegion == "" && set.State() == backupset.Complete
}

// listCopies returns the other region, with only the copies that came from this one.
func listCopies(ctx context.Context, n node.Node) (region, error) {
	settings := n.Config.Backup.Copy
	if settings.Region == n.Region {
		return region{}, problem.Invalid("backup.copy.region is %s, which is this node's own region", n.Region).WithRemedy("name another region, or remove backup.copy")
	}
	other, err := region{
		client: ec2.New(n.AWS.EC2.Options(), func(o *ec2.Options) { o.Region = settings.Region }),
		rule:   backupset.Retention{Keep: backupset.Keep{Newest: settings.Keep}, SourceRegion: n.Region},
	}.list(ctx, n)
	if err != nil {
		return region{}, fmt.Errorf("list the copies in %s: %w", settings.Region, err)
	}
	other.sets = slices.DeleteFunc(other.sets, func(set backupset.Set) bool { return set.SourceRegion != n.Region })
	return other, nil
}

// An uncopied set is one at home, with what there is of its copy.
type uncopied struct{ original, copy backupset.Set }

// findUncopied returns the sets to copy, the newest first. It leaves out those whose copy would be pruned at once.
func findUncopied(home, other region) (wanted []uncopied) {
	copies, asIfCopied := map[string]backupset.Set{}, map[string]backupset.Set{}
	for _, set := range other.sets {
		copies[set.ID], asIfCopied[set.ID] = set, set
	}
	for _, set := range home.sets {
		if existing, found := copies[set.ID]; isCopyable(set) && !slices.Contains(home.rule.Late, set.ID) && (!found || existing.Kind == backupset.Copy) {
			set.Kind, set.SourceRegion = backupset.Copy, other.rule.SourceRegion
			asIfCopied[set.ID] = set
		}
	}
	for _, v := range other.rule.Judge(slices.SortedFunc(maps.Values(asIfCopied), backupset.NewestFirst)) {
		existing, found := copies[v.ID]
		// A verdict on a real copy has that copy's state, so one that is complete here and not there is an original.
		if !v.Delete && v.State() == backupset.Complete && (!found || slices.Contains([]backupset.State{backupset.Pending, backupset.Partial, backupset.Failed}, existing.State())) {
			wanted = append(wanted, uncopied{v.Set, existing})
		}
	}
	return wanted
}

// copy starts what is due, and returns when to look again, or 0. It finishes the sets that it has begun, then
// starts the newest. An older one waits until nothing else is under way, since EC2 allows only 20 copies at once.
func (c *copier) copy(ctx context.Context, home, other region) (wait time.Duration, err error) {
	c.review(other)
	asked := map[string]copyCalls{}
	var begun, fresh []uncopied
	for _, u := range findUncopied(home, other) {
		hasBegun, givenUp := u.copy.ID != "", false
		for volume, snapshot := range u.original.Snapshots {
			if calls, found := c.asked[snapshot.ID]; found {
				asked[snapshot.ID], hasBegun = calls, true
				givenUp = givenUp || calls.count >= maxCopyTries && needsCopy(u.copy.Snapshots[volume], calls)
			}
		}
		switch {
		case givenUp:
		case hasBegun:
			begun = append(begun, u)
		default:
			fresh = append(fresh, u)
		}
	}
	if newest, _ := backupset.Find(home.sets, isCopyable); len(fresh) > 0 && (fresh[0].original.ID == newest.ID || len(begun) == 0 && c.failure == nil) {
		begun = append(begun, fresh[0])
	}
	c.asked, c.inProgress = asked, nil
	for _, u := range begun {
		if err == nil {
			err = c.start(ctx, u, other)
		}
		if err == nil || u.copy.ID != "" {
			c.inProgress, other.rule.Busy[u.original.ID] = append(c.inProgress, u.original.ID), beingCopied
		}
	}
	for _, set := range other.sets {
		if set.State() == backupset.Pending {
			c.inProgress = append(c.inProgress, set.ID)
		}
	}
	if awserr.Code(err) == "ResourceLimitExceeded" && len(c.inProgress) > 0 {
		err = nil // this node's own copies will make room
	}
	if len(c.inProgress) == 0 {
		return 0, err
	}
	c.lastStart = cmp.Or(c.lastStart, time.Now())
	return pollInterval(time.Since(c.lastStart)), err
}

// needsCopy is true if a member's copy has failed or is missing, and the last call has had its time.
func needsCopy(copied backupset.Snapshot, calls copyCalls) bool {
	since := time.Since(calls.last)
	return copied.ID == "" && since > copyListingTime || copied.State == "error" && since > backoff(max(calls.count-1, 0))
}

func (c *copier) start(ctx context.Context, u uncopied, other region) error {
	for _, member := range u.original.Members {
		id := u.original.Snapshots[member.Volume].ID
		if !needsCopy(u.copy.Snapshots[member.Volume], c.asked[id]) {
			continue
		}
		_, err := other.client.CopySnapshot(ctx, copyRequest(c.Node, u.original, member.Volume))
		if err == nil || mayHaveWorked(err) {
			c.asked[id], c.lastStart = copyCalls{c.asked[id].count + 1, time.Now()}, time.Now()
		}
		if err != nil {
			return fmt.Errorf("copy %s of %s to %s: %w", id, u.original.ID, c.Config.Backup.Copy.Region, awserr.Explain(err))
		}
		c.Log.Infof("copying volume %s of %s to %s", member.Name, u.original.ID, c.Config.Backup.Copy.Region)
	}
	return nil
}

func copyRequest(n node.Node, set backupset.Set, volume string) *ec2.CopySnapshotInput {
	input := &ec2.CopySnapshotInput{
		SourceRegion: &n.Region, SourceSnapshotId: new(set.Snapshots[volume].ID), Description: new("nodeagent copy of " + set.ID),
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeSnapshot, Tags: backupset.TagList(set.CopyTags(volume, n.Region))}},
	}
	if key := n.Config.Backup.Copy.KMSKey; key != "" {
		input.Encrypted, input.KmsKeyId = new(true), &key
	}
	return input
}

// review takes note of the copies that EC2 has finished, or failed.
func (c *copier) review(other region) {
	c.newest = newestBackup(other.sets, other.rule.Volumes, nil).Time
	if failed, found := backupset.Find(other.sets, func(set backupset.Set) bool { return set.State() == backupset.Failed }); found {
		c.failure, c.failedSet = fmt.Errorf("the copy in %s: %w", c.Config.Backup.Copy.Region, failedInEC2(failed)), failed.Time
	}
	if !c.newest.Before(c.failedSet) {
		c.failure = nil
	}
}

func (c *copier) saveLag(home region) {
	var uncopiedSince time.Time
	for _, set := range home.sets {
		if set.Time.After(c.newest) && isCopyable(set) && set.Covers(home.rule.Volumes) && !slices.Contains(home.rule.Late, set.ID) {
			uncopiedSince = set.Time
		}
	}
	saveStatus(c.Node, func(b *state.Backup) { b.NewestCopy, b.UncopiedSince = c.newest, uncopiedSince })
}
