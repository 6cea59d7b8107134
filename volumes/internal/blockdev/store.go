package blockdev

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

const storeModel = "Amazon EC2 NVMe Instance Storage"

// StoreDisks returns the kernel names of the instance store's disks, in the order of their serials.
func StoreDisks() []string {
	names := slices.DeleteFunc(Names(), func(name string) bool {
		return Serial(name) == "" || attribute(name, "device/model") != storeModel
	})
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(Serial(a), Serial(b)) })
	return names
}

// Serial returns an NVMe disk's serial, or "".
func Serial(name string) string {
	// NVMe multipath lists each path as a hidden twin of the disk.
	if !strings.HasPrefix(name, "nvme") || attribute(name, "hidden") == "1" {
		return ""
	}
	return attribute(name, "device/serial")
}

// Holders returns the kernel names of the arrays and mapped devices that are built on a disk.
func Holders(name string) []string { return entryNames(filepath.Join(sysBlock, name, "holders")) }

// Whole returns the one device that disks make up: the disk itself, or the running array that
// holds them all. It returns "" if there is none.
func Whole(disks []string) string {
	switch len(disks) {
	case 0:
		return ""
	case 1:
		return disks[0]
	}
	for _, holder := range Holders(disks[0]) {
		lacksOne := slices.ContainsFunc(disks, func(disk string) bool { return !slices.Contains(Holders(disk), holder) })
		if strings.HasPrefix(holder, "md") && size(holder) > 0 && !lacksOne {
			return holder
		}
	}
	return ""
}
