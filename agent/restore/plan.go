package restore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"nodeagent/agent/internal/asg"
	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
)

// plan makes one attempt to read all that a group's restore depends on.
func (s session) plan(ctx context.Context, name string, choice choice) (*Node, error) {
	sets, err := s.sets(ctx, name)
	if err != nil {
		return nil, err
	}
	restored, err := s.restoredVolumes(ctx, name)
	if err != nil {
		return nil, err
	}
	set, skipped, err := resumable(choice, sets, restored).pick(sets)
	if err != nil {
		return nil, err
	}
	if err := checkSelectors(set); err != nil {
		return nil, err
	}
	group, err := s.group(ctx, name)
	if err != nil {
		return nil, err
	}
	originals, err := s.volumesByID(ctx, slices.Sorted(maps.Keys(set.Snapshots)))
	if err != nil {
		return nil, err
	}
	zone := s.chooseZone(group, set)
	n := &Node{
		Group: name, Set: describeSet(set), Zone: zone, Retired: []OldVolume{}, Instances: []Instance{}, Warnings: []string{},
		set: set, request: choice.String(), run: chooseRun(set, zone, restored), zones: append([]string{zone, set.Zone}, group.Zones...),
	}
	for _, member := range set.Members {
		n.addVolume(member, originals[member.Volume])
	}
	n.adopt(restored)
	if _, err := s.findOld(ctx, n); err != nil {
		return nil, err
	}
	if err := n.checkHolders(group); err != nil {
		return nil, err
	}
	for _, member := range group.Staying() {
		if n.replaces == "" || n.isReplacing(member.ID) {
			n.Instances = append(n.Instances, Instance{member.ID, member.Lifecycle})
		}
	}
	for _, newer := range skipped {
		n.warn("the newer set %s cannot be used: its state is %s", newer.ID, newer.State())
	}
	if len(group.Zones) > 1 && s.Zone == "" {
		n.warn("the group spans %s, and only an instance in %s can attach the new volumes", strings.Join(group.Zones, ", "), zone)
	}
	n.warnOfChangedConfig(sets[0])
	return n, nil
}

// resumable keeps a resumed `--set latest` on its set. A newer one may be a backup of the bad data.
func resumable(c choice, sets []backupset.Set, restored []backupset.Volume) choice {
	for _, v := range restored {
		set, exists := backupset.Find(sets, func(set backupset.Set) bool { return set.ID == v.Tags[tagRestoredFrom] })
		if exists && v.Tags[tagRestoring] == c.String() && canResume(v.Tags[tagRun], set, restored) {
			return choice{id: v.Tags[tagRestoredFrom]}
		}
	}
	return c
}

// canResume is false for a restore that has finished, or was undone. It is false too once a volume is lost
// after step 3: a node may have written to the others, and a new one beside them would be of another instant.
func canResume(run string, set backupset.Set, restored []backupset.Volume) bool {
	own := slices.DeleteFunc(slices.Clone(restored), func(v backupset.Volume) bool { return v.Tags[tagRun] != run || isLost(v.State) })
	unfinished := slices.ContainsFunc(own, func(v backupset.Volume) bool { return v.Has(tagRestoring) })
	released := slices.ContainsFunc(own, func(v backupset.Volume) bool { return !v.Has(tagPending) })
	return unfinished && !slices.ContainsFunc(own, isRetired) && (!released || len(own) >= len(set.Members))
}

// chooseRun returns the first id, of a fixed sequence, that no finished restore has. A run that follows a kill
// thus sends the same client tokens, and gets the same volumes even if EC2 does not list them yet.
func chooseRun(set backupset.Set, zone string, restored []backupset.Volume) string {
	for _, v := range restored {
		if v.Tags[tagRestoredFrom] == set.ID && v.Zone == zone && canResume(v.Tags[tagRun], set, restored) {
			return v.Tags[tagRun]
		}
	}
	for n := 0; ; n++ {
		run := set.Group + "/" + digest(set.ID, zone, n)[:12]
		if !slices.ContainsFunc(restored, func(v backupset.Volume) bool { return v.Tags[tagRun] == run }) {
			return run
		}
	}
}

func checkSelectors(set backupset.Set) error {
	for _, member := range set.Members {
		if len(member.Selector) == 0 {
			return problem.Invalid("the config selects volume %s (%s) by id or by device, not by tags, so a restore cannot redirect it, and nothing was changed", member.Name, member.Volume).
				WithRemedy("restore the snapshots with the tag %s=%s by hand, as docs/backup.md shows; this volume's is %s", backupset.TagSet, set.ID, set.Snapshots[member.Volume].ID)
		}
	}
	return nil
}

