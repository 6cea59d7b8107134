package backupset

import "slices"

// Retention decides which of a group's sets are deleted.
type Retention struct {
	Group string
	// Keep is how many complete scheduled sets stay. With 0, nothing is ever deleted.
	Keep int
	// InUse lists the ids of the volumes that the node has now.
	InUse []string
}

// Expired returns the sets to delete. It is pure, and takes sets as Assemble orders them, the newest first.
func (r Retention) Expired(sets []Set) []Set {
	if r.Keep <= 0 {
		return nil
	}
	var expired []Set
	complete := 0
	// covered holds the volumes that are in use, or in a newer complete set. Any other is making its last
	// appearance: a node that came back blank must not age out its last good backup.
	covered := slices.Clone(r.InUse)
	for _, set := range sets {
		if set.Group != r.Group || set.Kind != Scheduled {
			continue
		}
		state := set.State()
		isLast := slices.ContainsFunc(set.Members, func(m Member) bool { return !slices.Contains(covered, m.Volume) })
		isOld := complete >= r.Keep && (state == Complete || state == Partial)
		if state == Failed || isOld && !isLast {
			expired = append(expired, set)
		}
		if state == Complete {
			complete++
			for _, member := range set.Members {
				covered = append(covered, member.Volume)
			}
		}
	}
	return expired
}
