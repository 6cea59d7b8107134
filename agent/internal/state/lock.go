package state

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"nodeagent/internal/problem"
	"nodeagent/volumes/poll"
)

// lockPace is what `run` may lose behind the `attach` beside it, while the node is down.
const lockPace = 20 * time.Millisecond

// ErrLocked marks a lock that another agent, which may be doing well, would not give up in time.
var ErrLocked = errors.New("another nodeagent is at work")

// The kernel drops a flock with its holder, and Go opens files close-on-exec, so no hook inherits one.
func (s Store) openLock(name string) (*os.File, error) {
	if err := os.MkdirAll(s.RunDir, 0o755); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(s.RunDir, name+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
}

// Lock waits for a named lock.
func (s Store) Lock(ctx context.Context, name string, wait poll.Waiter) (unlock func(), err error) {
	lock, err := s.openLock(name)
	if err != nil {
		return nil, err
	}
	err = wait.Until(ctx, poll.Every(lockPace), func() error {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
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
