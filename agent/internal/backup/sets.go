package backup

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/storage"
)

// listSets returns the sets of the node's group in the client's region.
func listSets(ctx context.Context, n node.Node, client *ec2.Client) ([]backupset.Set, backupset.Clock, error) {
	group, err := groupOf(n)
	if err != nil {
		return nil, 0, err
	}
	return backupset.ListWithClock(ctx, client, group)
}

// find returns the empty set if there is none of that id.
func find(sets []backupset.Set, id string) backupset.Set {
	set, _ := backupset.Find(sets, func(set backupset.Set) bool { return set.ID == id })
	return set
}

func isListed(sets []backupset.Set, id string) bool {
	set := find(sets, id)
	return set.ID != "" && set.State() != backupset.Partial
}

// newestBackup returns the newest set that can restore all of the volumes, or else the empty set.
func newestBackup(sets []backupset.Set, volumes, late []string) backupset.Set {
	set, _ := backupset.Find(sets, func(set backupset.Set) bool {
		return set.State() == backupset.Complete && set.Covers(volumes) && !slices.Contains(late, set.ID)
	})
	return set
}

// volumeIDs lists the volumes that the node has, by the latest `run` or `attach`.
func volumeIDs(n node.Node) (ids []string) {
	for _, v := range n.Records.State().Volumes {
		if v.Disk != "" {
			ids = append(ids, v.ID)
		}
	}
	return ids
}

// configuredIDs lists the volumes that a set made from this config would have. One that is not attached is "".
func configuredIDs(n node.Node) (ids []string) {
	for _, spec := range storage.Specs(n) {
		ids = append(ids, spec.LastID)
	}
	return ids
}
