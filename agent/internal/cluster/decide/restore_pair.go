package decide

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/cluster/view"
	"nodeagent/internal/problem"
)

// restoreTags are a restore's own. A new volume may have all but the last at once.
var restoreTags = []string{
	backupset.TagRestoredFrom, backupset.TagPending, backupset.TagRestore, backupset.TagRestoring, backupset.TagReplaces,
	backupset.TagTogether, backupset.TagPartner, backupset.TagRetired,
}

// present returns the node's newest set if that tells more of today's config than the chosen one. A workstation knows no more of it.
func (r *Restore) present(n *RestoreNode) backupset.Set {
	newest, _ := backupset.Find(r.view.Sets[n.Group], func(set backupset.Set) bool { return len(set.Members) > 0 })
	if newest.ID == n.set.ID || r.options.From == "" && newest.Time.Before(n.set.Time) {
		return backupset.Set{}
	}
	return newest
}

func findMember(set backupset.Set, test func(backupset.Member) bool) (backupset.Member, bool) {
	if i := slices.IndexFunc(set.Members, test); i >= 0 {
		return set.Members[i], true
	}
	return backupset.Member{}, false
}

// selectorOf is a member's own selector. Another group's says nothing of this one, unless it is the module's.
func (r *Restore) selectorOf(n *RestoreNode, member backupset.Member) map[string]string {
	if r.options.From == "" {
		return member.Selector
	}
	cluster := r.anyGroup(n.Group).Tags[view.ClusterTag]
	if cluster == "" || member.Selector[view.ClusterTag] == "" || member.Selector[view.ClusterTag] == cluster {
		return nil
	}
	selector := maps.Clone(member.Selector)
	selector[view.ClusterTag] = cluster
	return selector
}

// A pairing finds, for each member of a set, the volume that the node has in its place today.
type pairing struct {
	*Restore
	n        *RestoreNode
	partners map[string]backupset.Volume
}

// by pairs each member that has no partner with the one free volume that fits it.
func (p pairing) by(pool []backupset.Volume, fits func(backupset.Member, backupset.Volume) bool) error {
	taken := slices.Collect(maps.Values(p.partners))
	chosenBy := map[string]string{}
	for _, member := range p.n.set.Members {
		if _, paired := p.partners[member.Volume]; paired {
			continue
		}
		var ids []string
		for _, v := range pool {
			if fits(member, v) && !slices.ContainsFunc(taken, func(t backupset.Volume) bool { return t.ID == v.ID }) {
				if other := chosenBy[v.ID]; other != "" {
					return ambiguous(v.ID+" could be", "volume "+other, "volume "+member.Name)
				}
				ids, chosenBy[v.ID], p.partners[member.Volume] = append(ids, v.ID), member.Name, v
			}
		}
		if len(ids) > 1 {
			return ambiguous("volume "+member.Name+" could be", ids...)
		}
	}
	return nil
}

func ambiguous(subject string, options ...string) error {
	return problem.Invalid("the set is ambiguous, since %s %s", subject, strings.Join(options, " or ")).
		WithRemedy("give each of the node's volumes tags of its own, and tag any that is not the node's %s", backupset.TagRetired)
}

