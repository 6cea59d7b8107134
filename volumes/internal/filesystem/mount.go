package filesystem

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"nodeagent/volumes/tool"
)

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
	if err := unix.Unmount(point, noFollowUnmount); err != nil {
		return &os.PathError{Op: "unmount", Path: point, Err: err}
	}
	return nil
}

// IsEmpty reports whether a filesystem holds nothing but lost+found and the given paths.
func IsEmpty(point string, except []string) (bool, error) {
	return HoldsOnly(point, append([]string{filepath.Join(point, "lost+found")}, except...))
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
