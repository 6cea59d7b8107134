package backup

import (
	"time"

	"nodeagent/agent/internal/backupset"
	"nodeagent/agent/internal/node"
	"nodeagent/agent/internal/state"
)

// A record is backup.json: what the next backup, or watch, must know after a kill or a reboot.
type record struct {
	InstanceID string `json:"instance_id"`
	// AfterOwed is set from just before `before` starts until `after` has ended.
	AfterOwed bool    `json:"after_owed,omitempty"`
	Call      call    `json:"call,omitzero"`
	Failure   failure `json:"failure,omitzero"`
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
}

func recordFile(n node.Node) state.File[record] {
	return state.Durable[record](n.Records.Store, "backup")
}

// readRecord takes a damaged record for none, and so too one that came with the image.
func readRecord(n node.Node) record {
	if r, err := recordFile(n).Read(); err == nil && r.InstanceID == n.InstanceID {
		return r
	}
	return record{InstanceID: n.InstanceID}
}

// updateRecord only warns: a node with a full root disk needs its backups more than most.
func updateRecord(n node.Node, change func(*record)) {
	err := recordFile(n).Update(func(r *record) {
		if r.InstanceID != n.InstanceID {
			*r = record{InstanceID: n.InstanceID}
		}
		change(r)
	})
	if err != nil {
		n.Log.Warnf("a reboot would lose track of this backup: %v", err)
	}
}

// recordOutcome shows a failure in status, or with nil clears it.
func recordOutcome(n node.Node, err error) {
	var outcome failure
	if err != nil {
		outcome = failure{time.Now(), err.Error()}
	}
	updateRecord(n, func(r *record) { r.Failure = outcome })
	n.Records.Announce(func(l *state.Live) { l.Backup.Error = outcome.Error })
}

func announceNewest(n node.Node, complete backupset.Set) {
	n.Records.Announce(func(l *state.Live) { l.Backup.Newest = complete.Time })
}
