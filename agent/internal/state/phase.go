package state

import (
	"cmp"
	"errors"
	"time"
)

// Phase is where a node is in its life.
type Phase string

const (
	// Launching lasts until a run has succeeded. It comes again with a warm pool, --rerun-hooks, a blank
	// instance store and the end of a handover.
	Launching Phase = "launching"
	// Serving is launched, and neither leaving nor in reserve. It says nothing about health.
	Serving Phase = "serving"
	// Leaving lasts from the start of a drain, a detach or a shutdown until the volumes are attached again.
	Leaving Phase = "leaving"
	// InReserve has handed its volumes to another instance, and may have to take them back.
	InReserve Phase = "in reserve"
	// Unreadable has a file that is there but cannot be read, so it may be in any other phase.
	Unreadable Phase = "unreadable"
)

// Away reports whether the volumes are gone, or about to go.
func (p Phase) Away() bool { return p == Leaving || p == InReserve }

// Stored is all that the files say about one instance.
type Stored struct {
	Saved    State
	Facts    Facts
	Live     Live
	Handover Handover
	// Err is why a file cannot be read. A damaged file is no error here, since it counts as lost.
	Err error
}

// Phase is the one place that derives it.
func (s Stored) Phase() Phase {
	switch {
	case s.Err != nil:
		return Unreadable
	case s.Handover.Step == HandedOver:
		return InReserve
	case s.Live.Leaving != "" || s.Handover.GivingUp():
		return Leaving
	case s.Launched():
		return Serving
	}
	return Launching
}

// Launched reports whether the launch is complete, even if the node has begun to leave since. The pool
// counts because the first release's `watch` keeps no Facts.
func (s Stored) Launched() bool {
	return s.Facts.Launched && s.Saved.Pool == "" && s.Handover.Step != TakingBack
}

// HasServed is Launched, and stays true while the hooks are due again, as after a --rerun-hooks that failed.
func (s Stored) HasServed() bool {
	return (s.Facts.Launched || s.Facts.Relaunching || s.Saved.Continued) && s.Saved.Pool == ""
}

// Load reads the files as an instance sees them. With no instance, it is the one that wrote state.json.
func (s Store) Load(instance string) Stored {
	// A run records its outcome before it leaves Live, so with Live read first, neither is missed.
	live, liveErr := s.live().Read()
	// The end of a handover is written last, so with that read first, the rest is no older.
	handover, handoverErr := s.handover().Read()
	saved, savedErr := s.Read()
	facts, factsErr := s.facts().Read()
	saved = saved.For(cmp.Or(instance, saved.InstanceID))
	stored := Stored{Saved: saved, Facts: facts.forState(saved), Live: live, Handover: handover.of(saved.InstanceID)}
	for _, err := range []error{savedErr, factsErr, handoverErr, liveErr} {
		if !errors.Is(err, ErrDamaged) {
			stored.Err = cmp.Or(stored.Err, err)
		}
	}
	return stored
}

// Read reads afresh.
func (r Records) Read() Stored { return r.Store.Load(r.Instance) }

// Phase reads afresh.
func (r Records) Phase() Phase { return r.Read().Phase() }

// SaveHooksDue takes the node back to Launching.
func (r Records) SaveHooksDue() {
	r.SaveFacts(func(f *Facts) { f.Launched, f.Relaunching = false, f.Launched || f.Relaunching })
}

// SaveLaunched records that a launch is complete, and when, unless it already was.
func (r Records) SaveLaunched() {
	r.SaveFacts(func(f *Facts) {
		if !f.Launched {
			f.Launched, f.Relaunching, f.LaunchedAt = true, false, time.Now()
		}
	})
}
