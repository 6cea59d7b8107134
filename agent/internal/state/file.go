package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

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
	if f.durable && errors.Is(err, fs.ErrNotExist) {
		path = f.diskPath()
		data, err = os.ReadFile(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil, "", nil
	} else if err != nil {
		return value, nil, path, err
	}
	var decoded T
	if err := json.Unmarshal(data, &decoded); err != nil {
		return value, nil, path, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return decoded, data, path, nil
}

// Update applies change. An error from a durable file means that the change will not survive a reboot,
// though it is seen until then.
func (f File[T]) Update(change func(*T)) error { return f.update(change, true) }

// UpdateOnDisk is Update for a change that must survive a reboot, or else not happen.
func (f File[T]) UpdateOnDisk(change func(*T)) error { return f.update(change, false) }

func (f File[T]) update(change func(*T), mayStandIn bool) error {
	lock, err := f.store.openLock(f.name)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	value, stored, path, readErr := f.load()
	if errors.Is(readErr, ErrDamaged) {
		readErr = os.Rename(path, path+".damaged")
	}
	before, _ := json.Marshal(value) // these structs have nothing that could fail to encode
	change(&value)
	after, _ := json.Marshal(value)
	standingIn := f.durable && path == f.runPath()
	if bytes.Equal(before, after) && readErr == nil && !standingIn {
		return nil
	}
	var text bytes.Buffer
	if err := json.Indent(&text, keepUnknownKeys(stored, before, after), "", "  "); err != nil {
		return err
	}
	text.WriteByte('\n')
	if !f.durable {
		return replace(f.runPath(), text.Bytes())
	}
	// A file that could not be read is not written over.
	if err = readErr; err == nil {
		err = f.saveOnDisk(text.Bytes())
	}
	if err != nil && mayStandIn {
		err = errors.Join(err, replace(f.runPath(), text.Bytes()))
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", f.diskPath(), err)
	}
	return nil
}

func (f File[T]) saveOnDisk(text []byte) error {
	if err := replace(f.diskPath(), text); err != nil {
		return err
	}
	// The rename must be on disk too, or a power cut could bring back a cleared intent.
	dir, err := os.Open(f.store.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil {
		return err
	}
	if err := os.Remove(f.runPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func replace(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(path, text, 0o644, renameio.WithTempDir(filepath.Dir(path)))
}
