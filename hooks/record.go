package hooks

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// shellRecord names the record of the shell that runs the script's functions.
const shellRecord = "hook"

// errEndedByOther completes a sentence that starts with the step's name.
var errEndedByOther = errors.New("was ended by another nodeagent")

// A record is the file through which other agents find a running session.
type record struct{ dir, name string }

func (r record) path() string { return filepath.Join(r.dir, r.name+".json") }

// maxLockWait is far more than a read and a write in memory take.
const maxLockWait = 500 * time.Millisecond

// locked makes a read and a write one step. The lock is never held while waiting, so a holder that keeps
// it is stopped. The step then goes ahead without it, since a drain must not wait for that.
func (r record) locked(do func() error) error {
	dir, err := os.Open(r.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for started := time.Now(); time.Since(started) < maxLockWait; time.Sleep(time.Millisecond) {
		if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			break
		}
	}
	return do()
}

// read reports false if there is no record, or none that can be used.
func (r record) read() (s session, found bool) {
	data, err := os.ReadFile(r.path())
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	return s, err == nil && s.Leader > 1
}

func (r record) write(s session) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return renameio.WriteFile(r.path(), data, 0o600, renameio.WithTempDir(r.dir))
}

// unlessEnding calls do unless another agent has begun to end the session. A trap can turn that
// agent's signal into any status, so a status counts only in here.
func (r record) unlessEnding(s session, do func() error) error {
	return r.locked(func() error {
		if now, found := r.read(); !found || now.Leader != s.Leader || now.Ending {
			return errEndedByOther
		}
		return do()
	})
}

// forget leaves the record alone if another session has replaced it.
func (r record) forget(s session) {
	_ = r.locked(func() error { // a record left behind names only what may be ended
		if now, found := r.read(); found && now.Leader == s.Leader {
			return os.Remove(r.path())
		}
		return nil
	})
}

// claim tells the session's owner that it is being ended. The record stays, in case this agent is killed too.
func (r record) claim() (s session, found bool, err error) {
	err = r.locked(func() error {
		s, found = r.read()
		if !found {
			return nil
		}
		s.Ending = true
		if err := r.write(s); err != nil {
			return os.Remove(r.path()) // which tells the owner as well, and needs no space
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return s, found, nil
	}
	return s, found, err
}

// EndRunning ends the hook of another agent, living or killed.
func (r Runner) EndRunning() error { return r.EndCommand(shellRecord) }

// EndCommand ends the command of this name that an agent, living or killed, is running.
func (r Runner) EndCommand(name string) error {
	_, err := r.endRecorded(name)
	return err
}

func (r Runner) endRecorded(name string) (gone bool, err error) {
	record := record{r.RunDir, name}
	s, found, err := record.claim()
	if err != nil || !found {
		return err == nil, err
	}
	if len(s.members()) > 0 {
		r.Log.Warnf("ending a hook that is still running, in session %d", s.Leader)
	}
	if !s.end() {
		return false, nil
	}
	record.forget(s)
	return true, nil
}
