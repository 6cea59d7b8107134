package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/volumes/awserr"
)

const (
	// A long prune asks again which sets a restore reads after restoresFresh, and lists the sets again after listFresh.
	restoresFresh = time.Second
	listFresh     = 20 * time.Second
)

var errMoreToDelete = errors.New("there are more sets to delete")

// A region is where some of the node's sets are, with the rule that keeps them there.
type region struct {
	client *ec2.Client
	rule   backupset.Retention
	sets   []backupset.Set
}

func homeRegion(n node.Node) region {
	b := n.Config.Backup
	keep := backupset.Keep{Newest: b.Keep, Daily: b.KeepDaily, Weekly: b.KeepWeekly, Monthly: b.KeepMonthly}
	return region{client: n.AWS.EC2, rule: backupset.Retention{Keep: keep}}
}

func (r region) prunes() bool { return r.rule.Keep != backupset.Keep{} }

// list returns the region with its sets as they are now.
func (r region) list(ctx context.Context, n node.Node) (region, error) {
	sets, clock, err := listSets(ctx, n, r.client)
	return r.with(n, sets, clock), err
}

func (r region) with(n node.Node, sets []backupset.Set, clock backupset.Clock) region {
	r.sets, r.rule.Now, r.rule.Volumes, r.rule.Late, r.rule.Busy = sets, clock.Now(), volumeIDs(n), readRecord(n).Late, map[string]string{}
	return r
}

func (r region) expired() []backupset.Verdict {
	return slices.DeleteFunc(r.rule.Judge(r.sets), func(v backupset.Verdict) bool { return !v.Delete })
}

// beingRestored returns the ids of the sets that a restore of any group is reading, each with those words.
func (r region) beingRestored(ctx context.Context) (map[string]string, error) {
	unfinished, err := backupset.Volumes(ctx, r.client, backupset.Filter("tag-key", backupset.TagRestoring, backupset.TagPending))
	if err != nil {
		return nil, err
	}
	creating, err := backupset.Volumes(ctx, r.client, backupset.Filter("status", "creating"))
	if err != nil {
		return nil, err
	}
	busy, readers := map[string]string{}, map[string]string{}
	for _, v := range creating {
		readers[v.Snapshot] = v.ID + " is being created from it"
	}
	for _, v := range unfinished {
		reason := "a restore to " + v.ID + " has not finished"
		busy[v.Tags[backupset.TagRestoredFrom]], readers[v.Snapshot] = reason, reason
	}
	for _, set := range r.sets {
		for _, snapshot := range set.Snapshots {
			if reason := readers[snapshot.ID]; reason != "" {
				busy[set.ID] = reason
			}
		}
	}
	return busy, nil
}

// prune deletes the expired sets. A snapshot that is locked, or in use by an image, does not hold up the rest.
func (r region) prune(ctx context.Context, n node.Node) (failure error) {
	expired, started := r.expired(), time.Now()
	if len(expired) == 0 {
		return nil
	}
	// Nothing is deleted unless the node has its volumes now, and none is retired.
	if _, err := inspect(ctx, n); err != nil {
		return err
	}
	var (
		restoring map[string]string
		asked     time.Time
		err       error
	)
	for _, verdict := range expired {
		if time.Since(asked) > restoresFresh {
			if restoring, err = r.beingRestored(ctx); err != nil {
				return fmt.Errorf("find out which sets a restore is reading: %w", err)
			}
			asked = time.Now()
		}
		if restoring[verdict.ID] != "" {
			continue
		}
		err := r.delete(ctx, verdict.Set)
		if awserr.Transient(err) {
			return err
		}
		if failure = cmp.Or(failure, err); err != nil {
			continue
		}
		n.Log.Infof("deleted the %s set %s in %s: %s", verdict.Kind, verdict.ID, r.client.Options().Region, verdict.Reason)
		if time.Since(started) > listFresh {
			return errMoreToDelete
		}
	}
	return failure
}

func (r region) delete(ctx context.Context, set backupset.Set) error {
	// In a fixed order, so that each try stops at the same snapshot.
	snapshots := slices.SortedFunc(maps.Values(set.Snapshots), func(a, b backupset.Snapshot) int { return cmp.Compare(a.ID, b.ID) })
	for _, snapshot := range slices.Concat(set.Duplicates, snapshots) {
		_, err := r.client.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &snapshot.ID})
		if err != nil && awserr.Code(err) != "InvalidSnapshot.NotFound" {
			return fmt.Errorf("delete %s of the old set %s: %w", snapshot.ID, set.ID, awserr.Explain(err))
		}
	}
	return nil
}