// pair trusts what the node holds, then what its selectors find, and last what it has let go of.
func (r *Restore) pair(n *RestoreNode, g view.Group) (map[string]backupset.Volume, error) {
	p, present := pairing{r, n, map[string]backupset.Volume{}}, r.present(n)
	ownPending := func(v backupset.Volume) bool { return madeFor(n.Group, v) && isPending(v) }
	var held, free, former []backupset.Volume
	for _, v := range r.view.Volumes {
		switch retiredBy := v.Tags[backupset.TagRetired]; {
		case v.IsRoot() || isLost(v.State) || v.Tags[backupset.TagRestore] == n.run || r.options.From != "" && n.set.Has(v.ID):
		case retiredBy == n.run && !v.Has(backupset.TagRestoring), g.Lists(v.Holder) && !isRetired(v):
			held = append(held, v)
		// Another restore may have stopped with this volume retired, and its successor not yet selectable.
		case g.Lists(v.Holder), isRetired(v) && retiredBy != n.run && slices.ContainsFunc(r.volumesOf(retiredBy), ownPending):
			former = append(former, v)
		case (!isRetired(v) || retiredBy == n.run) && slices.Contains(n.zones, v.Zone):
			free = append(free, v)
		}
	}
	// An earlier run has noted the partners that could not be found again.
	for _, made := range r.volumesOf(n.run) {
		member, _ := findMember(n.set, func(m backupset.Member) bool { return n.set.Snapshots[m.Volume].ID == made.Snapshot })
		if partner, found := r.view.Volume(made.Tags[backupset.TagPartner]); found {
			p.partners[member.Volume] = partner
		}
	}
	byID := func(m backupset.Member, v backupset.Volume) bool { return m.Volume == v.ID }
	bySelector := func(m backupset.Member, v backupset.Volume) bool { return hasTags(v.Tags, r.selectorOf(n, m)) }
	byDevice := func(m backupset.Member, v backupset.Volume) bool {
		return m.Device != "" && deviceSlot(m.Device) == deviceSlot(v.Device)
	}
	byNewestSet := func(m backupset.Member, v backupset.Volume) bool {
		today, _ := findMember(present, func(other backupset.Member) bool { return other.Name == m.Name })
		return today.Volume == v.ID || hasTags(v.Tags, today.Selector)
	}
	byName := func(m backupset.Member, v backupset.Volume) bool {
		return byNewestSet(m, v) || v.Tags[volumeNameTag] == m.Name
	}
	// A released set has no devices, but the source may still hold its volumes.
	bySourceDevice := func(m backupset.Member, v backupset.Volume) bool {
		source, _ := r.view.Volume(m.Volume)
		return r.options.From != "" && byDevice(backupset.Member{Device: source.Device}, v)
	}
	byEarlierRestore := func(m backupset.Member, v backupset.Volume) bool {
		from, _ := backupset.Find(r.view.Sets[n.source], func(set backupset.Set) bool { return set.ID == v.Tags[backupset.TagRestoredFrom] })
		was, _ := findMember(from, func(other backupset.Member) bool { return from.Snapshots[other.Volume].ID == v.Snapshot })
		return madeFor(n.Group, v) && !isPending(v) && was.Name == m.Name
	}
	soleOfBoth := func(backupset.Member, backupset.Volume) bool {
		return r.options.From != "" && len(n.set.Members) == 1 && len(held) == 1
	}
	if err := cmp.Or(p.by(held, byID), p.by(held, bySelector), p.by(held, byDevice), p.by(held, byName), p.by(held, bySourceDevice), p.by(held, soleOfBoth)); err != nil {
		return nil, err
	}
	// Several free volumes with one selector's tags are all retired, so which of them lends its tags does not matter.
	for _, fits := range []func(backupset.Member, backupset.Volume) bool{func(m backupset.Member, v backupset.Volume) bool { return byID(m, v) && bySelector(m, v) }, bySelector, byNewestSet, byEarlierRestore} {
		for _, v := range free {
			if err := p.by([]backupset.Volume{v}, fits); err != nil {
				return nil, err
			}
		}
	}
	return p.partners, cmp.Or(p.by(former, byID), p.by(former, bySelector), p.by(former, byDevice), p.by(former, byName), p.by(free, byID))
}

// deviceSlot is what EC2 compares of a device name: /dev/sdf and xvdf are both "f".
var deviceSlot = strings.NewReplacer("/dev/", "", "xvd", "", "sd", "").Replace

