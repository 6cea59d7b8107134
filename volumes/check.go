package volumes

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"nodeagent/volumes/internal/blockdev"
	"nodeagent/volumes/internal/filesystem"
)

// Place is a volume that was once ready, and where it belongs.
type Place struct {
	Ready
	Mount string
}

// Usage is where a volume is now.
type Usage struct {
	// Disk is empty if the volume is not attached.
	Disk string
	// Mounted means that it is on its mount point and answers. The rest is set only then.
	Mounted    bool
	Filesystem string
	Used, Size uint64
	// Empty means that it holds nothing but lost+found, other volumes' mount points and the agent's files.
	Empty bool
}

// Inspect looks at each place. It needs no network.
func Inspect(places []Place, agentFiles []string) ([]Usage, error) {
	mounts, err := filesystem.Mounts()
	if err != nil {
		return nil, err
	}
	var ours []string
	for _, place := range places {
		ours = append(ours, filesystem.Resolve(place.Mount))
	}
	for _, path := range agentFiles {
		ours = append(ours, filesystem.Resolve(path))
	}
	here, usages := blockdev.BySerial(), make([]Usage, len(places))
	for i, place := range places {
		name, point, usage := here[place.ID], ours[i], &usages[i]
		if lastName := filepath.Base(place.Disk); place.Disk != "" && !strings.HasPrefix(lastName, "nvme") {
			name = lastName // Xen names follow the attachment, and so survive a reboot
		}
		nodes := blockdev.List(name)
		if len(nodes) == 0 {
			continue
		}
		usage.Disk = "/dev/" + name
		var top unix.Stat_t // stat fails on a filesystem that has shut down
		var space unix.Statfs_t
		mounted := mounts.At(point)
		if mounted == nil || nodes.Path(mounted.Device) == "" || unix.Stat(point, &top) != nil || unix.Statfs(point, &space) != nil {
			continue
		}
		usage.Mounted, usage.Filesystem = true, mounted.Type
		usage.Used, usage.Size = (space.Blocks-space.Bfree)*uint64(space.Frsize), space.Blocks*uint64(space.Frsize)
		usage.Empty, _ = isEmpty(point, ours) // what cannot be listed is not known to be empty
	}
	return usages, nil
}

func isEmpty(point string, except []string) (bool, error) {
	return filesystem.HoldsOnly(point, append([]string{filepath.Join(point, "lost+found")}, except...))
}
