package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"nodeagent/agent/internal/backupset"
	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// findOld adds what the selectors find to n.Retired, and returns those of them that are not retired yet.
// The volumes of another unfinished restore count too, since a stale read could hide their selector.
func (s session) findOld(ctx context.Context, n *Node) (active []string, err error) {
	restored, err := s.restoredVolumes(ctx, n.Group)
	if err != nil {
		return nil, err
	}
	if err := n.checkNotOvertaken(restored); err != nil {
		return nil, err
	}
	note := func(name string, v backupset.Volume) {
		// The tag's value tells the volumes that this restore retired from those that earlier ones did.
		if v.Tags[tagRun] == n.run || isRetired(v) && v.Tags[backupset.TagRetired] != n.run {
			return
		}
		if !slices.ContainsFunc(n.Retired, func(old OldVolume) bool { return old.ID == v.ID }) {
			n.Retired = append(n.Retired, OldVolume{name, v.ID, v.Zone, v.Holder})
		}
		if !isRetired(v) && !slices.Contains(active, v.ID) {
			active = append(active, v.ID)
		}
	}
	for _, wanted := range n.Volumes {
		volumes, err := s.matching(ctx, wanted.selector)
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			if slices.Contains(n.zones, v.Zone) || slices.ContainsFunc(restored, func(own backupset.Volume) bool { return own.ID == v.ID }) {
				note(wanted.Name, v)
			}
		}
	}
	for _, v := range restored {
		if v.Has(tagRestoring) && v.State != "deleting" {
			note("(unfinished restore)", v)
		}
	}
	return active, nil
}

// checkNotOvertaken stops a restore whose own volumes are retired. To go on would retire the volumes that
// the node has now, or end its instance, and give it nothing in their place.
func (n *Node) checkNotOvertaken(restored []backupset.Volume) error {
	for _, v := range restored {
		if isRetired(v) && slices.Contains(n.newIDs(), v.ID) {
			n.Switched = false
			return problem.Refused("the new volume %s has been retired, by another restore or by hand", v.ID).
				WithRemedy("let the other restore finish; the same command would then restore afresh")
		}
	}
	return nil
}

// retire is step 2. It returns once no selector finds an old volume.
func (s session) retire(ctx context.Context, nodes []*Node) error {
	tagged := map[string]bool{}
	return s.until(ctx, func(ctx context.Context) error {
		var waiting []string
		for _, n := range nodes {
			active, err := s.findOld(ctx, n)
			if err != nil {
				return err
			}
			untagged := slices.DeleteFunc(slices.Clone(active), func(id string) bool { return tagged[id] })
			if len(untagged) > 0 {
				if err := s.tag(ctx, untagged, map[string]string{backupset.TagRetired: n.run}); err != nil {
					return err
				}
				for _, id := range untagged {
					tagged[id] = true
				}
				s.wait.Log.Named(n.Group).Infof("retired %s", strings.Join(untagged, ", "))
				if active, err = s.findOld(ctx, n); err != nil {
					return err
				}
			}
			waiting = append(waiting, active...)
		}
		if len(waiting) > 0 {
			return poll.Pending("the tag %s to show on %s", backupset.TagRetired, strings.Join(waiting, ", "))
		}
		return nil
	})
}

// release is step 3. Each volume gets its own selector, and then one call lifts tagPending from them all.
func (s session) release(ctx context.Context, nodes []*Node) error {
	for _, n := range nodes {
		for _, v := range n.Volumes {
			if err := s.until(ctx, func(ctx context.Context) error { return s.tag(ctx, []string{v.ID}, v.selector) }); err != nil {
				return fmt.Errorf("%s: volume %s: %w", n.Group, v.Name, err)
			}
		}
		n.Switched = true
	}
	if s.holdsBack() {
		return nil
	}
	return s.untag(ctx, allNewIDs(nodes), tagPending)
}

// holdsBack reports whether tagPending stays until every old instance has gone. A replacement boots while the
// old instances still drain, and a restored member that met one of them would copy the bad data back.
func (s session) holdsBack() bool { return len(s.Groups) > 1 && s.Zone == "" }
