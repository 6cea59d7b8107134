// Package blockdev finds the kernel's device for an EBS volume, in sysfs.
package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
func Names() []string {
	entries, _ := os.ReadDir(sysBlock) // no listing means no disks yet, and callers wait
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
		if id := volumeID(name); id != "" {
			disks[id] = name
		}
	}
	return disks
}

func volumeID(name string) string {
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

// Load describes a disk, having confirmed that its node opens and, on NVMe, that it still is volume id.
func Load(name, id string) (Disk, error) {
	var byID string
	if strings.HasPrefix(name, "nvme") {
		if volumeID(name) != id {
			return Disk{}, fmt.Errorf("/dev/%s no longer has the serial of %s; was the volume detached?", name, id)
		}
		model := strings.ReplaceAll(attribute(name, "device/model"), " ", "_")
		byID = "/dev/disk/by-id/nvme-" + model + "_" + attribute(name, "device/serial")
	}
	// The kernel scans a new disk's partitions before it lets the first open return.
	node, err := os.Open("/dev/" + name)
	if err != nil {
		return Disk{}, err
	}
	defer node.Close()
	whole, err := load(name, byID)
	if err != nil {
		return Disk{}, err
	}
	disk := Disk{Device: whole}
	markers, _ := filepath.Glob(filepath.Join(sysBlock, name, name+"*", "partition")) // the pattern is valid
	for _, marker := range markers {
		dir, link := filepath.Join(name, filepath.Base(filepath.Dir(marker))), ""
		if byID != "" {
			link = byID + "-part" + attribute(dir, "partition")
		}
		partition, err := load(dir, link)
		if err != nil {
			return Disk{}, err
		}
		disk.Partitions = append(disk.Partitions, partition)
	}
	return disk, nil
}

func load(dir, byID string) (Device, error) {
	device := Device{Path: "/dev/" + filepath.Base(dir), Number: number(dir), Size: size(dir), ByID: byID}
	if device.Size == 0 {
		return Device{}, fmt.Errorf("the kernel gives no size for %s", device.Path)
	}
	var node unix.Stat_t
	if err := unix.Stat(device.Path, &node); err != nil {
		return Device{}, &os.PathError{Op: "stat", Path: device.Path, Err: err}
	}
	if node.Mode&unix.S_IFMT != unix.S_IFBLK || uint64(node.Rdev) != device.Number { //nolint:unconvert // narrower on macOS
		return Device{}, fmt.Errorf("%s is not the device that sysfs lists under that name", device.Path)
	}
	return device, nil
}

// Node is a disk or a partition as sysfs lists it.
type Node struct {
	Path   string
	Number uint64
	Size   int64
}

// Nodes is a disk, then its partitions.
type Nodes []Node

// List needs no privilege, unlike Load. It is empty if there is no such disk.
func List(name string) (nodes Nodes) {
	if name == "" {
		return nil
	}
	files, _ := filepath.Glob(filepath.Join(sysBlock, name, name+"*", "dev")) // the pattern is valid
	dirs := []string{name}
	for _, file := range files {
		dirs = append(dirs, filepath.Join(name, filepath.Base(filepath.Dir(file))))
	}
	for _, dir := range dirs {
		if n := number(dir); n != 0 {
			nodes = append(nodes, Node{"/dev/" + filepath.Base(dir), n, size(dir)})
		}
	}
	return nodes
}

// Path returns the path of the node with a device number, or "".
func (nodes Nodes) Path(number uint64) string {
	for _, node := range nodes {
		if node.Number == number {
			return node.Path
		}
	}
	return ""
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
