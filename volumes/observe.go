package volumes

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/ebs"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/poll"
	"nodeagent/volumes/tool"
)

// An observation is everything that plan decides from. Making one changes nothing.
type observation struct {
	id, instance, nodeID string
	// record is nil if EC2 did not have to be asked.
	record *ebs.Volume
	// disk is nil until the volume is attached.
	disk *blockdev.Disk
	// needsLink means that the configured device name is absent, or is a link to something else.
	needsLink bool

	point  string // the mount point, with links resolved
	mounts filesystem.Table
	fstab  string

	// signature is the whole disk's, and content that of the device which is or would be mounted.
	signature, content probe.Signature
	// sample is taken only when it could lead to a format.
	sample *probe.Sample
	intent string
	// uuidShared means that another disk has the same filesystem UUID. Only Xen needs to know.
	uuidShared bool

	// top is nil unless the volume is on its mount point.
	top      *topDirectory
	owner    filesystem.IDs
	ownerErr error
}

type topDirectory struct {
	stamp string
	owner filesystem.IDs
	mode  uint32
	// size is 0 if it is unknown.
	size int64
	// unlabelled means a new filesystem on a system with SELinux tools.
	unlabelled bool
}

// devices lists the disk and its partitions.
func (o observation) devices() []blockdev.Device {
	if o.disk == nil {
		return nil
	}
	return append([]blockdev.Device{o.disk.Device}, o.disk.Partitions...)
}

// owns reports whether a mount is of this volume.
func (o observation) owns(mounted filesystem.Mounted) bool {
	return slices.ContainsFunc(o.devices(), func(d blockdev.Device) bool { return d.Number == mounted.Device })
}

// placed returns the device of this volume that is on the mount point, if there is one.
func (o observation) placed() (blockdev.Device, bool) {
	for _, device := range o.devices() {
		if mounted := o.mounts.At(o.point); mounted != nil && mounted.Device == device.Number && mounted.Whole {
			return device, true
		}
	}
	return blockdev.Device{}, false
}

func (m *Manager) observe(ctx context.Context, c *claim) (seen observation, err error) {
	seen = observation{id: c.id, instance: m.InstanceID, nodeID: m.NodeID, record: c.record}
	if c.disk != "" {
		disk, err := blockdev.Load(c.disk, c.id)
		if err != nil {
			return seen, err
		}
		seen.disk, seen.needsLink = &disk, needsLink(c.Device, disk.Path)
	}
	if seen.mounts, err = filesystem.Mounts(); err != nil {
		return seen, err
	}
	if c.Mount == "" {
		// A disk that is new to us and yet mounted may be the root volume.
		if c.record == nil && c.LastID != c.id && slices.ContainsFunc(seen.mounts, seen.owns) {
			err = m.describe(ctx, c)
		}
		return seen, err
	}
	seen.point = filesystem.Resolve(c.Mount)
	seen.owner.UID, seen.owner.GID, seen.ownerErr = c.Owner.Lookup()
	if seen.fstab, err = fstab.Read(); err != nil || seen.disk == nil {
		return seen, err
	}
	seen.intent = m.Intents.Intent(c.id)
	if device, ok := seen.placed(); ok {
		err = seen.readMounted(ctx, device)
	} else {
		err = seen.readDisk(ctx)
	}
	if err == nil && seen.sample != nil && c.record == nil {
		err = m.describe(ctx, c)
		seen.record = c.record
	}
	return seen, err
}

func needsLink(name, disk string) bool {
	if info, err := os.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink == 0 {
		return false
	}
	return filesystem.Resolve(name) != disk
}

// describe gets the record of a volume that was found without EC2.
func (m *Manager) describe(ctx context.Context, c *claim) error {
	return m.patiently(ctx, func() error {
		matches, err := m.find(ctx, claims{c})
		if err != nil {
			return err
		}
		if len(matches[0]) == 0 {
			return poll.Pending("EC2 to list %s", c.id)
		}
		return m.choose(c, matches[0])
	})
}

func (o *observation) readDisk(ctx context.Context) (err error) {
	if o.signature, err = probe.Identify(ctx, o.disk.Path); err != nil {
		return err
	}
	o.content = o.signature
	if o.signature.Type == "" && o.signature.Table != "" && len(o.disk.Partitions) == 1 {
		if o.content, err = probe.Identify(ctx, o.disk.Partitions[0].Path); err != nil {
			return err
		}
	}
	ownXFS := o.intent != "" && o.signature.Type == "xfs" && o.signature.UUID == o.intent
	if !o.signature.IsNothing() && !ownXFS {
		return nil
	}
	node, err := os.Open(o.disk.Path)
	if err != nil {
		return err
	}
	defer node.Close()
	sample, err := probe.Take(node, o.disk.Size)
	if err != nil {
		return fmt.Errorf("%s cannot be read, so nothing was written to it; check the volume's status in EC2: %w", o.disk.Path, err)
	}
	o.sample = &sample
	return nil
}

func (o *observation) readMounted(ctx context.Context, device blockdev.Device) error {
	dir, err := filesystem.OpenTop(o.point, device.Number)
	if err != nil {
		return err
	}
	defer dir.Close()
	o.top, o.content.Type = &topDirectory{}, o.mounts.At(o.point).Type
	if o.top.stamp, err = dir.Stamp(); err != nil {
		return err
	}
	if o.top.owner, o.top.mode, err = dir.Stat(); err != nil {
		return err
	}
	o.top.size, _ = filesystem.Size(device.Path, o.point, o.content.Type) // not knowing only means not growing
	if o.top.stamp == "" && tool.Exists("restorecon") {
		if o.top.unlabelled, err = filesystem.IsEmpty(o.point, nil); err != nil {
			return err
		}
	}
	if device.ByID == "" {
		return o.readUUID(ctx, device)
	}
	return nil
}

// readUUID learns whether fstab can name a Xen disk by its filesystem's UUID.
func (o *observation) readUUID(ctx context.Context, device blockdev.Device) error {
	signature, err := probe.Identify(ctx, device.Path)
	if err != nil {
		return err
	}
	o.content.UUID = signature.UUID
	for _, name := range blockdev.Names() {
		other, err := blockdev.Load(name, "")
		if err != nil {
			continue // such as an unused loop device
		}
		o.uuidShared = o.uuidShared || slices.ContainsFunc(append(other.Partitions, other.Device), func(d blockdev.Device) bool {
			if d.Number == device.Number {
				return false
			}
			found, err := probe.Identify(ctx, d.Path)
			return err == nil && found.UUID == signature.UUID
		})
	}
	return nil
}
