package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const stampAttribute = "trusted.nodeagent.node_id"

// IDs is an owner. As for chown, -1 leaves that id alone.
type IDs struct{ UID, GID int }

// Top is the open top directory of a mounted filesystem. Holding it keeps the filesystem mounted,
// so that nothing done through it can land on the directory underneath.
type Top struct {
	root *os.Root
	dir  *os.File
}

// OpenTop opens a mount point, and confirms that device is mounted there.
func OpenTop(point string, device uint64) (*Top, error) {
	root, err := os.OpenRoot(point)
	if err != nil {
		return nil, err
	}
	dir, err := root.Open(".")
	if err != nil {
		root.Close()
		return nil, err
	}
	top := &Top{root, dir}
	table, err := Mounts()
	if mounted := table.At(point); err == nil && (mounted == nil || mounted.Device != device) {
		err = fmt.Errorf("%s is no longer mounted", point)
	}
	if err != nil {
		top.Close()
		return nil, err
	}
	return top, nil
}

// Close lets the filesystem be unmounted again.
func (t *Top) Close() {
	t.dir.Close()
	t.root.Close()
}

// Stamp returns the node_id recorded on the filesystem, or "".
func (t *Top) Stamp() (string, error) {
	value := make([]byte, 4096)
	n, err := unix.Fgetxattr(int(t.dir.Fd()), stampAttribute, value)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return "", nil
	} else if err != nil {
		return "", &os.PathError{Op: "read the stamp of", Path: t.root.Name(), Err: err}
	}
	return string(value[:n]), nil
}

// SetStamp records node_id on the filesystem.
func (t *Top) SetStamp(nodeID string) error {
	if err := unix.Fsetxattr(int(t.dir.Fd()), stampAttribute, []byte(nodeID), 0); err != nil {
		return err
	}
	return t.dir.Sync()
}

// Stat returns the top directory's owner and its mode as chmod numbers it.
func (t *Top) Stat() (IDs, uint32, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(t.dir.Fd()), &stat); err != nil {
		return IDs{}, 0, &os.PathError{Op: "stat", Path: t.root.Name(), Err: err}
	}
	return IDs{int(stat.Uid), int(stat.Gid)}, uint32(stat.Mode) & 0o7777, nil //nolint:unconvert // narrower on macOS
}

// Chmod sets the top directory's mode.
func (t *Top) Chmod(mode uint32) error { return unix.Fchmod(int(t.dir.Fd()), mode) }

// Own gives new ids to whatever has the top directory's present ones. The top directory goes last,
// so that an interrupted walk is taken up again. It follows no link and enters no other mount.
func (t *Top) Own(ctx context.Context, to IDs) error {
	from, _, err := t.Stat()
	if err != nil {
		return err
	}
	table, err := Mounts()
	if err != nil {
		return err
	}
	if err := (move{from, to, table}).walk(ctx, t.root, t.root.Name()); err != nil {
		return err
	}
	return t.dir.Chown(to.UID, to.GID)
}

type move struct {
	from, to IDs
	mounts   Table
}

func (m move) walk(ctx context.Context, dir *os.Root, path string) error {
	listing, err := dir.Open(".")
	if err != nil {
		return err
	}
	defer listing.Close()
	for ctx.Err() == nil {
		names, err := listing.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := m.visit(ctx, dir, name, filepath.Join(path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return context.Cause(ctx)
}

func (m move) visit(ctx context.Context, dir *os.Root, name, path string) error {
	if m.mounts.At(path) != nil {
		return nil
	}
	info, err := dir.Lstat(name)
	if err != nil {
		return err
	}
	if info.IsDir() {
		child, err := dir.OpenRoot(name)
		if err != nil {
			return err
		}
		defer child.Close()
		if err := m.walk(ctx, child, path); err != nil {
			return err
		}
	}
	stat, ids := info.Sys().(*syscall.Stat_t), IDs{-1, -1}
	if int(stat.Uid) == m.from.UID && m.from.UID != m.to.UID {
		ids.UID = m.to.UID
	}
	if int(stat.Gid) == m.from.GID && m.from.GID != m.to.GID {
		ids.GID = m.to.GID
	}
	if ids == (IDs{-1, -1}) {
		return nil
	}
	// Root gets EPERM only from what is immutable, such as the bare mount point of a nested volume.
	if err := dir.Lchown(name, ids.UID, ids.GID); err != nil && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
