package volumes

import (
	"context"
	"errors"

	"nodeagent/volumes/internal/blockdev"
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

// AttachStore brings the instance store into use.
func (m *Manager) AttachStore(context.Context, Spec) (Ready, error) {
	return Ready{}, errors.ErrUnsupported
}

// PlanStore makes AttachStore's decisions without acting on them.
func (m *Manager) PlanStore(context.Context, Spec) (Plan, error) {
	return Plan{}, errors.ErrUnsupported
}