// group rejects a group that would not replace its node. With --zone nothing is replaced, and the group may be gone.
func (s session) group(ctx context.Context, name string) (asg.Group, error) {
	groups, err := asg.Named(ctx, s.aws, []string{name})
	switch {
	case s.Zone != "" && errors.Is(err, problem.ErrInvalid):
		return asg.Group{}, nil
	case err != nil:
		return asg.Group{}, err
	case s.Zone != "":
	case groups[0].Desired != 1:
		return asg.Group{}, problem.Invalid("its desired capacity is %d", groups[0].Desired).WithRemedy("set it to 1, or pass --zone to restore only the volumes")
	case slices.Contains(groups[0].Suspended, "Launch"):
		return asg.Group{}, problem.Invalid("its Launch process is suspended, so nothing would replace its node").WithRemedy("resume that process, or pass --zone to restore only the volumes")
	}
	return groups[0], nil
}

func (s session) chooseZone(group asg.Group, set backupset.Set) string {
	switch {
	case s.Zone != "":
		return s.Zone
	case len(group.Zones) == 0 || slices.Contains(group.Zones, set.Zone):
		return set.Zone
	}
	return slices.Min(group.Zones)
}

// addVolume plans the new volume for a member. The original is empty if it is gone.
func (n *Node) addVolume(member backupset.Member, original backupset.Volume) {
	snapshot := n.set.Snapshots[member.Volume]
	tags := maps.Clone(snapshot.Tags)
	if !hasTags(tags, member.Selector) { // the backup could not copy the volume's tags
		maps.Copy(tags, original.Tags)
	}
	// The selector is withheld until step 3, since an earlier release does not know tagPending.
	maps.DeleteFunc(tags, func(key, _ string) bool { _, selects := member.Selector[key]; return selects || isOwnTag(key) })
	if room := max(0, backupset.MaxTags-tagsAdded-len(member.Selector)); len(tags) > room {
		dropped := slices.Sorted(maps.Keys(tags))[room:]
		maps.DeleteFunc(tags, func(key, _ string) bool { return slices.Contains(dropped, key) })
		n.warn("EC2 allows %d tags, so the new volume %s will lack %s", backupset.MaxTags, member.Name, strings.Join(dropped, ", "))
	}
	n.Volumes = append(n.Volumes, &NewVolume{
		Name: member.Name, Snapshot: snapshot.ID, SizeGiB: snapshot.SizeGiB, Type: member.Type, IOPS: member.IOPS, Throughput: member.Throughput,
		Original: member.Volume, OriginalGone: original.ID == "" || isLost(original.State), selector: member.Selector, tags: tags, kmsKey: snapshot.KMSKey,
	})
}

// adopt takes up what an earlier run of this restore left.
func (n *Node) adopt(restored []backupset.Volume) {
	for _, v := range restored {
		for _, wanted := range n.Volumes {
			if v.Tags[tagRun] == n.run && v.Snapshot == wanted.Snapshot && wanted.ID == "" && !isLost(v.State) {
				wanted.ID, n.Resumed, n.replaces = v.ID, true, max(n.replaces, v.Tags[tagReplaces])
			}
		}
	}
}

// checkHolders refuses to retire a stranger: a volume that only shares the tags, and is in use outside the group.
func (n *Node) checkHolders(group asg.Group) error {
	for _, old := range n.Retired {
		_, original := n.set.Snapshots[old.ID]
		inGroup := slices.ContainsFunc(group.Members, func(m asg.Member) bool { return m.ID == old.Holder })
		if old.Holder != "" && !inGroup && !original {
			return problem.Refused("%s has the tags of volume %s, but it is not in the set, and %s, which is outside the group, holds it", old.ID, old.Name, old.Holder).
				WithRemedy("if it is this node's, detach it or tag it %s; if it is not, change its tags", backupset.TagRetired)
		}
	}
	return nil
}

// warnOfChangedConfig goes by the newest set, which is all that a workstation knows of the config.
func (n *Node) warnOfChangedConfig(newest backupset.Set) {
	for _, member := range newest.Members {
		if !slices.ContainsFunc(n.Volumes, func(v *NewVolume) bool { return maps.Equal(v.selector, member.Selector) }) {
			n.warn("volume %s was added or got other tags after this set, so it is not restored: the node will have today's data on it", member.Name)
		}
	}
}
