// Package state keeps what the agent remembers between runs, and the locks that keep runs apart.
package state

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// version is the format of the file. Adding a field does not change it.
const version = 1

// State is state.json. An older `watch` may still be running after an upgrade, and drops the keys that it
// does not know, so what is new goes in Facts or Live.
// It never holds file contents, hooks.env values or credentials.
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
	PID          int        `json:"pid"`
	Started      time.Time  `json:"started"`
	Finished     time.Time  `json:"finished,omitzero"`
	Phases       []RunPhase `json:"phases"`
	WaitingFor   string     `json:"waiting_for,omitempty"`
	WaitingSince time.Time  `json:"waiting_since,omitzero"`
	ExitCode     int        `json:"exit_code"`
	Error        string     `json:"error,omitempty"`
}

// RunPhase lasts until the next one starts, or the run finishes.
type RunPhase struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
}

// UnmarshalJSON refuses any other version of the format.
func (st *State) UnmarshalJSON(data []byte) error {
	type plain State
	if err := json.Unmarshal(data, (*plain)(st)); err != nil {
		return err
	}
	if st.Version != version {
		return fmt.Errorf("its version is %d, as from a later release", st.Version)
	}
	return nil
}

// Succeeded reports whether the command has ended with exit 0.
func (r Run) Succeeded() bool { return !r.Finished.IsZero() && r.ExitCode == 0 }

// Phase names the phase that the command is in, or ended in.
func (r Run) Phase() string {
	if len(r.Phases) == 0 {
		return ""
	}
	return r.Phases[len(r.Phases)-1].Name
}

// Durations gives the length of each phase, with the last one lasting until end.
func (r Run) Durations(end time.Time) []time.Duration {
	all := make([]time.Duration, len(r.Phases))
	for i, phase := range slices.Backward(r.Phases) {
		all[i], end = end.Sub(phase.Started), phase.Started
	}
	return all
}

// For returns the state if it is this instance's, and otherwise a fresh one: an image baked from a
// node carries that node's file.
func (st State) For(instanceID string) State {
	if st.InstanceID == instanceID {
		return st
	}
	return State{Version: version, InstanceID: instanceID}
}

// Facts is node.json: what must survive a reboot, beyond State.
type Facts struct {
	InstanceID string `json:"instance_id"`
	// Prepared means that hooks.prepare has succeeded.
	Prepared bool `json:"prepared,omitempty"`
	// Launched means that a run has succeeded, and no hook or verdict has become due since.
	// Ask Stored.Launched or Stored.Phase, which know what else counts.
	Launched   bool      `json:"launched,omitempty"`
	LaunchedAt time.Time `json:"launched_at,omitzero"`
	// Relaunching means that Launched was true before the hooks became due again.
	Relaunching bool `json:"relaunching,omitempty"`
	// DNSRecord is the record that this instance has written, unless its volumes have been away since.
	DNSRecord string `json:"dns_record,omitempty"`
	// InstanceStore is nil unless the node should have one.
	InstanceStore *Volume `json:"instance_store,omitempty"`

	// The rest repeats the config, which `status` may not be allowed to read.
	// KnowsConfig is false after an upgrade, until a command has read it.
	KnowsConfig bool `json:"knows_config,omitempty"`
	HasCheck    bool `json:"has_check,omitempty"`
	HasName     bool `json:"has_name,omitempty"`
	// ReadOnly names the volumes that are meant to be.
	ReadOnly []string `json:"read_only,omitempty"`
}

// forState returns the facts if they are of the state's instance, and otherwise what the state implies,
// as after an upgrade from a release that kept none.
func (f Facts) forState(st State) Facts {
	if f.InstanceID == st.InstanceID && f.InstanceID != "" {
		return f
	}
	return Facts{InstanceID: st.InstanceID, Launched: st.Continued || st.Runs["run"].Succeeded()}
}
