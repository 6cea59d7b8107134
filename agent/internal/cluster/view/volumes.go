package view

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"nodeagent/agent/internal/backupset"
)

// A VolumeQuery adds up the volumes that each of its fields finds.
type VolumeQuery struct {
	// Restoring finds what is retired, or is being restored, anywhere in the region.
	Restoring bool
	// RestoredFor and RetiredFor find what restores of those groups have made, and have retired.
	RestoredFor, RetiredFor []string
	// Attached finds the members' volumes, and DeletedWithInstance those of them that a termination deletes.
	Attached, DeletedWithInstance bool
	IDs                           []string
	Selectors                     []map[string]string
}

// calls returns the filters of each call that the query takes.
func (q VolumeQuery) calls(groups []Group) (calls [][]types.Filter) {
	anyOf := func(name, suffix string, values []string) {
		for batch := range slices.Chunk(values, idsPerCall) {
			filter := backupset.Filter(name, batch...)
			for i := range filter.Values {
				filter.Values[i] += suffix
			}
			calls = append(calls, []types.Filter{filter})
		}
	}
	if q.Restoring {
		anyOf("tag-key", "", []string{backupset.TagRetired, backupset.TagRestoring})
	}
	anyOf("tag:"+backupset.TagRestore, "/*", q.RestoredFor)
	anyOf("tag:"+backupset.TagRetired, "/*", q.RetiredFor)
	var holders []string
	ids := slices.Clone(q.IDs)
	for _, g := range groups {
		for _, m := range g.Members {
			if q.Attached {
				holders = append(holders, m.ID)
			}
			if q.DeletedWithInstance {
				ids = append(ids, m.DeletedWithIt...)
			}
		}
	}
	anyOf("attachment.instance-id", "", holders)
	anyOf("volume-id", "", ids)
	for _, selector := range q.Selectors {
		var filters []types.Filter
		for _, key := range slices.Sorted(maps.Keys(selector)) {
			filters = append(filters, backupset.Filter("tag:"+key, selector[key]))
		}
		calls = append(calls, filters)
	}
	return calls
}

func (r *Reader) readVolumes(ctx context.Context, v *View, calls [][]types.Filter) error {
	var all []backupset.Volume
	for _, filters := range calls {
		found, err := backupset.Volumes(ctx, r.EC2, filters...)
		if err != nil {
			return err
		}
		all = append(all, found...)
	}
	// Of two descriptions the first stays, so that the volumes of one call are all of one moment.
	slices.SortStableFunc(all, func(a, b backupset.Volume) int { return strings.Compare(a.ID, b.ID) })
	v.Volumes = slices.CompactFunc(all, func(a, b backupset.Volume) bool { return a.ID == b.ID })
	return nil
}
