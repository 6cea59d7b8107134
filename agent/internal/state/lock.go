package state

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

const (
	// lockPace is what `run` may lose behind the `attach` beside it, while the node is down.
	lockPace  = 20 * time.Millisecond
	leasePace = time.Millisecond
)

// ErrLocked marks a lock that another agent, which may be doing well, would not give up in time.
var ErrLocked = errors.New("another nodeagent is at work")

func (s Store) lockPath(name string) string { return filepath.Join(s.RunDir, name+".lock") }

// The kernel drops a flock with its holder, and Go opens files close-on-exec, so no hook inherits one.
func (s Store) openLock(path string) (*os.File, error) {
	if err := os.MkdirAll(s.RunDir, 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
}

func tryLock(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// Lock waits for a named lock.
func (s Store) Lock(ctx context.Context, name string, wait poll.Waiter) (unlock func(), err error) {
	return s.lock(ctx, name, wait, func(*os.File) {})
}

// LockForDrain is Lock for a drain. It kills a holder that is stopped, as by Ctrl-Z, which would otherwise wake
// up to act on what it saw long ago.
func (s Store) LockForDrain(ctx context.Context, name string, wait poll.Waiter) (unlock func(), err error) {
	return s.lock(ctx, name, wait, func(lock *os.File) {
		if pid := holderOf(lock); isStopped(pid) && unix.Kill(pid, unix.SIGKILL) == nil {
			wait.Log.Warnf("killed the process %d, which was stopped and held the %s lock", pid, name)
		}
	})
}

func (s Store) lock(ctx context.Context, name string, wait poll.Waiter, whileHeld func(*os.File)) (unlock func(), err error) {
	lock, err := s.openLock(s.lockPath(name))
	if err != nil {
		return nil, err
	}
	err = wait.Until(ctx, poll.Every(lockPace), func() error {
		err := tryLock(lock)
		if errors.Is(err, unix.EWOULDBLOCK) {
			whileHeld(lock)
			return poll.Pending("the %s lock", name)
		}
		return err
	})
	if errors.Is(err, poll.ErrTimeout) {
		err = problem.New("%w: %w", err, ErrLocked).WithRemedy("`nodeagent status` shows what it waits for")
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return func() { lock.Close() }, nil
}

// FreeIfKilled frees a lock whose holder has been killed but cannot end, as with a write to a frozen filesystem
// under way. That process keeps its files open, but will run no more code.
func (s Store) FreeIfKilled(name string) {
	lock, err := s.openLock(s.lockPath(name))
	if err != nil {
		return
	}
	defer lock.Close()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", holderOf(lock)))
	_, mask, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	if _, err := fmt.Sscanf(mask, "%x", &pending); err == nil && pending&(1<<(unix.SIGKILL-1)) != 0 {
		_ = os.Remove(lock.Name()) // if it stays, so does the wait for it
	}
}

// holderOf returns the process that holds a flock, or 0.
func holderOf(lock *os.File) int {
	var stat unix.Stat_t
	_ = unix.Fstat(int(lock.Fd()), &stat) // no lock is on inode 0
	locks, _ := os.ReadFile("/proc/locks")
	file := fmt.Sprintf("%02x:%02x:%d", unix.Major(uint64(stat.Dev)), unix.Minor(uint64(stat.Dev)), stat.Ino) //nolint:unconvert // narrower on macOS
	for line := range strings.Lines(string(locks)) {
		if fields := strings.Fields(line); len(fields) > 5 && fields[1] == "FLOCK" && fields[5] == file {
			pid, _ := strconv.Atoi(fields[4])
			return pid
		}
	}
	return 0
}

// A Lease is a lock for short work, which its holder loses if it keeps another waiting for too long.
type Lease struct {
	file *os.File
	path string
	// taken means that it was taken from another holder.
	taken bool
}

// Lease waits for at most maxWait, and then puts a new lock in the place of the one that is held.
func (s Store) Lease(ctx context.Context, name string, maxWait time.Duration) (Lease, error) {
	for deadline := time.Now().Add(maxWait); ctx.Err() == nil; time.Sleep(leasePace) {
		lease := Lease{path: s.lockPath(name), taken: time.Now().After(deadline)}
		path := lease.path
		if lease.taken {
			path += "." + rand.Text()
		}
		var err error
		if lease.file, err = s.openLock(path); err != nil {
			return Lease{}, err
		}
		if err = tryLock(lease.file); err == nil && lease.taken {
			err = os.Rename(path, lease.path)
		}
		if err == nil {
			return lease, nil
		}
		lease.Release()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return Lease{}, err
		}
	}
	return Lease{}, context.Cause(ctx)
}

// Held reports whether no other process has taken the lease.
func (l Lease) Held() bool {
	ours, _ := l.file.Stat()
	present, _ := os.Stat(l.path)
	return os.SameFile(ours, present)
}

func (l Lease) Release() { l.file.Close() }
