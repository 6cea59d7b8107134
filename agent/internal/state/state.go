// Package state keeps what the agent remembers between runs, and the locks that keep runs apart.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// version is the format of the file. Adding a field does not change it.
const version = 1

// State is the file. It never holds file contents, hooks.env values or credentials.
type State struct {
	Version    int    `json:"version"`
	InstanceID string `json:"instance_id"`
	NodeID     string `json:"node_id"`
	// Tags are only those that the config needs.
	Tags    map[string]string `json:"tags,omitempty"`
	Volumes []Volume          `json:"volumes,omitempty"`
	// Intents maps a volume's id to the UUID of a mkfs that has begun on it.
	Intents map[string]string `json:"format_intents,omitempty"`
	// Departures maps a volume's id to when its detach was asked for, until it is in use here again.
	Departures map[string]time.Time `json:"departures,omitempty"`
	// Group is the Auto Scaling group, which may have taken a call to find.
	Group string `json:"group,omitempty"`
	// EditedFiles are the paths in `files` that configure_cluster_node changed.
	EditedFiles []string `json:"edited_files,omitempty"`
	// Pool is set from when the instance leaves service for a warm pool until it comes back.
	Pool Pool `json:"pool,omitempty"`

	// Each of these has happened on this instance.
	Configured bool `json:"configured"`
	Healthy    bool `json:"healthy"`
	Continued  bool `json:"continued"`

	// Runs holds the latest run of each command.
	Runs map[string]Run `json:"runs,omitempty"`
}

// Pool is how far an instance is on its way back into a warm pool.
type Pool string

// The steps.
const (
	Entering Pool = "entering"
	Entered  Pool = "entered"
)

// Volume is a configured volume, and what it was last found to be.
type Volume struct {
	Name string `json:"name"`
	// Selector is how the config picked it. ID is not trusted once that changes.
	Selector string `json:"selector"`
	Mount    string `json:"mount,omitempty"`
	ID       string `json:"id,omitempty"`
	Disk     string `json:"disk,omitempty"`
}

// Run is the progress or the outcome of one command.
type Run struct {
	PID          int       `json:"pid"`
	Started      time.Time `json:"started"`
	Finished     time.Time `json:"finished,omitzero"`
	Phases       []Phase   `json:"phases"`
	WaitingFor   string    `json:"waiting_for,omitempty"`
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	ExitCode     int       `json:"exit_code"`
	Error        string    `json:"error,omitempty"`
}

// Phase lasts until the next one starts, or the run finishes.
type Phase struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
}

// ErrDamaged marks a file that cannot be understood. The state that comes with it is empty, and safe to use.
var ErrDamaged = errors.New("the state file is damaged")

// Store is the state file in Dir, with its locks in RunDir.
type Store struct{ Dir, RunDir string }

func (s Store) path() string { return filepath.Join(s.Dir, "state.json") }

// Read needs no lock, since the file is only ever replaced whole.
func (s Store) Read() (State, error) {
	data, err := os.ReadFile(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	} else if err != nil {
		return State{}, err
	}
	return parse(data)
}

func parse(data []byte) (State, error) {
	var st State
	if err := json.Unmarshal(data, &st); err != nil {
		return State{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if st.Version != version {
		return State{}, fmt.Errorf("%w, or from a later release: its version is %d", ErrDamaged, st.Version)
	}
	return st, nil
}

// Update applies change to the file, durably. A damaged file is set aside first.
func (s Store) Update(change func(*State)) error {
	if err := s.update(change); err != nil {
		return fmt.Errorf("save %s: %w", s.path(), err)
	}
	return nil
}

func (s Store) update(change func(*State)) error {
	lock, err := s.openLock("state")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	st, err := s.Read()
	if errors.Is(err, ErrDamaged) {
		err = os.Rename(s.path(), s.path()+".damaged")
	}
	if err != nil {
		return err
	}
	before, _ := json.MarshalIndent(st, "", "  ") // State has nothing that could fail to encode
	change(&st)
	st.Version = version
	after, _ := json.MarshalIndent(st, "", "  ")
	if bytes.Equal(before, after) {
		return nil
	}
	if err := os.MkdirAll(s.Dir, 0o755); err != nil {
		return err
	}
	if err := renameio.WriteFile(s.path(), append(after, '\n'), 0o644, renameio.WithTempDir(s.Dir)); err != nil {
		return err
	}
	// The rename must be on disk too, or a power cut could bring back a cleared intent.
	dir, err := os.Open(s.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// For returns the state if it is this instance's, and otherwise a fresh one: an image baked from a
// node carries that node's file.
func (st State) For(instanceID string) State {
	if st.InstanceID == instanceID {
		return st
	}
	return State{Version: st.Version, InstanceID: instanceID}
}