// planVolumes plans a new volume for each member, and refuses a set that the node could not run on.
func (r *Restore) planVolumes(n *RestoreNode, g view.Group) error {
	partners, err := r.pair(n, g)
	if err != nil {
		return err
	}
	present := r.present(n)
	uncovered := slices.Clone(present.Members)
	for _, member := range n.set.Members {
		partner := partners[member.Volume]
		today, known := findMember(present, func(m backupset.Member) bool { return m.Volume == partner.ID || hasTags(partner.Tags, m.Selector) })
		if !known {
			today, known = findMember(present, func(m backupset.Member) bool {
				return m.Name == member.Name || len(m.Selector) > 0 && maps.Equal(m.Selector, member.Selector)
			})
		}
		uncovered = slices.DeleteFunc(uncovered, func(m backupset.Member) bool { return known && m.Volume == today.Volume })
		selector := r.selectorOf(n, member)
		if known && (partner.ID != "" || len(today.Selector) == 0) {
			selector = today.Selector
		}
		if err := r.checkRedirectable(n, member, partner, selector, known); err != nil {
			return err
		}
		if !known && r.outgrown(n, partner, selector) {
			selector = nil
		}
		v := r.newVolume(n, member, partner, selector, g.Lists(partner.Holder) && !isRetired(partner) || partner.Tags[backupset.TagRetired] == n.run)
		if v.optional = present.ID != "" && !known && !g.Lists(partner.Holder); v.optional {
			n.warn("the node's newest set has no volume %s, so its config may not use the restored one", member.Name)
		}
		if r.options.From != "" && n.Zone == n.set.Zone && hasTags(merged(v.tags, v.withheld), member.Selector) {
			return problem.Invalid("%s has the tags by which %s selects its volume %s, so the source could select the copy", partner.ID, n.source, member.Name).
				WithRemedy("give the two groups' volumes different tags")
		}
		n.Volumes = append(n.Volumes, v)
	}
	return r.checkCovered(n, g, uncovered)
}

// outgrown reports whether a selector also finds another volume of the partner's instance. The config must then have a narrower one by now.
func (r *Restore) outgrown(n *RestoreNode, partner backupset.Volume, selector map[string]string) bool {
	return partner.ID != "" && slices.ContainsFunc(r.view.Volumes, func(v backupset.Volume) bool {
		if v.Tags[backupset.TagRestore] == n.run {
			return v.Tags[backupset.TagPartner] == partner.ID
		}
		return v.ID != partner.ID && v.Holder != "" && v.Holder == partner.Holder && !isRetired(v) && hasTags(v.Tags, selector)
	})
}

func (r *Restore) checkRedirectable(n *RestoreNode, member backupset.Member, partner backupset.Volume, selector map[string]string, known bool) error {
	switch {
	case r.options.From != "" && partner.ID == "":
		return problem.Invalid("it has no volume that matches volume %s of %s, by device or by name, and the new one needs that volume's tags", member.Name, n.source).
			WithRemedy("let the node start on volumes of its own, and make a backup there so that restore can see their names")
	case len(selector) == 0 && (known || r.options.From == ""):
		return problem.Invalid("the config selects volume %s (%s) by id or by device, not by tags, so a restore cannot redirect it, and nothing was changed", member.Name, cmp.Or(partner.ID, member.Volume)).
			WithRemedy("restore the snapshots with the tag %s=%s by hand, as docs/restore.md shows; this volume's is %s", backupset.TagSet, n.set.ID, n.set.Snapshots[member.Volume].ID)
	}
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if strings.HasPrefix(key, "aws:") {
			return problem.Invalid("the config selects volume %s by the tag %s, which only AWS can put on a new volume", member.Name, key).
				WithRemedy("select it by tags of your own, make a backup so that restore can see that, and run this again")
		}
	}
	return nil
}

func merged(all ...map[string]string) map[string]string {
	tags := map[string]string{}
	for _, some := range all {
		maps.Copy(tags, some)
	}
	return tags
}

