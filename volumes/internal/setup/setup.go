// Package setup takes a block device from any source to mounted and owned.
//
// The device is observed (observe.go), pure functions turn what was seen into steps (plan.go,
// judge.go), and a real run performs them and observes again (apply.go). A dry run prints the same steps.
package setup

import (
	"context"
	"time"

	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/poll"
)

// Spec is what should become of a device.
type Spec struct {
	// Link, if set, is a path that should lead to the device.
	Link string
	// Mount is empty for a device that is left as it is.
	Mount string
	// OtherMounts are the resolved mount points of the node's other volumes.
	OtherMounts []string

	Filesystem  string
	NeverFormat bool
	MkfsOptions []string
	Options     filesystem.Options
	Fstab       bool
	// IfForeign is the remedy for a device that holds something other than a filesystem.
	IfForeign string

	// Stamp is the node id that the filesystem should carry. Without one, stamps are ignored.
	Stamp string
	Adopt bool

	Owner Owner
	Mode  *uint32
	// Keep lists files that stay as they are when the rest changes owner.
	Keep []string
}

// Owner is a configured owner. Its Name is empty if there is none.
type Owner struct {
	Name string
	filesystem.IDs
	// Missing says why it has no ids yet.
	Missing error
}

// Device is what a source yields.
type Device struct {
	// ID names it from one boot to the next.
	ID string
	// Path is the kernel's node, such as /dev/nvme1n1. It is empty in a plan for a device that is not here yet.
	Path string
	// StableName is udev's link for its serial, if it has one. It goes into fstab, and is never followed here.
	StableName string
	// Provenance may have to call an API, so it is asked only when the answer could permit or prevent a format.
	Provenance func(context.Context) (Provenance, error)
}

// Provenance is what a source knows about a device's past.
type Provenance struct {
	// Origin is what it was copied from. A copy should hold data.
	Origin string
	// Encrypted means that what was never written may read as noise.
	Encrypted bool
	// Arrived is when it was last attached to this machine, or zero if that is unknown.
	Arrived time.Time
}

// A Job works on one device.
type Job struct {
	spec    Spec
	device  Device
	intents Intents
	wait    poll.Waiter

	history history
	// attempts counts tries at mounting.
	attempts int
}

// history is what this run has done to the device.
type history struct {
	formatted, mounted bool
	// checked and uncheckable are what came of e2fsck.
	checked, uncheckable bool
}

// NewJob changes nothing.
func NewJob(spec Spec, device Device, intents Intents, wait poll.Waiter) *Job {
	return &Job{spec: spec, device: device, intents: intents, wait: wait}
}

// Plan observes and decides, and changes nothing.
func (j *Job) Plan(ctx context.Context) (Plan, error) {
	seen, err := j.observe(ctx)
	if err != nil {
		return Plan{}, err
	}
	return plan(j.spec, seen)
}

// Line returns the fstab entry that a converged job leaves for its caller, who writes all of them at once.
func (p *Plan) Line() (entry fstab.Entry, detail string, due bool) {
	if !p.Has(ActionFstab) {
		return fstab.Entry{}, "", false
	}
	return p.line, p.Steps[len(p.Steps)-1].Detail, true
}
