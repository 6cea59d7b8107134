package filesystem

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mounted is one line of the kernel's mount table.
type Mounted struct {
	ID, Parent          int
	Point, Source, Type string
	Device              uint64
	// Whole is false for a bind mount of a subdirectory.
	Whole    bool
	ReadOnly bool
	// Options are those of the mount, then those of its filesystem.
	Options []string
}

// IsTrigger tells the placeholder that x-systemd.automount leaves on a mount point. It holds no
// files, and opening it makes systemd mount the fstab line.
func (m Mounted) IsTrigger() bool { return m.Type == "autofs" }

// Table is the mount table.
type Table []Mounted

// Mounts reads the mount table.
func Mounts() (Table, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	table := make(Table, len(infos))
	for i, info := range infos {
		options := strings.Split(info.Options+","+info.VFSOptions, ",")
		table[i] = Mounted{
			ID: info.ID, Parent: info.Parent, Point: info.Mountpoint, Source: info.Source, Type: info.FSType,
			Device: unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
			Whole:  info.Root == "/",
			// After an error, newer ext4 refuses writes but goes on saying rw.
			ReadOnly: slices.Contains(options, "ro") || slices.Contains(options, "emergency_ro"),
			Options:  options,
		}
		// btrfs reports a made-up device number, and any of its subvolumes can be the filesystem root.
		var source unix.Stat_t
		if info.FSType == "btrfs" && unix.Stat(info.Source, &source) == nil {
			table[i].Device = uint64(source.Rdev) //nolint:unconvert // narrower on macOS
			table[i].Whole = table[i].Whole || slices.Contains(options, "subvol="+strings.ReplaceAll(info.Root, " ", `\040`))
		}
	}
	return table, nil
}

// Reached returns the mount that a resolved path leads into, or nil. It follows the tree of mounts
// as the kernel does, since the table goes on listing a mount that a later one covers.
func (t Table) Reached(path string) *Mounted {
	listed := map[int]bool{}
	for _, m := range t {
		listed[m.ID] = true
	}
	var current *Mounted
	for {
		var next *Mounted
		for i, m := range t {
			isChild := !listed[m.Parent] || m.Parent == m.ID
			if current != nil {
				// A process keeps its root directory, whatever is mounted over that.
				isChild = m.Parent == current.ID && m.Point != "/"
			}
			if isChild && (m.Point == path || Below(path, m.Point)) && (next == nil || len(m.Point) <= len(next.Point)) {
				next = &t[i]
			}
		}
		if next == nil {
			return current
		}
		current = next
	}
}

// At returns the filesystem whose root a resolved path leads to, or nil.
func (t Table) At(point string) *Mounted {
	if m := t.Reached(point); m != nil && m.Point == point && !m.IsTrigger() {
		return m
	}
	return nil
}

// HasTrigger reports whether a point has an automount placeholder, with or without a mount over it.
func (t Table) HasTrigger(point string) bool {
	return slices.ContainsFunc(t, func(m Mounted) bool { return m.Point == point && m.IsTrigger() })
}
