package state

import (
	"cmp"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

// Store is the files in Dir, with their locks and what lasts for one boot in RunDir.
type Store struct{ Dir, RunDir string }

// System is where a node keeps its state.
var System = Store{Dir: "/var/lib/nodeagent", RunDir: "/run/nodeagent"}

func (s Store) state() File[State]       { return Durable[State](s, "state") }
func (s Store) facts() File[Facts]       { return Durable[Facts](s, "node") }
func (s Store) live() File[Live]         { return PerBoot[Live](s, "live") }
func (s Store) handover() File[Handover] { return Durable[Handover](s, "handover") }

// Read returns state.json, whichever instance wrote it.
func (s Store) Read() (State, error) { return s.state().Read() }

// Update changes state.json, whichever instance wrote it.
func (s Store) Update(change func(*State)) error {
	return s.state().Update(func(st *State) {
		change(st)
		st.Version = version
	})
}

// PinFacts stores what an earlier release's state implies, before a new run replaces the one that implies it.
func (s Store) PinFacts() {
	_ = s.facts().Update(func(f *Facts) { // later writes warn of a root disk that takes none
		if st, err := s.Read(); err == nil && st.InstanceID != "" {
			*f = f.forState(st)
		}
	})
}

// Live returns the zero value, which calls nothing healthy, if the file cannot be read.
func (s Store) Live() Live {
	live, _ := s.live().Read()
	return live
}

func (s Store) UpdateLive(change func(*Live)) error { return s.live().Update(change) }

// A Revision changes whenever a file of Stored does.
type Revision [7]time.Time

// Revision costs a few stat calls.
func (s Store) Revision() (r Revision) {
	for i, path := range []string{
		s.state().diskPath(), s.state().runPath(), s.facts().diskPath(), s.facts().runPath(), s.live().runPath(),
		s.handover().diskPath(), s.handover().runPath(),
	} {
		if info, err := os.Stat(path); err == nil {
			r[i] = info.ModTime()
		}
	}
	return r
}

// changed is closed, and replaced, whenever this process has written a file.
var changed atomic.Pointer[chan struct{}]

// NextChange returns a channel that this process's next write closes. Other processes' show in the Revision.
func NextChange() <-chan struct{} {
	for {
		if next := changed.Load(); next != nil {
			return *next
		}
		changed.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

func notifyChange() {
	if waiting := changed.Swap(nil); waiting != nil {
		close(*waiting)
	}
}

func (s Store) RunPath(name string) string { return filepath.Join(s.RunDir, name) }

// Records is a Store as one instance sees it. An image baked from a node carries that node's files,
// which count as none.
type Records struct {
	Store    Store
	Instance string
	Log      *zap.SugaredLogger
}

// State reads afresh. It is empty if the file cannot be read, which Read tells from a new instance.
func (r Records) State() State { return r.Read().Saved }

// Facts reads afresh.
func (r Records) Facts() Facts { return r.Read().Facts }

// Live reads afresh.
func (r Records) Live() Live { return r.Store.Live() }

// Save changes the state. A failure is only a warning, since it can only make work repeat.
func (r Records) Save(change func(*State)) { r.warn(r.Store.state().Update(r.own(change))) }

// Commit changes the state on disk, or not at all.
func (r Records) Commit(change func(*State)) error {
	return r.Store.state().UpdateOnDisk(r.own(change))
}

func (r Records) own(change func(*State)) func(*State) {
	return func(st *State) {
		*st = st.For(r.Instance)
		change(st)
	}
}

// SaveFacts is Save for Facts.
func (r Records) SaveFacts(change func(*Facts)) {
	r.warn(r.Store.facts().Update(func(f *Facts) {
		*f = f.forState(r.State())
		change(f)
	}))
}

// SaveLive changes what the other agents of this boot see.
func (r Records) SaveLive(change func(*Live)) {
	if err := r.Store.UpdateLive(change); err != nil {
		r.Log.Warnf("the node's state may be out of date: %v", err)
	}
}

func (r Records) warn(err error) {
	if err != nil {
		r.Log.Warnf("work may be repeated after a reboot: %v", err)
	}
}

// ForgetLaunch makes the next launch earn its CONTINUE, and take its name, afresh.
func (r Records) ForgetLaunch() {
	r.Save(func(st *State) { st.Healthy, st.Continued = false, false })
	r.SaveFacts(func(f *Facts) { f.Launched, f.Relaunching, f.DNSRecord = false, false, "" })
	r.SaveLive(func(l *Live) { l.Check, l.Leader = Check{}, false })
}

// StopLeaving ends a departure. The service was stopped for it, so earlier checks say nothing.
func (r Records) StopLeaving() {
	r.SaveLive(func(l *Live) { l.Leaving, l.Check, l.Leader = "", Check{}, false })
}

// StartLeaving records a departure, whose first reason stands. undo is for one that did not happen after all.
func (r Records) StartLeaving(reason string) (undo func()) {
	var earlier string
	r.SaveLive(func(l *Live) {
		earlier, l.Leaving = l.Leaving, cmp.Or(l.Leaving, reason)
		l.Departures++
	})
	return func() {
		r.SaveLive(func(l *Live) {
			if l.Leaving == reason {
				l.Leaving = earlier
			}
		})
	}
}
