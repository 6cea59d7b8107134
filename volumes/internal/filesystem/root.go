package filesystem

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const stampAttribute = "trusted.nodeagent.node_id"

// IDs is an owner. As for chown, -1 leaves that id alone.
type IDs struct{ UID, GID int }

// Root is the open root directory of a mounted filesystem. Holding it keeps the filesystem mounted,
// so that nothing done through it can land on the directory underneath.
type Root struct {
	dir     *os.File
	mounted Mounted
}

// OpenRoot opens a resolved mount point, and confirms that what it opened is on device.
func OpenRoot(point string, device uint64) (*Root, error) {
	dir, err := os.OpenFile(point, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	mounted, err := mountOf(dir)
	if err == nil && (mounted.Point != point || mounted.Device != device) {
		err = fmt.Errorf("%s is no longer mounted", point)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return &Root{dir, mounted}, nil
}

// mountOf returns the mount that an open file is in.
func mountOf(file *os.File) (Mounted, error) {
	id, err := mountID(file)
	if err != nil {
		return Mounted{}, err
	}
	table, err := Mounts()
	if err != nil {
		return Mounted{}, err
	}
	if i := slices.IndexFunc(table, func(m Mounted) bool { return m.ID == id }); i >= 0 {
		return table[i], nil
	}
	return Mounted{}, fmt.Errorf("%s is no longer mounted", file.Name())
}

// mountID reads /proc, since statx gives it only from Linux 5.8.
func mountID(file *os.File) (int, error) {
	info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", file.Fd()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(info), "mnt_id:")
	id, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(strings.TrimSpace(id))
}

// Close lets the filesystem be unmounted again.
func (r *Root) Close() { r.dir.Close() }

// Stamp returns the node_id recorded on the filesystem, or "".
func (r *Root) Stamp() (string, error) {
	value := make([]byte, 4096)
	n, err := unix.Fgetxattr(int(r.dir.Fd()), stampAttribute, value)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return "", nil
	} else if err != nil {
		return "", &os.PathError{Op: "read the stamp of", Path: r.dir.Name(), Err: err}
	}
	return string(value[:n]), nil
}

// SetStamp records node_id on the filesystem.
func (r *Root) SetStamp(nodeID string) error {
	if err := unix.Fsetxattr(int(r.dir.Fd()), stampAttribute, []byte(nodeID), 0); err != nil {
		return err
	}
	return r.dir.Sync()
}

// Stat returns the root directory's owner and its mode as chmod numbers it.
func (r *Root) Stat() (IDs, uint32, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(r.dir.Fd()), &stat); err != nil {
		return IDs{}, 0, &os.PathError{Op: "stat", Path: r.dir.Name(), Err: err}
	}
	return IDs{int(stat.Uid), int(stat.Gid)}, uint32(stat.Mode) & 0o7777, nil //nolint:unconvert // narrower on macOS
}

// Chmod sets the root directory's mode.
func (r *Root) Chmod(mode uint32) error { return unix.Fchmod(int(r.dir.Fd()), mode) }
