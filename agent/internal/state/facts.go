package state

import "time"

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

// Live is live.json: what the agents of this boot tell each other.
type Live struct {
	Region string `json:"region,omitempty"`
	// Watchers and Launchers are each `watch` and each `run` that is at work, or was killed.
	Watchers  Processes `json:"watchers,omitempty"`
	Launchers Processes `json:"launchers,omitempty"`

	// Prepared is each `run` that needs nothing but the volumes, and ReadySince when the first came to.
	// NotReady says what else is needed.
	Prepared   Processes `json:"prepared,omitempty"`
	ReadySince time.Time `json:"ready_since,omitzero"`
	NotReady   string    `json:"not_ready,omitempty"`
	// Holders are the other instances that had a volume when EC2 was last asked.
	Holders []string `json:"holders,omitempty"`

	// Leaving says why, from the start of a drain or a detach until the volumes are attached again.
	Leaving string `json:"leaving,omitempty"`
	// Departures counts those starts, so that a run notices one that has come and gone.
	Departures int `json:"departures,omitempty"`

	Check Check `json:"check,omitzero"`
	// Leader means that health.leader succeeded when it last ran.
	Leader bool   `json:"leader,omitempty"`
	Backup Backup `json:"backup,omitzero"`
}

// Ready reports whether all that remains of a launch is for another instance to let go.
func (l Live) Ready() bool { return len(l.Holders) > 0 && l.Prepared.Alive() }

// Check is what the health check has shown.
type Check struct {
	// At is the time of the latest result, which holds for Lasts.
	At    time.Time     `json:"at"`
	Lasts time.Duration `json:"lasts"`
	// Passed means that it has passed at least once in this launch and boot.
	Passed bool `json:"passed"`
	// Failures counts those in a row, and Failing means that they are enough.
	Failures int  `json:"failures"`
	Failing  bool `json:"failing"`
}