// newVolume gives the new volume its partner's tags and key, and at least its size. inUse means that the
// config is known to select the partner as it is.
func (r *Restore) newVolume(n *RestoreNode, member backupset.Member, partner backupset.Volume, selector map[string]string, inUse bool) *NewVolume {
	snapshot := n.set.Snapshots[member.Volume]
	original, found := r.view.Volume(member.Volume)
	v := &NewVolume{
		Name: member.Name, Snapshot: snapshot.ID, SizeGiB: max(snapshot.SizeGiB, partner.SizeGiB), Type: member.Type, IOPS: member.IOPS, Throughput: member.Throughput,
		Original: member.Volume, OriginalGone: r.options.From == "" && (!found || isLost(original.State)), Replaces: partner.ID,
		snapshot: snapshot, kmsKey: cmp.Or(partner.KMSKey, snapshot.KMSKey),
	}
	switch {
	case inUse:
		v.tags = merged(partner.Tags)
	case partner.ID != "":
		v.tags = merged(selector, partner.Tags)
	case hasTags(snapshot.Tags, selector):
		v.tags = merged(snapshot.Tags)
	default: // the backup could not copy the volume's tags
		v.tags = merged(snapshot.Tags, original.Tags, selector)
	}
	maps.DeleteFunc(v.tags, func(key, _ string) bool {
		return backupset.IsSetTag(key) || strings.HasPrefix(key, "aws:") || slices.Contains(restoreTags, key)
	})
	if hasTags(v.tags, selector) {
		v.selector = selector
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(v.tags)), func(key string) bool { _, selects := selector[key]; return selects })
	if excess := len(v.tags) + len(restoreTags) - 1 - backupset.MaxTags; excess > 0 {
		dropped := keys[max(0, len(keys)-excess):]
		maps.DeleteFunc(v.tags, func(key, _ string) bool { return slices.Contains(dropped, key) })
		n.warn("EC2 allows %d tags, so the new volume %s will lack %s", backupset.MaxTags, member.Name, strings.Join(dropped, ", "))
	}
	// What selects it is withheld, since an earlier release does not know backupset.TagPending. With no selector, that may be any tag.
	v.withheld = v.selector
	if v.selector == nil {
		v.withheld = maps.Clone(v.tags)
	}
	maps.DeleteFunc(v.tags, func(key, _ string) bool { _, withheld := v.withheld[key]; return withheld })
	if partner.ID != "" && (selector == nil || partner.ID != member.Volume && !hasTags(partner.Tags, r.selectorOf(n, member))) {
		v.tags[backupset.TagPartner] = partner.ID
	}
	return v
}

// checkCovered names each data volume that stays as it is today. One that is known to be the node's own needs --partial.
func (r *Restore) checkCovered(n *RestoreNode, g view.Group, own []backupset.Member) error {
	for _, member := range own {
		if v, _ := r.view.Volume(member.Volume); isRetired(v) && slices.ContainsFunc(r.volumesOf(v.Tags[backupset.TagRetired]), isPending) {
			return problem.Invalid("the set %s does not cover volume %s, and an unfinished restore has retired that, so the node would have none", n.set.ID, member.Name).
				WithRemedy("run that restore again first")
		}
		if !r.options.Partial && !n.Resumed {
			return problem.Invalid("the set %s does not cover volume %s (%s), which a newer set shows to be the node's own, so the node would run on data of two times", n.set.ID, member.Name, member.Volume).
				WithRemedy("choose a newer set, or pass --partial to leave that volume as it is today")
		}
		n.warn("the set does not cover volume %s (%s), so the node will have today's data on it", member.Name, member.Volume)
	}
	for _, v := range r.view.Volumes {
		replaced := slices.ContainsFunc(n.Volumes, func(made *NewVolume) bool { return made.Replaces == v.ID || hasTags(v.Tags, made.selector) })
		named := slices.ContainsFunc(own, func(m backupset.Member) bool { return m.Volume == v.ID })
		if g.Lists(v.Holder) && !v.IsRoot() && !replaced && !named && !isRetired(v) && v.Tags[backupset.TagRestore] != n.run {
			n.warn("the set does not cover %s, which %s has as %s, so it is not restored", v.ID, v.Holder, v.Device)
		}
	}
	return nil
}
