package storage

import (
	"context"
	"slices"

	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/volumes"
)

// Detach unmounts and detaches the volumes. The instance store stays, since no other instance can have it.
func Detach(ctx context.Context, n node.Node) error {
	return locked(ctx, n, func() error { return detach(ctx, n, Specs(n)) })
}

// DetachAfterDrain is Detach for the given volumes, and a stopped process does not hold it up.
func DetachAfterDrain(ctx context.Context, n node.Node, specs []volumes.Spec) error {
	return lockedBy(ctx, n, n.Records.Store.LockForDrain, func() error { return detach(ctx, n, specs) })
}

func detach(ctx context.Context, n node.Node, specs []volumes.Spec) error {
	undoLeaving := n.Records.StartLeaving("detached")
	err := Manager(n).Detach(ctx, specs)
	if err != nil && CheckWorking(n) == nil {
		undoLeaving()
		return err
	}
	// The next holder of the volumes takes the node's name, too.
	n.Records.SaveFacts(func(f *state.Facts) { f.DNSRecord = "" })
	return err
}

// Movable lists the volumes that an agent can attach, and so can pass to another instance and back.
func Movable(n node.Node) []volumes.Spec {
	return slices.DeleteFunc(Specs(n), func(v volumes.Spec) bool { return !v.Attachable() })
}

// Held counts the movable volumes whose disks are on this instance.
func Held(n node.Node) (count int) {
	for _, d := range disks(n) {
		if d.Attachable() && d.found.Present() {
			count++
		}
	}
	return count
}

// anyHasLeft reports whether a volume that has been in use here is no longer on this instance.
func anyHasLeft(n node.Node) bool {
	return slices.ContainsFunc(disks(n), func(d disk) bool { return d.Attachable() && d.found.ID != "" && !d.found.Present() })
}
