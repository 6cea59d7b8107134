package volumes

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/setup"
	"nodeagent/volumes/internal/store"
)

// storeID stands where an EBS volume has its id.
const storeID = "instance-store"

// ErrNoStore means that the instance has no instance store disk on NVMe.
var ErrNoStore = errors.New("no instance store disk was found")

// StoreTools is Spec.Tools for the instance store, which needs mdadm if it has several disks.
func StoreTools(v Spec) map[string]string {
	disks := blockdev.StoreDisks()
	if len(disks) == 0 {
		return nil
	}
	tools := v.Tools()
	if len(disks) > 1 && tools != nil {
		tools["mdadm"] = "mdadm"
	}
	return tools
}

// AttachStore brings the instance store into use: one disk as it is, and several as a RAID 0.
func (m *Manager) AttachStore(ctx context.Context, v Spec) (Ready, error) {
	disks := blockdev.StoreDisks()
	if len(disks) == 0 {
		return Ready{}, ErrNoStore
	}
	c, spec, wait := &claim{Spec: v}, m.storeSpec(v), m.waiterFor(v.Name)
	if blockdev.Whole(disks) == "" {
		// Build no array that would have nowhere to go.
		if _, err := setup.NewJob(spec, store.Unassembled(), m.Intents, wait).Plan(ctx); err != nil {
			return Ready{}, c.withName(err)
		}
	}
	device, err := store.Assemble(ctx, disks, m.Intents, wait)
	if err != nil {
		return Ready{}, c.withName(err)
	}
	last, err := setup.NewJob(spec, device, m.Intents, wait).Converge(ctx)
	if err != nil {
		return Ready{}, c.withName(err)
	}
	m.logWarnings(v.Name, last)
	return Ready{ID: storeID, Disk: device.Path, OwnerPending: spec.Owner.Missing != nil}, nil
}

// PlanStore makes AttachStore's decisions without acting on them, and returns the error that it foresees.
func (m *Manager) PlanStore(ctx context.Context, v Spec) (Plan, error) {
	c, disks := &claim{Spec: v}, blockdev.StoreDisks()
	if len(disks) == 0 {
		return c.report(setup.Plan{}, nil), ErrNoStore
	}
	steps, device, err := store.Plan(ctx, disks, m.Intents)
	var rest setup.Plan
	if err == nil {
		rest, err = setup.NewJob(m.storeSpec(v), device, m.Intents, m.waiterFor(v.Name)).Plan(ctx)
	}
	rest.Steps = append(steps, rest.Steps...)
	found := claim{Spec: v, id: storeID}
	if device.Path != "" {
		found.disk = filepath.Base(device.Path)
	}
	return found.report(rest, err), c.withName(err)
}

func (m *Manager) storeSpec(v Spec) setup.Spec {
	spec := m.setupSpec(v, m.allMountPoints([]Spec{v}))
	spec.IfForeign = store.IfForeign
	return spec
}

// storesBelow returns the instance store if it is mounted below one of the volumes, which it would keep busy.
func (m *Manager) storesBelow(specs []Spec) (stores claims) {
	for _, v := range m.otherSpecs(specs) {
		if v.Device == "" && len(Parents(append(slices.Clone(specs), v))[v.Name]) > 0 {
			stores = append(stores, &claim{Spec: v, id: storeID, disk: blockdev.Whole(blockdev.StoreDisks())})
		}
	}
	return stores
}
