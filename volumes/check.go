package volumes

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"nodeagent/internal/problem"
	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
	"nodeagent/volumes/internal/liveness"
)

// Place is a volume that was once ready, and where it belongs.
type Place struct {
	Ready
	Mount string
	// ReadOnly means that the config asks for that.
	ReadOnly bool
}

// Condition says whether a volume works.
type Condition string

// The conditions. A node can still enter service with a full volume, but not with the other faults.
const (
	Working  Condition = liveness.Working
	Missing  Condition = liveness.Missing
	Dead     Condition = liveness.Dead
	ReadOnly Condition = liveness.ReadOnly
	Full     Condition = liveness.Full
)

// Usage is where a volume is now, and whether it works.
type Usage struct {
	Condition Condition
	// Problem explains any condition but Working, with a remedy.
	Problem error
	// Disk is empty if the volume is not attached.
	Disk string
	// Mounted means that it is on its mount point and answers. The rest is set only then.
	Mounted    bool
	Filesystem string
	Used, Size uint64
	// Available is the bytes that an ordinary user can still write.
	Available, FreeInodes uint64
	// Growable means that Manager.Grow has work to do. Only root can tell.
	Growable bool
	// Empty means that it holds nothing but lost+found, other volumes' mount points and the agent's files.
	// Only Inspect sets it.
	Empty bool
}

// Check asks the kernel whether each volume works now. It needs no network and no privilege, runs no
// program and writes nothing. It looks at all volumes side by side, and takes one that hangs for dead.
func Check(places []Place) ([]Usage, error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	here, usages := blockdev.BySerial(), make([]Usage, len(places))
	var looks sync.WaitGroup
	for i, place := range places {
		looks.Go(func() {
			disk := blockdev.List(place.kernelName(here))
			usages[i] = usageOf(disk, place.look(disk, mounts))
		})
	}
	looks.Wait()
	return usages, nil
}

// Inspect is Check, and also finds out which volumes are empty.
func Inspect(places []Place, agentFiles []string) ([]Usage, error) {
	usages, err := Check(places)
	if err != nil || !slices.ContainsFunc(usages, func(u Usage) bool { return u.Mounted }) {
		return usages, err
	}
	var ours []string
	for _, place := range places {
		ours = append(ours, filesystem.Resolve(place.Mount))
	}
	for _, path := range agentFiles {
		ours = append(ours, filesystem.Resolve(path))
	}
	for i := range usages {
		if usages[i].Mounted {
			usages[i].Empty, _ = filesystem.IsEmpty(ours[i], ours) // what cannot be listed is not known to be empty
		}
	}
	return usages, nil
}

// Present reports whether the disk is on this instance now. It does not touch the disk.
func (r Ready) Present() bool {
	return len(blockdev.List(Place{Ready: r}.kernelName(blockdev.BySerial()))) > 0
}

// kernelName finds the disk again, given the EBS disks by id. NVMe names change at a reboot.
func (p Place) kernelName(here map[string]string) string {
	switch last := filepath.Base(p.Disk); {
	case p.ID == storeID:
		return blockdev.Whole(blockdev.StoreDisks())
	case p.Disk != "" && !strings.HasPrefix(last, "nvme"):
		return last // Xen names follow the attachment
	}
	return here[p.ID]
}

func (p Place) look(disk blockdev.Devices, mounts filesystem.Table) liveness.Result {
	if len(disk) == 0 {
		return liveness.Result{Condition: liveness.Missing,
			Problem: problem.New("%s is missing: its disk is not attached", cmp.Or(p.Mount, p.ID, "the volume")).WithRemedy("run `nodeagent attach`")}
	}
	return liveness.Look(liveness.Target{Mount: p.Mount, ReadOnly: p.ReadOnly}, disk, mounts)
}

func usageOf(disk blockdev.Devices, live liveness.Result) Usage {
	usage := Usage{
		Condition: Condition(live.Condition), Problem: live.Problem,
		Used: live.Space.Used, Size: live.Space.Size, Available: live.Space.Available, FreeInodes: live.Space.FreeInodes,
	}
	if len(disk) > 0 {
		usage.Disk = disk[0].Path
	}
	if live.Mounted != nil {
		device, _ := disk.Find(live.Mounted.Device)
		usage.Mounted, usage.Filesystem = true, live.Mounted.Type
		usage.Growable = !live.Mounted.ReadOnly && filesystem.CanGrow(live.Extent, device.Size)
	}
	return usage
}

// Grow extends a mounted, working filesystem whose disk has grown. It does nothing else, and calls no AWS API.
func (m *Manager) Grow(ctx context.Context, v Spec, r Ready) (grown bool, err error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return false, err
	}
	place := Place{Ready: r, Mount: v.Mount, ReadOnly: v.ReadOnly()}
	disk := blockdev.List(place.kernelName(blockdev.BySerial()))
	live := place.look(disk, mounts)
	if !usageOf(disk, live).Growable {
		return false, nil
	}
	// Holding the filesystem root keeps it mounted: resize2fs would work on an unmounted disk too.
	root, err := filesystem.OpenRoot(live.Mounted.Point, live.Mounted.Device)
	if err != nil {
		return false, err
	}
	defer root.Close()
	m.waiterFor(v.Name).Log.Infof("grow %s to fill its disk", v.Mount)
	device, _ := disk.Find(live.Mounted.Device)
	err = filesystem.Grow(ctx, device.Path, live.Mounted.Point, live.Mounted.Type)
	return err == nil, err
}
