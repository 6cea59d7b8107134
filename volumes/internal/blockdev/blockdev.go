// Package blockdev finds disks in sysfs.
package blockdev

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	sysBlock   = "/sys/block"
	sectorSize = 512 // sysfs counts in these, whatever the disk's own
)

// Device is a whole disk or a partition.
type Device struct {
	Path   string
	Number uint64
	Size   int64
	// ByID is udev's link to an NVMe device. It goes into fstab, and is never followed here.
	ByID string
}

// Disk is a whole disk.
type Disk struct {
	Device
	Partitions []Device
}

// Names lists the kernel's disks.
func Names() []string { return entryNames(sysBlock) }

func entryNames(dir string) []string {
	entries, _ := os.ReadDir(dir) // a disk that has gone, or has not come yet, has none
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// BySerial maps the id of each EBS volume on NVMe to its kernel name. It is empty on Xen.
func BySerial() map[string]string {
	disks := map[string]string{}
	for _, name := range Names() {
		if id := VolumeID(name); id != "" {
			disks[id] = name
		}
	}
	return disks
}

// VolumeID returns the id of the EBS volume that an NVMe disk is, or "".
func VolumeID(name string) string {
	digits, ok := strings.CutPrefix(Serial(name), "vol")
	if !ok {
		return ""
	}
	return "vol-" + strings.TrimPrefix(digits, "-")
}

// BySlot returns the kernel name of the Xen disk in an attachment slot, or "".
func BySlot(slot string) string {
	for _, name := range []string{"xvd" + slot, "sd" + slot} {
		if attribute(name, "dev") != "" {
			return name
		}
	}
	return ""
}

// StableName returns udev's link for an NVMe disk, or "".
func StableName(name string) string {
	serial := Serial(name)
	if serial == "" {
		return ""
	}
	return "/dev/disk/by-id/nvme-" + strings.ReplaceAll(attribute(name, "device/model"), " ", "_") + "_" + serial
}

// Generation differs each time that a disk is plugged in, within one boot.
func Generation(name string) string {
	var dir unix.Stat_t
	_ = unix.Stat(filepath.Join(sysBlock, name), &dir) // a disk that has gone matches no earlier one
	return fmt.Sprintln(name, dir.Ino, attribute(name, "diskseq"))
}

// Load describes a disk, having confirmed that its nodes are the devices that sysfs lists.
func Load(name string) (Disk, error) {
	// The kernel scans a new disk's partitions before it lets the first open return.
	node, err := os.Open("/dev/" + name)
	if err != nil {
		return Disk{}, err
	}
	defer node.Close()
	devices := List(name)
	if len(devices) == 0 {
		return Disk{}, fmt.Errorf("sysfs does not list /dev/%s", name)
	}
	for _, device := range devices {
		if err := device.confirm(); err != nil {
			return Disk{}, err
		}
	}
	return Disk{devices[0], devices[1:]}, nil
}

func (d Device) confirm() error {
	if d.Size == 0 {
		return fmt.Errorf("the kernel gives no size for %s", d.Path)
	}
	var node unix.Stat_t
	if err := unix.Stat(d.Path, &node); err != nil {
		return &os.PathError{Op: "stat", Path: d.Path, Err: err}
	}
	if node.Mode&unix.S_IFMT != unix.S_IFBLK || uint64(node.Rdev) != d.Number { //nolint:unconvert // narrower on macOS
		return fmt.Errorf("%s is not the device that sysfs lists under that name", d.Path)
	}
	return nil
}

// Devices is a disk, then its partitions.
type Devices []Device

func (d Disk) Devices() Devices { return append(Devices{d.Device}, d.Partitions...) }

// List needs no privilege, unlike Load. It is empty if there is no such disk.
func List(name string) Devices {
	if name == "" || number(name) == 0 {
		return nil
	}
	byID := StableName(name)
	devices := Devices{{"/dev/" + name, number(name), size(name), byID}}
	markers, _ := filepath.Glob(filepath.Join(sysBlock, name, name+"*", "partition")) // the pattern is valid
	for _, marker := range markers {
		dir, link := filepath.Join(name, filepath.Base(filepath.Dir(marker))), ""
		if byID != "" {
			link = byID + "-part" + attribute(dir, "partition")
		}
		devices = append(devices, Device{"/dev/" + filepath.Base(dir), number(dir), size(dir), link})
	}
	return devices
}

// Find returns the device with a number.
func (all Devices) Find(number uint64) (Device, bool) {
	for _, device := range all {
		if device.Number == number {
			return device, true
		}
	}
	return Device{}, false
}

// Has reports whether one of them has a number.
func (all Devices) Has(number uint64) bool {
	_, found := all.Find(number)
	return found
}

func size(dir string) int64 {
	sectors, _ := strconv.ParseInt(attribute(dir, "size"), 10, 64) // 0 for a disk that has gone
	return sectors * sectorSize
}

func number(dir string) uint64 {
	var major, minor uint32
	if _, err := fmt.Sscanf(attribute(dir, "dev"), "%d:%d", &major, &minor); err != nil {
		return 0
	}
	return unix.Mkdev(major, minor)
}

// attribute reads as empty when absent: disks come and go while sysfs is being read.
func attribute(dir, name string) string {
	value, _ := os.ReadFile(filepath.Join(sysBlock, dir, name))
	return strings.TrimSpace(string(value))
}

// Claimed reports whether a mount in any namespace, LVM, mkfs or fsck holds the device.
func Claimed(path string) bool {
	node, err := os.OpenFile(path, os.O_RDONLY|unix.O_EXCL, 0)
	if err == nil {
		node.Close()
	}
	return errors.Is(err, unix.EBUSY)
}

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
