// Package storage is the node's disks as a feature: its EBS volumes, and its instance store.
package storage

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/agent/internal/host"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
	"nodeagent/internal/problem"
	"nodeagent/volumes"
	"nodeagent/volumes/poll"
)

// Feature leaves the work on each disk to the package volumes.
var Feature = node.Feature{
	Ready: ready, Attach: attach, Watch: followGrowth,
	PlanAttach: planAttach, Check: check, Tools: tools, Policy: policy, Variables: variables,
}

// Manager works on the node's volumes. Whoever changes them through it must hold the volumes lock.
func Manager(n node.Node) *volumes.Manager {
	return &volumes.Manager{
		EC2: n.AWS.EC2, InstanceID: n.InstanceID, Zone: n.Zone, NodeID: n.NodeID,
		Intents: intents{n.Records}, MayAttach: n.CheckStaying, Wait: n.Wait, Keep: filePaths(n), Configured: specsWithStore(n),
		ReadySince: func() time.Time { return n.Records.Live().ReadySince },
		SawHolders: func(holders []string) { n.Records.SaveLive(func(l *state.Live) { l.Holders = holders }) },
	}
}

func filePaths(n node.Node) (paths []string) {
	for _, f := range n.Config.Files {
		paths = append(paths, f.Path)
	}
	return paths
}

// locked runs work while no other agent attaches, grows or detaches.
func locked(ctx context.Context, n node.Node, work func() error) error {
	return lockedBy(ctx, n, n.Records.Store.Lock, work)
}

func lockedBy(ctx context.Context, n node.Node, lock func(context.Context, string, poll.Waiter) (func(), error), work func() error) error {
	if err := host.CheckMountNamespace(); err != nil {
		return err
	}
	unlock, err := lock(ctx, "volumes", n.Wait)
	if err != nil {
		return err
	}
	defer unlock()
	return work()
}

func attach(ctx context.Context, b node.Boot) error {
	if len(b.Config.Volumes) == 0 && b.Config.InstanceStore == nil && len(b.Only) == 0 {
		cancelLeaving(ctx, b)
		return nil
	}
	b.Journal.Enter("volumes")
	return locked(ctx, b.Node, func() error {
		// Only now, since the agent that held the lock may have found the volumes, or handed them over.
		if err := b.CheckNotInReserve(); err != nil {
			return err
		}
		// Whoever has had them meanwhile has taken the node's name too.
		if b.Records.Facts().DNSRecord != "" && anyHasLeft(b.Node) {
			b.Records.SaveFacts(func(f *state.Facts) { f.DNSRecord = "" })
		}
		wanted, err := pick(b.Node, b.Only)
		if err != nil {
			return err
		}
		if len(b.Only) == 0 {
			cancelLeaving(ctx, b)
		}
		if err := attachSelection(ctx, b.Node, wanted); err != nil {
			return err
		}
		// Named one at a time, the volumes are back with the last of them.
		if len(b.Only) > 0 && CheckWorking(b.Node) == nil {
			cancelLeaving(ctx, b)
		}
		return nil
	})
}

func attachSelection(ctx context.Context, n node.Node, wanted selection) error {
	manager := Manager(n)
	// The instance store waits for nobody, so it goes first unless it is mounted below a volume.
	if wanted.store != nil && !wanted.storeIsNested {
		if err := attachStore(ctx, n, manager, *wanted.store); err != nil {
			return err
		}
	}
	if len(wanted.volumes) > 0 {
		found, err := manager.Attach(ctx, wanted.volumes)
		saveVolumes(n, found)
		if err != nil {
			return err
		}
	}
	if wanted.store != nil && wanted.storeIsNested {
		return attachStore(ctx, n, manager, *wanted.store)
	}
	return nil
}

// cancelLeaving undoes a `detach`, or a drain whose cause has gone.
func cancelLeaving(ctx context.Context, b node.Boot) {
	if b.Records.Live().Leaving != "" && b.CheckStaying(ctx) == nil {
		b.Records.StopLeaving()
	}
}

