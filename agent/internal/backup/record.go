package backup

import (
	"cmp"
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

const recordName = "backup"

// A record is backup.json: what the next backup, or watch, must know after a kill or a reboot.
type record struct {
	InstanceID string `json:"instance_id"`
	// AfterOwed is set from just before `before` starts until `after` has succeeded. HasAfter says that the
	// config of that backup had one, and AfterError why it is still owed.
	AfterOwed  bool   `json:"after_owed,omitempty"`
	HasAfter   bool   `json:"has_after,omitempty"`
	AfterError string `json:"after_error,omitempty"`

	Call call `json:"call,omitzero"`
	// Unanswered lists the sets whose call EC2 may yet act on. Those that it has not when `after` runs become Late.
	Unanswered []string `json:"unanswered,omitempty"`
	Late       []string `json:"late,omitempty"`
	Failure    failure  `json:"failure,omitzero"`

	// Pauses counts how often the schedule has run `before` since a set was complete, the last time at PausedAt.
	Pauses   int       `json:"pauses,omitempty"`
	PausedAt time.Time `json:"paused_at,omitzero"`
}

// A call is the latest CreateSnapshots request.
type call struct {
	Set  string    `json:"set"`
	Kind string    `json:"kind"`
	At   time.Time `json:"at"`
	// Settled means that the call made no usable set, or that its backup ran to the end.
	Settled bool `json:"settled"`
	// Made means that it is settled, and made its set.
	Made bool `json:"made"`
}

// A failure stands until a later set is complete.
type failure struct {
	At    time.Time `json:"at"`
	Error string    `json:"error"`
	// NextSet is the time of the first set that was made after it. Unlike At, it is by EC2's clock.
	NextSet time.Time `json:"next_set,omitzero"`
}

// isSinceFailure reports whether a set was made after the failure on record.
func (r record) isSinceFailure(set backupset.Set) bool {
	return !r.Failure.NextSet.IsZero() && (set.ID == r.Call.Set || !set.Time.Before(r.Failure.NextSet))
}

// readRecord takes a damaged record for none, and so too one that came with the image.
func readRecord(n node.Node) record {
	if r, err := state.Durable[record](n.Records.Store, recordName).Read(); err == nil && r.InstanceID == n.InstanceID {
		if !r.AfterOwed { // an earlier release may have run it
			r.HasAfter, r.AfterError = false, ""
		}
		return r
	}
	return record{InstanceID: n.InstanceID}
}

// updateRecord stays off the root disk while `after` is owed, since `before` may have frozen that disk.
// The copy in memory stands in until the next write to the disk.
func updateRecord(n node.Node, change func(*record)) {
	if readRecord(n).AfterOwed {
		writeRecord(n, state.PerBoot[record](n.Records.Store, recordName), change)
	} else {
		saveRecord(n, change)
	}
}

func saveRecord(n node.Node, change func(*record)) {
	writeRecord(n, state.Durable[record](n.Records.Store, recordName), change)
}

// writeRecord only warns: a node with a full root disk needs its backups more than most.
func writeRecord(n node.Node, file state.File[record], change func(*record)) {
	err := file.Update(func(r *record) {
		*r = readRecord(n)
		change(r)
	})
	if err != nil {
		n.Log.Warnf("a reboot would lose track of this backup: %v", err)
	}
}

// recordMade notes that the latest call made a good set.
func recordMade(n node.Node, set backupset.Set) {
	updateRecord(n, func(r *record) {
		r.Call.Settled, r.Call.Made = true, true
		if r.Failure.Error != "" && r.Failure.NextSet.IsZero() {
			r.Failure.NextSet = set.Time
		}
	})
}

// recordOutcome shows a failure in status, or with nil clears it.
func recordOutcome(n node.Node, err error) {
	var outcome failure
	if err != nil {
		outcome = failure{At: time.Now(), Error: err.Error()}
	}
	updateRecord(n, func(r *record) { r.Failure = outcome })
	saveStatusError(n, "")
}

// saveStatusError tells status what is wrong, the most urgent thing first. unrecorded is what the record does not hold.
func saveStatusError(n node.Node, unrecorded string) {
	r := readRecord(n)
	saveStatus(n, func(b *state.Backup) { b.Error = cmp.Or(r.AfterError, unrecorded, r.Failure.Error) })
}

func saveStatus(n node.Node, change func(*state.Backup)) {
	n.Records.SaveLive(func(l *state.Live) { change(&l.Backup) })
}
