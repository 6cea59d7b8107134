package volumes

import (
	"context"
	"slices"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/ebs"
)

// The tags by which `nodeagent restore` moves a node from one set of volumes to another.
const (
	tagRetired      = "nodeagent:retired"
	tagPending      = "nodeagent:pending"
	tagRestoredFrom = "nodeagent:restored-from"
)

// byTags reports whether a restore can redirect the volume.
func (v Spec) byTags() bool { return v.ID == "" && len(v.Tags) > 0 }

// selectable narrows what a claim's tags match. A retired volume counts only while it is in its place
// on this instance, and then it alone does: the node stays on it until it is detached.
func (m *Manager) selectable(c *claim, matches []ebs.Volume) (kept []ebs.Volume, ignored []string) {
	for _, v := range matches {
		a := v.AttachmentTo(m.InstanceID)
		inPlace := a != nil && a.State != "detaching" && (v.ID == c.LastID || ebs.Slot(a.Device) == c.Slot())
		switch {
		case v.HasTag(tagRetired) && inPlace:
			return []ebs.Volume{v}, nil
		case v.HasTag(tagRetired):
			ignored = append(ignored, v.ID+" is tagged "+tagRetired)
		case v.HasTag(tagPending):
			ignored = append(ignored, v.ID+" is tagged "+tagPending)
		default:
			kept = append(kept, v)
		}
	}
	return kept, ignored
}

// records returns what EC2 last said of the volumes.
func (all claims) records() (records []ebs.Volume) {
	for _, c := range all {
		if c.record != nil {
			records = append(records, *c.record)
		}
	}
	return records
}

func isRestored(v ebs.Volume) bool { return v.HasTag(tagRestoredFrom) && !v.HasTag(tagRetired) }

// MixedVolumes is in the error of a node that refuses half of a restore. The published reason goes by it.
const MixedVolumes = "a mix of old and new data"

// checkUnmixed refuses half of each set. A volume that is selected by id counts too: a restore cannot redirect it.
func checkUnmixed(records []ebs.Volume) error {
	restored := slices.IndexFunc(records, isRestored)
	retired := slices.IndexFunc(records, func(v ebs.Volume) bool { return v.HasTag(tagRetired) })
	if restored < 0 || retired < 0 {
		return nil
	}
	return problem.Refused("%s was restored from a backup but %s is retired, so the node would run on %s", records[restored].ID, records[retired].ID, MixedVolumes).
		WithRemedy("let the restore replace this instance, or run `nodeagent detach` and then run again; if the config selects %s by id or by device, select it by tags", records[retired].ID)
}

// confirmUnmixed asks EC2 once more before the first mount, since the answer that chose the volumes may
// have been stale. It asks nothing for a node that was never restored, or whose volumes were all in use before.
func (m *Manager) confirmUnmixed(ctx context.Context, all claims) error {
	if err := checkUnmixed(all.records()); err != nil || !slices.ContainsFunc(all, func(c *claim) bool { return c.id != c.LastID }) {
		return err
	}
	leftOut := slices.DeleteFunc(newClaims(m.otherSpecs(all.specs())), func(c *claim) bool { return c.LastID == "" })
	mayJoinOld := len(leftOut) > 0 && slices.ContainsFunc(all, func(c *claim) bool { return c.byTags() })
	if !mayJoinOld && (len(all)+len(leftOut) < 2 || !slices.ContainsFunc(all.records(), isRestored)) {
		return nil
	}
	var selectors []ebs.Selector
	for _, c := range all {
		selectors = append(selectors, ebs.Selector{ID: c.id})
	}
	for _, c := range leftOut {
		selectors = append(selectors, ebs.Selector{ID: c.LastID})
	}
	return m.retryTransient(ctx, func() error {
		matches, err := m.ebs().Find(ctx, selectors...)
		if err != nil {
			return err
		}
		elsewhere := func(v ebs.Volume) bool { return v.AttachmentTo(m.InstanceID) == nil }
		return checkUnmixed(slices.Concat(slices.Concat(matches[:len(all)]...), slices.DeleteFunc(slices.Concat(matches[len(all):]...), elsewhere)))
	})
}
