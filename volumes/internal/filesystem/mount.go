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

	"golang.org/x/sys/unix"

	"nodeagent/internal/safepath"
	"nodeagent/volumes/tool"
)

// Below reports whether path lies strictly inside dir.
func Below(path, dir string) bool {
	return path != dir && strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Resolve gives a path as the mount table would, following every link, even one whose target does not
// exist yet. Its result is good for comparing. To act on a path, use safepath.
func Resolve(path string) string {
	const maxLinks = 40 // as in the kernel
	resolved, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil || links == maxLinks {
			resolved = next
			continue
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		links, rest = links+1, append(strings.Split(target, "/"), rest...)
	}
	return resolved
}

// Target names an open directory to another program: by its path if only root can change where that
// leads, and otherwise by its descriptor.
func Target(dir *os.File) string {
	if onlyRootCanMove(dir.Name()) {
		return dir.Name()
	}
	self, _ := os.Readlink("/proc/self") // without /proc, the mount fails
	return fmt.Sprintf("/proc/%s/fd/%d/.", self, dir.Fd())
}

func onlyRootCanMove(path string) bool {
	if path == "/" {
		return true
	}
	var parent unix.Stat_t
	return onlyRootCanMove(filepath.Dir(path)) && unix.Lstat(filepath.Dir(path), &parent) == nil && parent.Uid == 0 && parent.Mode&0o022 == 0
}

// damageSigns are how mount reports the kernel's EFSCORRUPTED and EFSBADCRC, and the EIO of a log that makes no sense.
var damageSigns = []string{"Structure needs cleaning", "Bad message", "can't read superblock", "Input/output error"}

// Mount mounts a device on an existing directory, given as Target names it.
func Mount(ctx context.Context, device, target, kind, options string) error {
	args := []string{"-t", kind, "-o", options, device, target}
	if Below(target, "/proc") {
		args = append([]string{"--no-canonicalize"}, args...)
	}
	_, err := tool.Run(ctx, "mount", args...)
	if failure, ok := errors.AsType[*tool.Error](err); ok && slices.ContainsFunc(damageSigns, func(sign string) bool { return strings.Contains(failure.Output, sign) }) {
		return fmt.Errorf("%w: %w", ErrNeedsRepair, err)
	}
	return err
}

// Remount brings back a mount that was just unmounted.
func Remount(ctx context.Context, device string, was Mounted, options Options) error {
	table, err := Mounts()
	if err != nil {
		return err
	}
	target := was.Point
	if !table.HasTrigger(target) {
		dir, err := safepath.OpenDir(target, false)
		if err != nil {
			return err
		}
		defer dir.Close()
		target = Target(dir)
	}
	return Mount(ctx, device, target, was.Type, options.For(was.Type))
}

// Unmount takes a resolved mount point. It is never lazy and never forced.
func Unmount(point string) error {
	target := point
	parent, err := safepath.OpenDir(filepath.Dir(point), false)
	if err == nil {
		defer parent.Close()
		target = fmt.Sprintf("/proc/self/fd/%d/%s", parent.Fd(), filepath.Base(point))
	} else if !errors.Is(err, unix.EIO) { // a dead filesystem opens no directory, and lets nobody move one
		return err
	}
	if err := unix.Unmount(target, noFollowUnmount); err != nil {
		return &os.PathError{Op: "unmount", Path: point, Err: err}
	}
	return nil
}

// IsEmpty reports whether a filesystem holds nothing but lost+found and the given paths.
func IsEmpty(point string, except []string) (bool, error) {
	return holdsOnly(point, append([]string{filepath.Join(point, "lost+found")}, except...))
}

// holdsOnly reports whether dir holds nothing but the given paths and the directories leading to them.
func holdsOnly(dir string, paths []string) (bool, error) {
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
		if only, err := holdsOnly(path, paths); !only {
			return false, err
		}
	}
	return true, nil
}
