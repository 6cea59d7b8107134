package state

import "time"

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