func attachStore(ctx context.Context, n node.Node, manager *volumes.Manager, spec volumes.Spec) error {
	formatting := *manager
	formatting.Intents = storeIntents{intents{n.Records}, n}
	found, err := formatting.AttachStore(ctx, spec)
	entry := &state.Volume{Name: spec.Name, Mount: spec.Mount, ID: found.ID, Disk: found.Disk}
	switch {
	case errors.Is(err, volumes.ErrNoStore) && !n.Config.InstanceStore.Required:
		n.Log.Infof("the instance type %s has no instance store, so nothing is mounted on %s", n.InstanceType, spec.Mount)
		entry, err = nil, nil
		if n.Records.Facts().InstanceStore != nil {
			configureAgain(n)
		}
	case errors.Is(err, volumes.ErrNoStore):
		err = noStore(n)
	case err != nil:
		return err
	}
	n.Records.SaveFacts(func(f *state.Facts) { f.InstanceStore = entry })
	return err
}

// storeIntents notes before each mkfs that what configure put on the instance store is gone.
type storeIntents struct {
	intents
	node node.Node
}

func (i storeIntents) SetIntent(id, uuid string) error {
	if uuid != "" {
		configureAgain(i.node)
	}
	return i.intents.SetIntent(id, uuid)
}

func configureAgain(n node.Node) {
	if n.Records.State().Configured {
		n.Log.Warn("the instance store has lost its content, so `nodeagent run` has to configure the node again")
		n.Records.SaveHooksDue()
		n.Records.Save(func(st *state.State) { st.Configured, st.Healthy = false, false })
	}
}

func noStore(n node.Node) error {
	return problem.New("%w on this instance, whose type is %s", volumes.ErrNoStore, n.InstanceType).
		WithRemedy("choose a type with NVMe instance store, such as m7gd or i4i, or set instance_store.required to false")
}

// A selection is the disks that one command works on.
type selection struct {
	volumes       []volumes.Spec
	store         *volumes.Spec
	storeIsNested bool
}

// pick returns the named disks with those that they are mounted below, or else all.
func pick(n node.Node, only []string) (picked selection, err error) {
	all := specsWithStore(n)
	var names []string
	for _, v := range all {
		names = append(names, v.Name)
	}
	wanted, parents := slices.Clone(only), volumes.Parents(all)
	for _, name := range only {
		if !slices.Contains(names, name) {
			return picked, problem.Invalid("--only %s: there is no such volume", name).WithRemedy("the names are %q", names)
		}
		wanted = append(wanted, parents[name]...)
	}
	for i, v := range all {
		switch {
		case len(only) > 0 && !slices.Contains(wanted, v.Name):
		case i < len(n.Config.Volumes):
			picked.volumes = append(picked.volumes, v)
		default:
			picked.store, picked.storeIsNested = &v, len(parents[v.Name]) > 0
		}
	}
	return picked, nil
}

// WithoutOwner names the disks whose owner does not exist yet.
func WithoutOwner(n node.Node) (names []string) {
	for _, d := range disks(n) {
		if _, _, err := d.Owner.Lookup(); err != nil && d.Mount != "" {
			names = append(names, d.Name)
		}
	}
	return names
}

// ApplyOwners gives the named disks the owners that a hook was to create.
func ApplyOwners(ctx context.Context, n node.Node, names []string) error {
	if len(names) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, n.Config.Timeout)
	defer cancel()
	return locked(ctx, n, func() error {
		for _, d := range disks(n) {
			if !slices.Contains(names, d.Name) {
				continue
			}
			if err := Manager(n).Own(ctx, d.Spec, d.found); err != nil {
				return err
			}
		}
		return nil
	})
}

// ready finds no obstacle only while another instance holds a volume. Otherwise there is nothing to be ready for.
func ready(ctx context.Context, n node.Node) (string, error) {
	if len(n.Config.Volumes) == 0 {
		return "", node.ErrNotWaiting
	}
	held, err := Manager(n).Rehearse(ctx, Specs(n))
	if err == nil && !held {
		return "", node.ErrNotWaiting
	} else if err != nil {
		return "a volume cannot be found or may not be attached", err
	}
	if n.Config.InstanceStore != nil {
		if _, err := planStore(ctx, n); err != nil {
			return "the instance store is missing or cannot be used", err
		}
	}
	return "", nil
}
