package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"nodeagent/internal/problem"
)

// maxWriteWait is how long a writer may keep the next one waiting. A write takes milliseconds.
const maxWriteWait = time.Second

// ErrDamaged marks a file that cannot be understood. The value that comes with it is empty, and safe to use.
var ErrDamaged = errors.New("the state file is damaged")

// File is a JSON file that agents share. It is only ever replaced whole, so reading needs no lock.
// Anyone may read it, so it holds no secret.
type File[T any] struct {
	store   Store
	name    string
	durable bool
}

// Durable returns a file on the root disk. While that disk takes no writes, a copy in RunDir stands in.
func Durable[T any](s Store, name string) File[T] { return File[T]{s, name, true} }

// PerBoot returns a file that a reboot removes, and that costs the root disk nothing.
func PerBoot[T any](s Store, name string) File[T] { return File[T]{s, name, false} }

func (f File[T]) diskPath() string { return filepath.Join(f.store.Dir, f.name+".json") }
func (f File[T]) runPath() string  { return filepath.Join(f.store.RunDir, f.name+".json") }

// Read returns the zero value if there is no file.
func (f File[T]) Read() (T, error) {
	value, _, _, err := f.load()
	return value, err
}

func (f File[T]) load() (value T, data []byte, path string, err error) {
	path = f.runPath()
	data, err = os.ReadFile(path)
	if f.durable && absent(err) {
		path = f.diskPath()
		data, err = os.ReadFile(path)
	}
	if absent(err) {
		return value, nil, "", nil
	} else if err != nil {
		return value, nil, path, problem.New("the node's state cannot be read, and is left as it is: %w", err).
			WithRemedy("check the file's owner, mode and label, and look in `dmesg` for a disk error")
	}
	var decoded T
	if err := json.Unmarshal(data, &decoded); err != nil {
		return value, nil, path, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return decoded, data, path, nil
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// Update applies change, which may be called more than once. A file that cannot be read is left alone. Any other error
// from a durable file means that the change will not survive a reboot, though it is seen until then.
func (f File[T]) Update(change func(*T)) error { return f.update(change, true) }

// UpdateOnDisk is Update for a change that must survive a reboot, or else not happen.
func (f File[T]) UpdateOnDisk(change func(*T)) error { return f.update(change, false) }

func (f File[T]) update(change func(*T), mayUseRunDir bool) error {
	// The wait grows, so that two slow writers do not take the lock from each other for ever.
	for maxWait := maxWriteWait; ; maxWait *= 2 {
		lock, err := f.store.Lease(context.Background(), f.name, maxWait)
		if err != nil {
			return err
		}
		if lock.taken {
			f.removePending()
		}
		err = f.rewrite(lock, change, mayUseRunDir)
		lost := !lock.Held()
		lock.Release()
		if err == nil || !lost {
			return err
		}
	}
}

// removePending keeps the writer that has lost the lock from renaming its older text into place when it wakes.
func (f File[T]) removePending() {
	for _, dir := range []string{f.store.RunDir, f.store.Dir} {
		pending, _ := filepath.Glob(filepath.Join(dir, "."+f.name+".json*"))
		for _, path := range pending {
			_ = os.Remove(path) // a disk that refuses this refuses the rename too
		}
	}
}

func (f File[T]) rewrite(lock Lease, change func(*T), mayUseRunDir bool) error {
	value, stored, path, err := f.load()
	if errors.Is(err, ErrDamaged) {
		err = os.Rename(path, path+".damaged")
	} else if err != nil {
		return err
	}
	before, _ := json.Marshal(value) // these structs have nothing that could fail to encode
	change(&value)
	after, _ := json.Marshal(value)
	inRunDir := f.durable && path == f.runPath()
	if bytes.Equal(before, after) && err == nil && !inRunDir {
		return nil
	}
	var text bytes.Buffer
	if err := json.Indent(&text, keepUnknownKeys(stored, before, after), "", "  "); err != nil {
		return err
	}
	text.WriteByte('\n')
	defer notifyChange()
	if !f.durable {
		return replace(lock, f.runPath(), text.Bytes())
	}
	// A damaged file that could not be put aside is not written over.
	if err == nil {
		err = f.saveOnDisk(lock, text.Bytes())
	}
	if err != nil && mayUseRunDir {
		err = errors.Join(err, replace(lock, f.runPath(), text.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", f.diskPath(), err)
	}
	return nil
}

func (f File[T]) saveOnDisk(lock Lease, text []byte) error {
	if err := replace(lock, f.diskPath(), text); err != nil {
		return err
	}
	// The rename must be on disk too, or a power cut could bring back a cleared intent.
	if err := SyncDir(f.store.Dir); err != nil {
		return err
	}
	if err := os.Remove(f.runPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SyncDir puts a directory's entries on disk.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func replace(lock Lease, path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o644), renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer pending.Cleanup()
	// Whoever takes the lock after this look finds the pending file, and removes it.
	if !lock.Held() {
		return errors.New("another nodeagent has taken the lock")
	}
	if _, err := pending.Write(text); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
