package state

import "time"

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

// Backup is how the backups are going. Its times are by EC2's clock.
type Backup struct {
	// Every is zero without a schedule.
	Every time.Duration `json:"every,omitempty"`
	// Newest is when the newest complete set of all the node's volumes was made.
	Newest time.Time `json:"newest,omitzero"`
	// Error is why the latest attempt failed.
	Error string `json:"error,omitempty"`
	// PruneError is why an old set or copy could not be deleted. It is a warning: the backups work.
	PruneError string `json:"prune_error,omitempty"`

	// CopyRegion is empty without backup.copy.
	CopyRegion string `json:"copy_region,omitempty"`
	// NewestCopy is the time of the newest set that has a complete copy, and UncopiedSince that of the next set.
	NewestCopy    time.Time `json:"newest_copy,omitzero"`
	UncopiedSince time.Time `json:"uncopied_since,omitzero"`
	CopyError     string    `json:"copy_error,omitempty"`
}
