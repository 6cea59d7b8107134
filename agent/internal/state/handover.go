package state

import (
	"slices"
)

// HandoverStep is how far a handover has come. It is empty while there is none.
type HandoverStep string

// The steps. A drain or a detach that fails leads straight to TakingBack.
const (
	Draining   HandoverStep = "draining"
	Detaching  HandoverStep = "detaching"
	HandedOver HandoverStep = "handed over"
	TakingBack HandoverStep = "taking back"
	// Refused has nothing to undo, and lasts only while the node says so.
	Refused HandoverStep = "refused"
)

// Handover is handover.json.
type Handover struct {
	InstanceID string       `json:"instance_id"`
	Step       HandoverStep `json:"step,omitempty"`
	// NewInstance is the value of the tag that began the latest handover.
	NewInstance string `json:"newcomer,omitempty"`
	// Failed lasts from when that was refused, or could not be made, until its tag has gone.
	Failed bool `json:"failed,omitempty"`
	// Seen are the values of the tag that ask for nothing any more.
	Seen []string `json:"seen,omitempty"`
}

// GivingUp reports whether the volumes are meant for another instance.
func (h Handover) GivingUp() bool {
	return h.Step == Draining || h.Step == Detaching || h.Step == HandedOver
}

// MarkSeen adds a value to Seen.
func (h *Handover) MarkSeen(value string) {
	if value != "" && !slices.Contains(h.Seen, value) {
		h.Seen = append(h.Seen, value)
	}
}

// of is empty for an image that was baked from another instance.
func (h Handover) of(instance string) Handover {
	if h.InstanceID != instance {
		return Handover{InstanceID: instance}
	}
	return h
}

// SaveHandover is Save for Handover.
func (r Records) SaveHandover(change func(*Handover)) {
	r.warn(r.Store.handover().Update(func(h *Handover) { *h = h.of(r.Instance); change(h) }))
}

// CommitHandover is Commit for Handover.
func (r Records) CommitHandover(change func(*Handover)) error {
	return r.Store.handover().UpdateOnDisk(func(h *Handover) { *h = h.of(r.Instance); change(h) })
}
