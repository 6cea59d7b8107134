// Package volumes brings disks from wherever they are to mounted and owned, and back.
//
// A source, which is EBS (claim.go, acquire.go) or the instance store (internal/store), yields a
// device. The filesystem layer (internal/setup) takes it from there, and knows no source.
package volumes

import (
	"context"
	"fmt"
	"maps"
	"os/user"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/setup"
	"nodeagent/volumes/poll"
)

// ErrRefused marks a stop made to protect data. A person must look.
var ErrRefused = problem.ErrRefused

// Spec is a volume as it should be.
type Spec struct {
	Name string
	// Device is empty for the instance store.
	Device string
	// ID or else Tags picks the volume. With neither, it is whatever is attached at Device.
	ID   string
	Tags map[string]string
	// LastID is the volume that an earlier run found. While it is still here, EC2 is not asked.
	LastID string

	// Mount is empty for a volume that is only attached.
	Mount       string
	Filesystem  string
	NeverFormat bool
	MkfsOptions []string
	Options     []string
	Owner       Owner
	Mode        *uint32
	Fstab       bool
	Adopt       bool
}

// Slot is the part of Device that EC2 compares: /dev/sdf and /dev/xvdf are one slot.
func (v Spec) Slot() string { return ebs.Slot(v.Device) }

// Attachable reports whether nodeagent attaches the volume, rather than finding it attached.
func (v Spec) Attachable() bool { return v.ID != "" || len(v.Tags) > 0 }

// ReadOnly reports whether the config asks for a read-only mount. As for mount, the last of ro and rw counts.
func (v Spec) ReadOnly() bool { return filesystem.Options(v.Options).ReadOnly() }

// Tools maps each program that the volume needs to the package that has it.
func (v Spec) Tools() map[string]string {
	if v.Mount == "" {
		return nil
	}
	tools := map[string]string{"blkid": "util-linux", "mount": "util-linux"}
	maps.Copy(tools, filesystem.Tools(v.Filesystem))
	if v.NeverFormat {
		delete(tools, "mkfs."+v.Filesystem)
	}
	return tools
}

// CheckMountPoint rejects a path where a mount would hide the system, or nodeagent's own state.
func CheckMountPoint(path string) error { return setup.CheckMountPoint(path) }

// mountPoints maps the names of the volumes that are mounted to their mount points, with links resolved.
func mountPoints(specs []Spec) map[string]string {
	points := map[string]string{}
	for _, v := range specs {
		if v.Mount != "" {
			points[v.Name] = filesystem.Resolve(v.Mount)
		}
	}
	return points
}

// Parents maps each volume's name to the names of the volumes that it is mounted below.
func Parents(specs []Spec) map[string][]string {
	points, parents := mountPoints(specs), map[string][]string{}
	for child := range points {
		for parent := range points {
			if filesystem.Below(points[child], points[parent]) {
				parents[child] = append(parents[child], parent)
			}
		}
	}
	return parents
}

// Ready is a volume that passed every check.
type Ready struct {
	ID string
	// Disk is the kernel's name for it until the next boot, such as /dev/nvme1n1.
	Disk string
	// OwnerPending means that its owner does not exist yet; see Manager.Own.
	OwnerPending bool
}

// Intents durably records what has begun on a volume, for a run that follows a crash.
type Intents interface {
	// Intent returns the UUID chosen for a mkfs, or "".
	Intent(volumeID string) string
	// SetIntent clears the intent when uuid is "".
	SetIntent(volumeID, uuid string) error
	// Departure returns when a detach was asked for, unless the volume has been in use here since.
	Departure(volumeID string) time.Time
	// SetDeparture clears the record when at is zero.
	SetDeparture(volumeID string, at time.Time)
}

// Manager works on the volumes of one instance. Its caller keeps other agents out meanwhile.
type Manager struct {
	EC2                      *ec2.Client
	InstanceID, Zone, NodeID string
	Intents                  Intents
	// MayAttach is asked before each attempt to take a volume, and its error ends the attempt.
	MayAttach func(context.Context) error
	Wait      poll.Waiter
	// Configured, if set, is every volume of the node and its instance store, for calls that are given only some.
	Configured []Spec
	// Keep lists the paths of files that have an owner of their own, which the ownership walk leaves alone.
	Keep []string
	// ReadySince, if set and not zero, is when the node came to need only another instance to let go.
	ReadySince func() time.Time
	// SawHolders, if set, hears which other instances have a volume, whenever Attach has asked EC2.
	SawHolders func(instances []string)
}

func (m *Manager) ebs() ebs.Client { return ebs.Client{EC2: m.EC2, Instance: m.InstanceID} }

// otherSpecs returns the configured volumes that are not among specs.
func (m *Manager) otherSpecs(specs []Spec) []Spec {
	return slices.DeleteFunc(slices.Clone(m.Configured), func(v Spec) bool {
		return slices.ContainsFunc(specs, func(given Spec) bool { return given.Name == v.Name })
	})
}

// allMountPoints is mountPoints for specs and the rest of the node's volumes.
func (m *Manager) allMountPoints(specs []Spec) map[string]string {
	return mountPoints(slices.Concat(specs, m.otherSpecs(specs)))
}

// waiterFor logs under a volume's name.
func (m *Manager) waiterFor(name string) poll.Waiter {
	return poll.Waiter{Log: m.Wait.Log.Named(name).With("volume", name), Notify: m.Wait.Notify}
}

// setupSpec is what the filesystem layer does alike for every source, given all the node's mount points.
func (m *Manager) setupSpec(v Spec, points map[string]string) setup.Spec {
	others := maps.Clone(points)
	delete(others, v.Name)
	uid, gid, missing := v.Owner.Lookup()
	return setup.Spec{
		Mount: v.Mount, OtherMounts: slices.Collect(maps.Values(others)),
		Filesystem: v.Filesystem, NeverFormat: v.NeverFormat, MkfsOptions: v.MkfsOptions, Options: v.Options,
		Owner: setup.Owner{Name: v.Owner.String(), IDs: filesystem.IDs{UID: uid, GID: gid}, Missing: missing}, Mode: v.Mode, Keep: m.Keep,
	}
}

// Owner is a user and a group, each a name, a number, or empty to leave it as it is.
type Owner struct{ User, Group string }

func (o Owner) String() string {
	if o.Group == "" {
		return o.User
	}
	return o.User + ":" + o.Group
}

// Lookup returns the ids as chown takes them, with -1 for a part that is empty.
func (o Owner) Lookup() (uid, gid int, err error) {
	userID, groupID := o.User, o.Group
	if isName(o.User) {
		found, err := user.Lookup(o.User)
		if err != nil {
			return -1, -1, fmt.Errorf("there is no user %s yet", o.User)
		}
		userID = found.Uid
	}
	if isName(o.Group) {
		found, err := user.LookupGroup(o.Group)
		if err != nil {
			return -1, -1, fmt.Errorf("there is no group %s yet", o.Group)
		}
		groupID = found.Gid
	}
	return numericID(userID), numericID(groupID), nil
}

func isName(part string) bool { return part != "" && numericID(part) < 0 }

func numericID(part string) int {
	id, err := strconv.ParseUint(part, 10, 32)
	if err != nil {
		return -1
	}
	return int(id)
}
