package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Own gives new ids to whatever has the root directory's present ones, but for the files in keep. The
// root goes last, so that an interrupted walk is taken up again. It follows no link and enters no other mount.
func (r *Root) Own(ctx context.Context, to IDs, keep []string) error {
	from, _, err := r.Stat()
	if err != nil {
		return err
	}
	w := ownerWalk{from: from, to: to, mounted: r.mounted, keep: map[inode]bool{}}
	for _, path := range keep {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil {
			w.keep[inodeOf(&stat)] = true
		}
	}
	if err := w.run(ctx, r.dir); err != nil {
		return fmt.Errorf("change the owner of %s: %w", w.path(), err)
	}
	return r.dir.Chown(to.UID, to.GID)
}

type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode {
	return inode{uint64(stat.Dev), stat.Ino} //nolint:unconvert // narrower on macOS
}

// An ownerWalk has one directory open, and climbs back through "..", so that a deep tree costs
// no descriptors and little memory.
type ownerWalk struct {
	from, to IDs
	mounted  Mounted
	keep     map[inode]bool

	dir *os.File
	// levels runs from the root to dir.
	levels []level
}

type level struct {
	name string
	stat unix.Stat_t
	// pending are the subdirectories still to be entered.
	pending []string
}

func (w *ownerWalk) current() *level { return &w.levels[len(w.levels)-1] }

func (w *ownerWalk) path() string {
	names := []string{w.mounted.Point}
	for _, l := range w.levels {
		names = append(names, l.name)
	}
	return filepath.Join(names...)
}

func (w *ownerWalk) run(ctx context.Context, root *os.File) (err error) {
	if w.dir, _, err = openBelow(root, "."); err != nil {
		return err
	}
	defer func() { w.dir.Close() }()
	for err = w.enter(ctx, "."); err == nil; {
		switch here := w.current(); {
		case len(here.pending) > 0:
			name := here.pending[0]
			here.pending = here.pending[1:]
			err = w.enter(ctx, name)
		case len(w.levels) > 1:
			err = w.leave()
		default:
			return nil
		}
	}
	return err
}

func openBelow(parent *os.File, name string) (dir *os.File, stat unix.Stat_t, err error) {
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, stat, err
	}
	dir = os.NewFile(uintptr(fd), name)
	if err := unix.Fstat(fd, &stat); err != nil {
		dir.Close()
		return nil, stat, err
	}
	return dir, stat, nil
}

// enter moves into a subdirectory, changes its files and notes its own subdirectories.
func (w *ownerWalk) enter(ctx context.Context, name string) error {
	dir, stat, err := openBelow(w.dir, name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil // it has gone since it was listed
	} else if err != nil {
		return err
	}
	if id, err := mountID(dir); err != nil || id != w.mounted.ID {
		dir.Close()
		return err
	}
	w.dir.Close()
	w.dir, w.levels = dir, append(w.levels, level{name: name, stat: stat})
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := w.visit(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return context.Cause(ctx)
}

func (w *ownerWalk) visit(name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(int(w.dir.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	here := w.current()
	// Each btrfs subvolume has a device number of its own.
	switch isDir, elsewhere := stat.Mode&unix.S_IFMT == unix.S_IFDIR, stat.Dev != here.stat.Dev; {
	case isDir && (!elsewhere || w.mounted.Type == "btrfs"):
		here.pending = append(here.pending, name)
	case !elsewhere && !w.keep[inodeOf(&stat)]:
		return w.change(name, &stat)
	}
	return nil
}

// leave changes the directory itself, and climbs to its parent.
func (w *ownerWalk) leave() error {
	if err := w.change(".", &w.current().stat); err != nil {
		return err
	}
	parent, stat, err := openBelow(w.dir, "..")
	if err != nil {
		return err
	}
	w.dir.Close()
	w.dir, w.levels = parent, w.levels[:len(w.levels)-1]
	if inodeOf(&stat) != inodeOf(&w.current().stat) {
		return errors.New("a directory was moved meanwhile")
	}
	return nil
}

func (w *ownerWalk) change(name string, stat *unix.Stat_t) error {
	ids := IDs{-1, -1}
	if int(stat.Uid) == w.from.UID && w.from.UID != w.to.UID {
		ids.UID = w.to.UID
	}
	if int(stat.Gid) == w.from.GID && w.from.GID != w.to.GID {
		ids.GID = w.to.GID
	}
	if ids == (IDs{-1, -1}) {
		return nil
	}
	// Root gets EPERM only from what is immutable, such as the bare mount point of a nested volume.
	if err := unix.Fchownat(int(w.dir.Fd()), name, ids.UID, ids.GID, unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.EPERM) {
		return err
	}
	return nil
}
