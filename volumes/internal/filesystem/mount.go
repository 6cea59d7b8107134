package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"nodeagent/volumes/tool"
)

// Mounted is one line of the kernel's mount table.
type Mounted struct {
	Point, Source, Type string
	Device              uint64
	// Whole is false for a bind mount of a subdirectory.
	Whole    bool
	ReadOnly bool
}

// Table is the mount table, in the order of mounting.
type Table []Mounted

// Mounts reads the mount table.
func Mounts() (Table, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	table := make(Table, len(infos))
	for i, info := range infos {
		table[i] = Mounted{
			Point: info.Mountpoint, Source: info.Source, Type: info.FSType,
			Device:   unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
			Whole:    info.Root == "/",
			ReadOnly: strings.HasPrefix(info.Options, "ro") || strings.HasPrefix(info.VFSOptions, "ro"),
		}
		// btrfs reports a made-up device number.
		var source unix.Stat_t
		if info.FSType == "btrfs" && unix.Stat(info.Source, &source) == nil {
			table[i].Device = source.Rdev
		}
	}
	return table, nil
}

// At returns the topmost mount on a point, or nil.
func (t Table) At(point string) *Mounted {
	for i := len(t) - 1; i >= 0; i-- {
		if t[i].Point == point {
			return &t[i]
		}
	}
	return nil
}

// Below reports whether path lies strictly inside dir.
func Below(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Resolve follows the links in as much of a path as exists, giving it as the mount table would.
func Resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Resolve(parent), filepath.Base(path))
	}
	return path
}

// Mount mounts a device on an existing directory.
func Mount(ctx context.Context, device, point, kind, options string) error {
	_, err := tool.Run(ctx, "mount", "-t", kind, "-o", options, device, point)
	return err
}

// Unmount is never lazy and never forced.
func Unmount(point string) error {
	if err := unix.Unmount(point, 0); err != nil {
		return &os.PathError{Op: "unmount", Path: point, Err: err}
	}
	return nil
}

const immutableFlag = 0x10 // FS_IMMUTABLE_FL

// Seal makes a bare mount point immutable, so that nothing can be written there without the disk.
func Seal(point string) error {
	dir, err := os.Open(point)
	if err != nil {
		return err
	}
	defer dir.Close()
	// If systemd mounted the volume a moment ago, dir is the volume itself and must stay writable.
	if mounted, err := mountinfo.Mounted(point); err != nil || mounted {
		return err
	}
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	if err != nil || flags&immutableFlag != 0 {
		return err
	}
	return unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutableFlag))
}

// HoldsOnly reports whether dir holds nothing but the given paths and the directories leading to them.
func HoldsOnly(dir string, paths []string) (bool, error) {
	listing, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer listing.Close()
	// One entry more than there are paths settles it, however large the directory.
	entries, err := listing.ReadDir(len(paths) + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if slices.Contains(paths, path) {
			continue
		}
		if !entry.IsDir() || !slices.ContainsFunc(paths, func(p string) bool { return Below(p, path) }) {
			return false, nil
		}
		if only, err := HoldsOnly(path, paths); !only {
			return false, err
		}
	}
	return true, nil
}
