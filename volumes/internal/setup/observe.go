package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"nodeagent/internal/problem"
	"nodeagent/internal/safepath"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/fstab"
	"nodeagent/volumes/internal/liveness"
	"nodeagent/volumes/internal/probe"
	"nodeagent/volumes/tool"
)

// An observation is everything that plan decides from. Making one changes nothing.
type observation struct {
	history
	// disk is nil until the device is here.
	disk *blockdev.Disk
	// needsLink means that the wanted link is absent, or leads to something else.
	needsLink bool

	point  string // the mount point, with links resolved
	mounts filesystem.Table
	fstab  fstab.Table

	// signature is the whole disk's, and content that of the device which is or would be mounted.
	signature, content probe.Signature
	// sample is taken, and provenance asked for, only when they could lead to a format.
	sample     *probe.Sample
	provenance Provenance
	intent     intent
	// uuidShared means that another disk has the same filesystem UUID. It matters only without a stable name.
	uuidShared bool

	// live is the one volume check, made whenever the mount table lists the device on its mount point.
	live *liveness.Result
	// root is nil unless the mount point leads to the device, and that answers.
	root *rootDirectory
}

type rootDirectory struct {
	stamp string
	owner filesystem.IDs
	mode  uint32
	// unlabelled means a new filesystem on a system with SELinux tools.
	unlabelled bool
}

// mountedFrom returns the device of this disk that a mount is of.
func (o observation) mountedFrom(mounted filesystem.Mounted) (blockdev.Device, bool) {
	if o.disk == nil {
		return blockdev.Device{}, false
	}
	return o.disk.Devices().Find(mounted.Device)
}

func (o observation) owns(mounted filesystem.Mounted) bool {
	_, owned := o.mountedFrom(mounted)
	return owned
}

// load describes the disk, having confirmed that its name has not passed to another.
func (d Device) load() (blockdev.Disk, error) {
	disk, err := blockdev.Load(filepath.Base(d.Path))
	if err == nil && disk.ByID != d.StableName {
		return disk, fmt.Errorf("%s no longer has the serial of %s, so that was probably detached", d.Path, d.ID)
	}
	return disk, err
}

func (j *Job) observe(ctx context.Context) (seen observation, err error) {
	seen.history = j.history
	if j.device.Path != "" {
		disk, err := j.device.load()
		if err != nil {
			return seen, err
		}
		seen.disk, seen.needsLink = &disk, j.spec.Link != "" && needsLink(j.spec.Link, disk.Path)
	}
	if j.spec.Mount == "" {
		return seen, nil
	}
	if seen.mounts, err = filesystem.Mounts(); err != nil {
		return seen, err
	}
	seen.point = filesystem.Resolve(j.spec.Mount)
	if err := j.checkLinks(seen); err != nil {
		return seen, err
	}
	if seen.fstab, err = fstab.Read(); err != nil {
		return seen, err
	}
	if seen.disk == nil {
		seen.provenance, err = j.device.Provenance(ctx)
		return seen, err
	}
	seen.intent = readIntent(j.intents, j.device)
	if slices.ContainsFunc(seen.mounts, func(m filesystem.Mounted) bool { return m.Point == seen.point && m.Whole && seen.owns(m) }) {
		err = seen.readMounted(ctx, j.spec)
		return seen, err
	}
	if err = seen.readDisk(ctx); err == nil && seen.sample != nil {
		seen.provenance, err = j.device.Provenance(ctx)
	}
	return seen, err
}

func needsLink(name, disk string) bool {
	if info, err := os.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink == 0 {
		return false
	}
	return filesystem.Resolve(name) != disk
}

// checkLinks rejects a mount point that is reached through a planted or a dangling link.
func (j *Job) checkLinks(seen observation) error {
	if j.history.mounted {
		return nil
	}
	err := CheckLinks(j.spec.Mount)
	awaitsParent := slices.ContainsFunc(j.spec.OtherMounts, func(other string) bool {
		return filesystem.Below(seen.point, other) && seen.mounts.At(other) == nil
	})
	if awaitsParent && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// CheckLinks returns what is wrong with the links in a mount point's path. It opens nothing if there are none.
func CheckLinks(mount string) error {
	if filesystem.Resolve(mount) == filepath.Clean(mount) {
		return nil
	}
	dir, err := safepath.OpenDir(mount, false)
	if err == nil {
		return dir.Close()
	}
	// Any other error is not about a link: a directory that is yet to be made, or a dead filesystem.
	if _, ofLink := errors.AsType[*problem.Error](err); ofLink {
		return err
	}
	return nil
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
	ownXFS := o.intent.uuid != "" && o.signature.Type == "xfs" && o.signature.UUID == o.intent.uuid
	if !o.signature.IsNothing() && !ownXFS {
		return nil
	}
	sample, err := probe.TakeFrom(o.disk.Path, o.disk.Size)
	o.sample = &sample
	return err
}

func (o *observation) readMounted(ctx context.Context, spec Spec) error {
	live := liveness.Look(liveness.Target{Mount: spec.Mount, ReadOnly: spec.Options.ReadOnly()}, o.disk.Devices(), o.mounts)
	if o.live = &live; live.Mounted == nil {
		return nil
	}
	device, _ := o.mountedFrom(*live.Mounted)
	dir, err := filesystem.OpenRoot(o.point, device.Number)
	if err != nil {
		return err
	}
	defer dir.Close()
	o.root, o.content.Type = &rootDirectory{}, live.Mounted.Type
	if o.root.stamp, err = dir.Stamp(); err != nil {
		return err
	}
	if o.root.owner, o.root.mode, err = dir.Stat(); err != nil {
		return err
	}
	if o.root.stamp == "" && tool.Exists("restorecon") {
		if o.root.unlabelled, err = filesystem.IsEmpty(o.point, nil); err != nil {
			return err
		}
	}
	if spec.Fstab && device.ByID == "" {
		return o.readUUID(ctx, device)
	}
	return nil
}

// readUUID learns whether fstab can name a disk that has no serial by its filesystem's UUID.
func (o *observation) readUUID(ctx context.Context, device blockdev.Device) error {
	signature, err := probe.Identify(ctx, device.Path)
	if err != nil {
		return err
	}
	o.content.UUID = signature.UUID
	for _, name := range blockdev.Names() {
		other, err := blockdev.Load(name)
		if err != nil {
			continue // such as an unused loop device
		}
		for _, d := range other.Devices() {
			if d.Number == device.Number {
				continue
			}
			if found, err := probe.Identify(ctx, d.Path); err == nil && found.UUID == signature.UUID {
				o.uuidShared = true
			}
		}
	}
	return nil
}
